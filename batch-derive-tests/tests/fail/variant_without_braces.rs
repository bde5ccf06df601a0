use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(PriceError::Stale))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).check(quote).process(price).write(insert::<trade::Entity>())
}

fn main() {}
