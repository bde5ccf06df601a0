//! What the environment makes of a run.

use batch::prelude::*;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Whether a word is among those of this variable.
pub fn has(variable: &str, word: &str) -> bool {
    std::env::var(variable).is_ok_and(|words| words.split(',').any(|own| own == word))
}

/// Whether the version that is deployed has this change.
pub fn is_deployed(change: &str) -> bool {
    has("DEPLOYED", change)
}

/// Fails if `FAIL` names this place, and ends the process on the spot if `DIE` does.
pub fn pass(place: &str) -> Result<(), BoxError> {
    if has("DIE", place) {
        std::process::exit(137);
    }
    if has("FAIL", place) { Err(format!("{place} is broken").into()) } else { Ok(()) }
}

/// Counts the moments around each commit, at one of which `DIE` may end the process.
pub struct Mortal;

fn moment() -> Result<(), BoxError> {
    static PASSED: AtomicU32 = AtomicU32::new(0);
    pass(&format!("moment-{}", PASSED.fetch_add(1, SeqCst)))
}

#[listener]
impl Mortal {
    fn before_step(&self) -> Result<(), BoxError> {
        moment()
    }

    fn after_chunk(&self) -> Result<(), BoxError> {
        moment()
    }

    fn after_step(&self) -> Result<(), BoxError> {
        moment()
    }
}
