//! Retry across deliveries of one message.

use super::{Attempted, Attempts, Next, Retry, Tries, Verdict};
use crate::{
    fault::{self, AsError, Class},
    mutex::locked,
};
use hashlink::LruCache;
use std::{
    ops::ControlFlow,
    sync::Mutex,
    time::{Duration, Instant},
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
    not_before: Option<Instant>,
    last_error_if_spent: Option<String>,
}

impl Deliveries {
    fn next<T, E>(self) -> Next<T, E, Exhausted> {
        let Self { attempts, last_error_if_spent, not_before, .. } = self;
        match last_error_if_spent {
            Some(last_error) => {
                ControlFlow::Break(Attempted::Exhausted(Exhausted { attempts, last_error }))
            }
            None => ControlFlow::Continue(
                not_before.map_or(Duration::ZERO, |due| due.duration_since(Instant::now())),
            ),
        }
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
pub struct MemoryRetryCache {
    capacity: usize,
    items: Mutex<Option<LruCache<String, Deliveries>>>,
}

impl MemoryRetryCache {
    /// The capacity of the cache that `#[retry]` makes.
    pub const DEFAULT_CAPACITY: usize = 4096;

    /// Holds up to `capacity` failing items.
    pub const fn new(capacity: usize) -> Self {
        Self { capacity, items: Mutex::new(None) }
    }

    fn with<T>(&self, act: impl FnOnce(&mut LruCache<String, Deliveries>) -> T) -> T {
        let mut items = locked(&self.items);
        act(items.get_or_insert_with(|| LruCache::new(self.capacity)))
    }
}

impl RetryCache for MemoryRetryCache {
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
    /// Marks a class of error that needs no rollback, so that all its retries happen within one delivery.
    pub fn recoverable(mut self, class: Class) -> Self {
        self.recoverable.push(class);
        self
    }

    /// The attempts in one delivery of an item.
    /// Once the item's attempts are spent, they stay spent until [`Self::forget`].
    pub fn attempts<'a, E>(&'a self, key: &'a str) -> impl Attempts<E, Cause = Exhausted> {
        Delivery { retry: self, key }
    }

    /// Forgets an item that has been recovered.
    pub fn forget(&self, key: &str) {
        self.cache.remove(key);
    }
}

struct Delivery<'a, C> {
    retry: &'a StatefulRetry<C>,
    key: &'a str,
}

impl<C: RetryCache, E> Attempts<E> for Delivery<'_, C> {
    type Cause = Exhausted;

    /// The back-off is waited out here, so that it does not hold up the caller's rollback.
    fn first<T>(&mut self) -> Next<T, E, Exhausted> {
        self.retry.cache.get(self.key).unwrap_or_default().next()
    }

    fn after<T, Kind>(&mut self, result: Result<T, E>) -> Next<T, E, Exhausted>
    where
        E: AsError<Kind>,
    {
        let StatefulRetry { retry, cache, recoverable } = self.retry;
        let Some(error) = result.as_ref().err().map(AsError::as_error) else {
            cache.remove(self.key);
            return ControlFlow::Break(Attempted::Finished(result));
        };
        let mut known = cache.get(self.key).unwrap_or_default();
        known.attempts = known.attempts.saturating_add(1);
        match retry.judge(error, &mut known.tries) {
            Verdict::RetryIn(delay) => known.not_before = Instant::now().checked_add(delay),
            // An error that is not retried also spends the attempts.
            // Otherwise its message would be redelivered for ever.
            Verdict::Exhausted(_) | Verdict::NotRetried => {
                known.last_error_if_spent = Some(fault::describe(error))
            }
        }
        cache.put(self.key, known);
        let is_recoverable =
            fault::most_specific(error, recoverable.iter().map(|class| (class, ()))).is_some();
        // The state is read back from the cache, so that a cache which keeps nothing cannot cause an endless loop.
        match cache.get(self.key).filter(|_| is_recoverable) {
            Some(known) => known.next(),
            None => ControlFlow::Break(Attempted::Finished(result)),
        }
    }
}

impl Retry {
    /// Remembers attempts in `cache`, for messages that are rolled back and delivered again.
    pub fn stateful<C: RetryCache>(self, cache: C) -> StatefulRetry<C> {
        StatefulRetry { retry: self, cache, recoverable: Vec::new() }
    }
}
