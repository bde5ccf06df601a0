//! A job of five steps, through random sequences of what operators do.
//!
//! Whenever a command exits 0 or 4, the destination must be what the oracle expects.
//! `BATCH_OPERATOR_CASES` and `BATCH_OPERATOR_SEED` choose the cases.

mod oracle;
mod session;

use session::Session;

const MOVES: usize = 25;

async fn check(seed: u64) {
    let mut session = Session::new(seed).await;
    for _ in 0..MOVES {
        session.make_a_move().await;
    }
    session.finish_everything().await;
}

#[test]
fn a_command_that_exits_0_or_4_leaves_what_the_oracle_expects() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (first, cases) = (setting("BATCH_OPERATOR_SEED", 0), setting("BATCH_OPERATOR_CASES", 40));
    // A case mostly waits for its processes.
    let threads = 2 * std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for offset in 0..threads as u64 {
            scope.spawn(move || {
                let runtime =
                    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                (first + offset..first + cases)
                    .step_by(threads)
                    .for_each(|seed| runtime.block_on(check(seed)));
            });
        }
    });
}
