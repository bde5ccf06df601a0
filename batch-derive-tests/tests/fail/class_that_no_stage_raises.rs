use batch::prelude::*;
use batch_derive_tests::*;

#[step(skip(ParseError), retry(Deadlock, limit = 3))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(to_json_lines("out"))
}

#[step(skip(PriceError::Stale { .. }))]
fn by_pattern(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
