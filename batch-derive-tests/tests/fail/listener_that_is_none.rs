use batch::prelude::*;
use batch_derive_tests::*;

struct Audit;

#[step(skip(ParseError), listener(Audit))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn flag(_: &ParseError) {}

#[step(skip(ParseError), listener(flag))]
fn unmarked(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
