use batch::prelude::*;
use batch_derive_tests::*;

#[derive(Debug, thiserror::Error)]
#[error("outer")]
struct Outer(#[from] BadQuantity);

#[step(skip(BadQuantity))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(|row: &Row| price(row).map_err(Outer)).write(to_json_lines("out"))
}

fn main() {}
