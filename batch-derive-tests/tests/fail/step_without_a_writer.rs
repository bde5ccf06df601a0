use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(ParseError))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price)
}

fn main() {}
