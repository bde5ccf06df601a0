#![no_main]

use batch::{DecimalMark, prelude::*, store::ExportFormat};
use batch_fuzz::{Row, both_ways};

#[derive(Debug, serde::Deserialize)]
#[allow(dead_code, reason = "it is compared as `Debug`")]
enum Line {
    A(Row),
    B(u8, Decimal),
    C,
}

fn compare_with_the_csv_crate(bytes: &[u8]) {
    let plain = both_ways(|size| {
        csv::<Vec<String>>("in").separator(',').multiline().read_bytes(bytes, size)
    });
    if let (Some(ours), Ok(text)) = (plain, str::from_utf8(bytes)) {
        let mut other =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(bytes);
        let mut theirs: Vec<Vec<String>> = other.deserialize().map(Result::unwrap).collect();
        theirs.retain(|row| {
            row.concat().bytes().any(|byte| !byte.is_ascii_whitespace() && byte != 0x1a)
        });
        if !text.starts_with("\u{feff}\u{feff}") {
            assert_eq!(ours, theirs);
        }
        if !text.contains(':') {
            let longer = text.replace(',', "::");
            let read = both_ways(|size| {
                csv::<Vec<String>>("in")
                    .separator("::")
                    .multiline()
                    .read_bytes(longer.as_bytes(), size)
            });
            assert_eq!(format!("{:?}", read.unwrap()).replace("::", ","), format!("{ours:?}"));
        }
    }
}

// One reader an input, since making a parser costs more than running it.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes.len() % 4 {
        0 => _ = both_ways(|size| csv::<Row>("in").read_bytes(bytes, size)),
        1 => {
            _ = both_ways(|size| {
                csv::<Line>("in")
                    .comments("#")
                    .decimal_mark(DecimalMark::Comma)
                    .read_bytes(bytes, size)
            })
        }
        2 => {
            _ = both_ways(|size| {
                csv::<Vec<String>>("in").separator("||").escape('\\').read_bytes(bytes, size)
            })
        }
        _ => compare_with_the_csv_crate(bytes),
    }
    let format = ExportFormat::Table { header: String::new(), separator: "|".to_owned() };
    let exported = batch::__private::export_entry(&format, "", bytes);
    assert_eq!(batch::__private::unguarded(&exported[1..exported.len() - 1], "|"), bytes);
});
