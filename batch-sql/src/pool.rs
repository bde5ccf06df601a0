//! The read-only connections that `&Lookup` and listings share.

use crate::{
    error::cannot_connect,
    session::{Address, Reconnecting, Session},
};
use batch_core::__private::locked;
use sea_orm::DbErr;
use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};
use tokio::sync::Semaphore;

/// A connection that has been idle for this long is closed when the pool is next used, unless `min_idle` keeps it.
const IDLE_FOR: Duration = Duration::from_secs(60);

/// Limits a database's read-only connections. A running step also has its own connections, which do not count.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The maximum number of open connections; 10 by default.
    pub size: usize,
    /// How many idle connections stay open; 1 by default.
    pub min_idle: usize,
    /// How long a query waits for a free connection; 30 s by default.
    pub timeout: Duration,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self { size: 10, min_idle: 1, timeout: Duration::from_secs(30) }
    }
}

pub struct Pool {
    pub address: Address,
    options: PoolOptions,
    permits: Semaphore,
    /// The idle connections, each with the time of its last use. The most recently used is at the end.
    idle: Mutex<Vec<(Reconnecting, Instant)>>,
}

impl Pool {
    pub fn new(address: Address, options: PoolOptions) -> Self {
        Self {
            address,
            options,
            permits: Semaphore::new(options.size.clamp(1, Semaphore::MAX_PERMITS)),
            idle: Mutex::default(),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Reconnecting, Instant)>> {
        locked(&self.idle)
    }

    /// As [`Reconnecting::run`], on a connection that is free.
    pub async fn run<T, F>(&self, work: impl Fn(Arc<Session>) -> F) -> Result<T, DbErr>
    where
        F: Future<Output = Result<T, DbErr>>,
    {
        let _permit = tokio::time::timeout(self.options.timeout, self.permits.acquire())
            .await
            .map_err(|_| pool_is_busy(self.options))?;
        let free = self.idle().pop();
        let connection = free.map_or_else(
            || Reconnecting::new(self.address.clone(), true),
            |(connection, _)| connection,
        );
        let result = connection.run(work).await;
        let stale: Vec<_> = {
            let mut idle = self.idle();
            idle.push((connection, Instant::now()));
            let unused = idle.iter().take_while(|(_, since)| since.elapsed() > IDLE_FOR).count();
            let spare = idle.len().saturating_sub(self.options.min_idle);
            idle.drain(..unused.min(spare)).collect()
        };
        close(stale).await;
        result
    }

    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle());
        close(idle).await;
    }
}

async fn close(connections: Vec<(Reconnecting, Instant)>) {
    for (connection, _) in connections {
        connection.close().await;
    }
}

/// An error of the class [`Unavailable`].
pub(crate) fn pool_is_busy(PoolOptions { size, timeout, .. }: PoolOptions) -> DbErr {
    let message = format!(
        "none of the pool's {size} connection(s) came free in {timeout:?}; raise pool-size or pool-timeout"
    );
    cannot_connect(std::io::Error::other(message))
}
