use batch::prelude::*;
use batch_derive_tests::*;

#[skip_listener]
fn no_phase(_: &ParseError) {}

#[skip_listener(process)]
async fn no_error(_: &Row, _: &Tx) {}

#[skip_listener(read)]
fn owning(_: ParseError) {}

#[retry_listener]
async fn in_a_transaction(_: &DbErr, _: &Tx) {}

#[skip_listener(read)]
fn counting(_: &ParseError) -> u32 {
    1
}

fn main() {}
