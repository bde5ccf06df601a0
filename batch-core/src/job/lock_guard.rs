//! A guard for a lock in the repository.

use crate::{
    fault::BoxError,
    store::{Instance, Lock, Repository},
};
use std::sync::Arc;

/// Holds a lock, and also releases the lock if the guard is dropped.
pub struct LockGuard {
    /// `None` once the lock is released.
    repository: Option<Arc<dyn Repository>>,
    of: LockOf,
}

/// An owned version of [`Lock`].
#[derive(Clone)]
pub enum LockOf {
    Instance(Instance),
    Job(String),
    Input(String),
}

impl LockOf {
    fn lock(&self) -> Lock<'_> {
        match self {
            Self::Instance(instance) => Lock::Instance(instance),
            Self::Job(job) => Lock::Job(job),
            Self::Input(name) => Lock::Input(name),
        }
    }
}

impl LockGuard {
    /// Takes the lock. Returns `None` if a live process holds it.
    pub async fn take(
        repository: &Arc<dyn Repository>,
        of: LockOf,
    ) -> Result<Option<Self>, BoxError> {
        let is_ours = repository.lock(of.lock()).await?;
        Ok(is_ours.then(|| Self { repository: Some(repository.clone()), of }))
    }

    pub async fn release(mut self) {
        if let Some(repository) = self.repository.take() {
            repository.unlock(self.of.lock()).await;
        }
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if let Some(repository) = self.repository.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let of = self.of.clone();
            runtime.spawn(async move { repository.unlock(of.lock()).await });
        }
    }
}
