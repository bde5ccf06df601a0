use batch::prelude::*;
use batch_derive_tests::*;

#[step(chunk = 0)]
fn no_chunk(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(skip(ParseError, limit = "150%"))]
fn share(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(skip(limit = 3))]
fn no_class(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(retry(Deadlock, backoff(initial = "soon")))]
fn duration(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(retry(Deadlock, backoff(initial = "2s", max = "1s")))]
fn shrinking(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(retry(Deadlock, backoff(factor = 0.5)))]
fn factor(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

#[step(retry(Deadlock, limit = unlimited))]
fn endless(input: &Path) -> impl Pipeline {
    read(csv::<Row>(input)).process(price).write(insert::<trade::Entity>())
}

fn main() {}
