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

    /// Whether the job got that far.
    pub fn has_fired(&self) -> bool {
        self.passed.load(SeqCst) > self.fires_at
    }

    /// Unwinds past all that a live process would do about a failure.
    pub(in crate::job) fn pass(&self) {
        if self.passed.fetch_add(1, SeqCst) >= self.fires_at {
            std::panic::resume_unwind(Box::new("a crash was simulated"));
        }
    }
}
