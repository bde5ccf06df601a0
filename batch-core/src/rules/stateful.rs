//! Retry across deliveries of one message.

use super::{Attempted, Retry, Tries, Verdict};
use crate::fault::{self, AsError, Class};
use hashlink::LruCache;
use std::{
    ops::ControlFlow,
    sync::{Mutex, PoisonError},
    time::Duration,
};

/// An item's attempts are spent, so its operation was not called again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("gave up after {attempts} attempt(s): {last_error}")]
pub struct Exhausted {
    /// How often the operation was called.
    pub attempts: u32,
    /// The text of its last error.
    pub last_error: String,
}

/// What a [`RetryCache`] remembers of one item.
#[derive(Clone, Debug, Default)]
pub struct Deliveries {
    attempts: u32,
    tries: Tries,
    last_error_if_spent: Option<String>,
}

impl Deliveries {
    /// How often the item's operation has failed.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    fn exhausted(self) -> Option<Exhausted> {
        Some(Exhausted { attempts: self.attempts, last_error: self.last_error_if_spent? })
    }
}

/// Remembers items' attempts between deliveries.
pub trait RetryCache {
    /// What is known of the item.
    fn get(&self, key: &str) -> Option<Deliveries>;

    /// Forgets the item.
    fn remove(&self, key: &str);

    /// Remembers the item until its next delivery.
    fn put(&self, key: &str, deliveries: Deliveries);
}

impl<C: RetryCache + ?Sized> RetryCache for &C {
    fn get(&self, key: &str) -> Option<Deliveries> {
        (**self).get(key)
    }

    fn remove(&self, key: &str) {
        (**self).remove(key);
    }

    fn put(&self, key: &str, deliveries: Deliveries) {
        (**self).put(key, deliveries);
    }
}

/// A cache in memory that can be a `static`. When full, it forgets the item that it saw longest ago.
#[derive(Debug)]
pub struct SharedCache {
    capacity: usize,
    items: Mutex<Option<LruCache<String, Deliveries>>>,
}

impl SharedCache {
    /// The capacity of the cache that `#[retry]` makes.
    pub const DEFAULT_CAPACITY: usize = 4096;

    /// Holds up to `capacity` failing items.
    pub const fn new(capacity: usize) -> Self {
        Self { capacity, items: Mutex::new(None) }
    }

    fn with<T>(&self, act: impl FnOnce(&mut LruCache<String, Deliveries>) -> T) -> T {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        act(items.get_or_insert_with(|| LruCache::new(self.capacity)))
    }
}

impl RetryCache for SharedCache {
    fn get(&self, key: &str) -> Option<Deliveries> {
        self.with(|items| items.get(key).cloned())
    }

    fn remove(&self, key: &str) {
        self.with(|items| items.remove(key));
    }

    fn put(&self, key: &str, deliveries: Deliveries) {
        self.with(|items| items.insert(key.to_owned(), deliveries));
    }
}

/// Retry for a message that is rolled back and delivered again. [`Retry::stateful`] makes one.
///
/// A failure is returned, so that the caller rolls back, and is remembered under the item's key.
/// Once attempts are spent, the next delivery does not run the operation.
#[must_use]
pub struct StatefulRetry<C> {
    retry: Retry,
    cache: C,
    recoverable: Vec<Class>,
}

impl<C: RetryCache> StatefulRetry<C> {
    pub(super) fn new(retry: Retry, cache: C) -> Self {
        Self { retry, cache, recoverable: Vec::new() }
    }

    /// Marks a class that needs no rollback: it is retried, and spent, within one delivery.
    pub fn recoverable(mut self, class: Class) -> Self {
        self.recoverable.push(class);
        self
    }

    /// Handles one delivery. Once attempts are spent, it stays spent until [`Self::forget`].
    pub async fn attempt<T, E: AsError<Kind>, Kind>(
        &self,
        key: &str,
        mut operation: impl AsyncFnMut() -> Result<T, E>,
    ) -> Attempted<T, E, Exhausted> {
        loop {
            if let Some(exhausted) = self.cache.get(key).and_then(Deliveries::exhausted) {
                return Attempted::Spent(exhausted);
            }
            let (delay, next) = self.after(key, operation().await);
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            if let ControlFlow::Break(result) = next {
                return Attempted::Finished(result);
            }
        }
    }

    /// [`StatefulRetry::attempt`] for code that is not async.
    pub fn attempt_blocking<T, E: AsError<Kind>, Kind>(
        &self,
        key: &str,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Attempted<T, E, Exhausted> {
        loop {
            if let Some(exhausted) = self.cache.get(key).and_then(Deliveries::exhausted) {
                return Attempted::Spent(exhausted);
            }
            let (delay, next) = self.after(key, operation());
            std::thread::sleep(delay);
            if let ControlFlow::Break(result) = next {
                return Attempted::Finished(result);
            }
        }
    }

    /// Forgets an item that has been recovered.
    pub fn forget(&self, key: &str) {
        self.cache.remove(key);
    }

    /// Returns how long to back off, and whether this delivery then ends.
    fn after<T, E: AsError<Kind>, Kind>(
        &self,
        key: &str,
        result: Result<T, E>,
    ) -> (Duration, ControlFlow<Result<T, E>>) {
        let Some(error) = result.as_ref().err().map(AsError::as_error) else {
            self.forget(key);
            return (Duration::ZERO, ControlFlow::Break(result));
        };
        let mut known = self.cache.get(key).unwrap_or_default();
        known.attempts = known.attempts.saturating_add(1);
        let delay = match self.retry.judge(error, &mut known.tries) {
            Verdict::RetryIn(delay) => delay,
            // An error that is not retried spends the attempts too, or its message would circle for ever.
            Verdict::Spent(_) | Verdict::NotRetried => {
                known.last_error_if_spent = Some(fault::describe(error));
                Duration::ZERO
            }
        };
        self.cache.put(key, known);
        // A cache that keeps nothing must not make a recoverable error loop.
        let recoverable = self.recoverable.iter().map(|class| (class, ()));
        let stays =
            fault::most_specific(error, recoverable).is_some() && self.cache.get(key).is_some();
        (delay, if stays { ControlFlow::Continue(()) } else { ControlFlow::Break(result) })
    }
}
