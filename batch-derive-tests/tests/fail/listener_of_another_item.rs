use batch::prelude::*;
use batch_derive_tests::*;

#[skip_listener(process)]
fn flag(_: &trade::Model, _: &BadQuantity) {}

#[step(skip(BadQuantity), listener(flag))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
