use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(ParseError), no_skip(UniqueViolation))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(no_retry(Deadlock))]
fn without_a_rule(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
