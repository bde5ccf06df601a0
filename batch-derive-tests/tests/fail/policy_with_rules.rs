use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(ParseError), skip_policy = always)]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(retry_policy = never, retry(Deadlock))]
fn other(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
