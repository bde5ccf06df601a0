use batch::prelude::*;
use batch_derive_tests::*;

fn lenient(_: &BadQuantity) -> bool {
    true
}

#[step(skip_policy = lenient)]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
