use batch::prelude::*;
use batch_derive_tests::*;

#[step(no_rollback(BadQuantity))]
fn load(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(no_rollback(UniqueViolation))]
fn of_sql(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
