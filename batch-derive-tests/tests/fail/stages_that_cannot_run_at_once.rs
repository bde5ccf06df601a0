use batch::prelude::*;

#[step(workers = 4)]
fn counting() -> impl Pipeline {
    let seen = std::cell::Cell::new(0);
    let count = move |_: &u32| {
        seen.set(seen.get() + 1);
        Ok::<_, BoxError>(seen.get())
    };
    read(iter([1])).process(count).write(|_: &u32| Ok::<_, BoxError>(()))
}

#[step(workers = 4)]
fn not_sync() -> impl Pipeline {
    let seen = std::cell::Cell::new(0);
    read(iter([1])).write(move |number: &u32| Ok::<_, BoxError>(seen.set(*number)))
}

#[step(concurrency = 16)]
fn nothing_waits() -> impl Pipeline {
    read(iter([1])).write(|_: &u32| Ok::<_, BoxError>(()))
}

#[step(workers = 0, rate = "50")]
fn bad_values() -> impl Pipeline {
    read(iter([1])).write(|_: &u32| Ok::<_, BoxError>(()))
}

fn main() {}
