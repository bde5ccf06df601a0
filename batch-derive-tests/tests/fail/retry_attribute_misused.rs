use batch::prelude::*;
use batch_derive_tests::*;

#[retry(Deadlock)]
fn never_deadlocks() -> Result<(), BadQuantity> {
    Ok(())
}

#[retry(BadQuantity)]
fn infallible() {}

#[retry(limit = 3)]
fn no_class() -> Result<(), BadQuantity> {
    Ok(())
}

#[retry(BadQuantity, recoverable(BadQuantity))]
fn no_key() -> Result<(), BadQuantity> {
    Ok(())
}

#[retry(BadQuantity, key = id)]
fn never_exhausted(id: i64) -> Result<(), BadQuantity> {
    Ok(())
}

fn main() {}
