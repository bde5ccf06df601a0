use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(ParseError), skip(BadQuantity, ParseError, limit = 5))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(retry(Deadlock), no_retry(Deadlock))]
fn other(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
