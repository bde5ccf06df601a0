use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(ParseError))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).process(price).write(insert::<trade::Entity>())
}

#[step(skip(ParseError))]
fn unprocessed(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).write(insert::<trade::Entity>())
}

fn main() {}
