#![no_main]

use batch::prelude::*;
use batch_fuzz::{Row, both_ways};
use serde_json::Value;

/// A number that a float would round is text to us.
fn are_equal(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| are_equal(a, b))
        }
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.keys().eq(theirs.keys())
                && ours.values().zip(theirs.values()).all(|(a, b)| are_equal(a, b))
        }
        (Value::String(text), Value::Number(number)) => text.parse().ok() == number.as_f64(),
        (Value::Number(ours), Value::Number(theirs)) => ours.as_f64() == theirs.as_f64(),
        _ => ours == theirs,
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    both_ways(|size| json::<Row>("in").element("data").read_bytes(bytes, size));
    both_ways(|size| json_lines::<Vec<Row>>("in").read_bytes(bytes, size));
    let ours = both_ways(|size| json::<Value>("in").read_bytes(bytes, size));
    if let Ok(theirs @ Value::Array(_)) = serde_json::from_slice(bytes) {
        assert!(are_equal(&ours.unwrap().into(), &theirs));
    }
});
