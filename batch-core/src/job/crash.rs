//! Simulates a crash at a commit, for tests.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

/// Makes a launcher behave as if its process had died at a commit. The test kit uses it.
///
/// There are two moments at each commit: just before it, and just after.
#[derive(Clone, Debug)]
pub struct CrashInjector {
    fires_at: u64,
    passed: Arc<AtomicU64>,
}

impl CrashInjector {
    /// Fires at this moment, from 0.
    pub fn at(moment: u64) -> Self {
        Self { fires_at: moment, passed: Arc::default() }
    }

    /// Whether the job has reached the moment of the crash.
    pub fn has_fired(&self) -> bool {
        self.passed.load(SeqCst) > self.fires_at
    }

    /// Counts a moment.
    /// From the chosen moment on, it panics, to bypass the failure handling that a live process would do.
    pub(in crate::job) fn pass(&self) {
        if self.passed.fetch_add(1, SeqCst) >= self.fires_at {
            std::panic::resume_unwind(Box::new("a crash was simulated"));
        }
    }
}
