use batch::prelude::*;
use batch_derive_tests::*;

#[skip_listener(write)]
fn flag(_: &trade::Model, _: &BadQuantity) {}

#[step(skip(BadQuantity), listener(flag))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[retry_listener]
fn log(_: &PriceError) {}

#[step(retry(Deadlock), listener(log))]
fn retrying(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
