use batch::prelude::*;
use batch_derive_tests::*;

#[derive(Debug, thiserror::Error, Fault)]
enum Outer {
    #[error("quantity: {0}")]
    Quantity(BadQuantity),
}

fn main() {}
