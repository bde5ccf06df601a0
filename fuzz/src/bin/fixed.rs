#![no_main]

use batch::prelude::*;
use batch_fuzz::both_ways;

#[derive(Debug, PartialEq, FixedWidth)]
#[fixed(tag = "A", bytes)]
struct InBytes {
    #[fixed(width = 4)]
    name: String,
    #[fixed(width = 5, pad = '0', decimals = 2)]
    amount: Option<Decimal>,
}

#[derive(Debug, PartialEq, FixedWidth)]
#[fixed(tag = "B", length = 14)]
struct InCharacters {
    #[fixed(width = 3, pad = '*', align = "right")]
    name: String,
    #[fixed(width = 6, format = "%d%m%y")]
    day: Option<NaiveDate>,
    #[fixed(width = 3)]
    count: u8,
}

#[derive(Debug, PartialEq, FixedWidth)]
enum Line {
    A(InBytes),
    B(InCharacters),
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    both_ways(|size| fixed_width::<Line>("in").encoding("shift_jis").read_bytes(bytes, size));
    both_ways(|size| lines("in").read_bytes(bytes, size));
    for line in
        both_ways(|size| fixed_width::<Line>("in").read_bytes(bytes, size)).into_iter().flatten()
    {
        let written = line.to_line().unwrap();
        assert_eq!(
            fixed_width::<Line>("in").read_bytes(written.as_bytes(), 99).0,
            [(1, Some(line))]
        );
    }
});
