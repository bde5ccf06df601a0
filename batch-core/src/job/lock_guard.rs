//! A guard for a lock in the repository.

use crate::{
    fault::BoxError,
    store::{Lock, Repository},
};
use std::sync::Arc;

/// Holds a lock, and also releases the lock if the guard is dropped.
pub struct LockGuard {
    /// `None` once the lock is released.
    repository: Option<Arc<dyn Repository>>,
    lock: Lock,
}

impl LockGuard {
    /// Takes the lock. Returns `None` if a live process holds it.
    pub async fn take(
        repository: &Arc<dyn Repository>,
        lock: Lock,
    ) -> Result<Option<Self>, BoxError> {
        let is_ours = repository.lock(&lock).await?;
        Ok(is_ours.then(|| Self { repository: Some(repository.clone()), lock }))
    }

    pub async fn release(mut self) {
        if let Some(repository) = self.repository.take() {
            repository.unlock(&self.lock).await;
        }
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if let Some(repository) = self.repository.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let lock = self.lock.clone();
            runtime.spawn(async move { repository.unlock(&lock).await });
        }
    }
}
