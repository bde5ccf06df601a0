use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(Row))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
