#![no_main]

use batch::prelude::*;
use batch_fuzz::{Row, both_ways};

#[derive(Debug, serde::Deserialize)]
#[allow(dead_code, reason = "it is compared as `Debug`")]
enum Entry {
    A { row: Vec<Row>, inner: Option<Box<Entry>> },
    B(Decimal),
    C,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    both_ways(|size| xml::<Row>("in", "row").read_bytes(bytes, size));
    both_ways(|size| xml::<serde_json::Value>("in", "row").read_bytes(bytes, size));
    both_ways(|size| xml::<Entry>("in", "a|b|c").read_bytes(bytes, size));
});
