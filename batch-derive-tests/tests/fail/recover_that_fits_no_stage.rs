use batch::prelude::*;
use batch_derive_tests::*;

fn guess(_: &Row, _: &BadQuantity) -> Result<String, BadQuantity> {
    Ok(String::new())
}

#[step(retry(BadQuantity, recover = guess))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(retry(BadQuantity, recover = price))]
fn without_the_error(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
