use batch::prelude::*;
use batch_derive_tests::*;

#[skip_listener(read)]
fn flag(_: &ParseError) {}

#[step(listener(flag))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
