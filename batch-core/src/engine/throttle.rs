//! Limits a step's calls to its `concurrency` and `rate`.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit},
    time::{Interval, MissedTickBehavior},
};

/// Limits the calls of a step. All of the step's stages, and all of its partitions in this process, share one throttle.
pub struct Throttle {
    pub concurrency: usize,
    permits: Semaphore,
    pace: Option<Mutex<Interval>>,
    queue: Mutex<()>,
}

/// How long an unused throttle is kept for the step's next partition.
const KEPT_FOR: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct Throttles(std::sync::Mutex<HashMap<String, (Arc<Throttle>, Instant)>>);

impl Throttles {
    /// Returns the throttle with this name, or stores and returns `new` if there is none.
    pub fn share(&self, name: String, new: Arc<Throttle>) -> Arc<Throttle> {
        if !new.holds_back() {
            return new;
        }
        let mut all = crate::mutex::locked(&self.0);
        all.retain(|_, (throttle, since)| {
            Arc::strong_count(throttle) > 1 || since.elapsed() < KEPT_FOR
        });
        let (throttle, since) = all.entry(name).or_insert((new, Instant::now()));
        *since = Instant::now();
        throttle.clone()
    }
}

impl Throttle {
    pub fn new(concurrency: usize, between_calls: Option<Duration>) -> Self {
        let pace = between_calls.filter(|period| !period.is_zero()).map(|period| {
            let mut interval = tokio::time::interval(period);
            interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Mutex::new(interval)
        });
        // Without `concurrency`, each partition makes its one call at a time.
        let permits =
            Semaphore::new(if concurrency > 1 { concurrency } else { Semaphore::MAX_PERMITS });
        Self { concurrency, permits, pace, queue: Mutex::default() }
    }

    pub fn holds_back(&self) -> bool {
        self.concurrency > 1 || self.pace.is_some()
    }

    /// Takes the lock that a chunk holds while it starts its calls, so that the earliest chunk is the first to finish.
    pub async fn queue(&self) -> MutexGuard<'_, ()> {
        self.queue.lock().await
    }

    /// Waits until a call may start.
    pub async fn wait_for_permit(&self) -> Option<SemaphorePermit<'_>> {
        let permit = self.permits.acquire().await.ok();
        self.pace().await;
        permit
    }

    pub async fn pace(&self) {
        if let Some(pace) = &self.pace {
            pace.lock().await.tick().await;
        }
    }
}
