use batch::prelude::*;

#[step]
fn balances() -> impl Pipeline {
    let mut balance = 0;
    let add = move |amount: &i64| {
        balance += amount;
        Ok::<_, BoxError>(balance)
    };
    read(iter([1])).process(add).write(to_lines("balances.txt"))
}

#[step]
fn distinct() -> impl Pipeline {
    let mut seen = std::collections::HashSet::new();
    read(iter([1]))
        .filter_map(async move |id: &i64| Ok::<_, BoxError>(seen.insert(*id).then_some(*id)))
        .write(to_lines("distinct.txt"))
}

fn main() {}
