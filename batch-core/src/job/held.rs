use crate::{
    BoxError,
    store::{Instance, Lock, Repository},
};
use std::sync::Arc;

/// A lock that is also given back if the launch is dropped half-way.
pub struct Held {
    /// `None` once it is given back.
    repository: Option<Arc<dyn Repository>>,
    instance: Instance,
    lock: fn(&Instance) -> Lock<'_>,
}

impl Held {
    /// `None` if a live process has the lock.
    pub async fn take(
        repository: &Arc<dyn Repository>,
        instance: &Instance,
        lock: fn(&Instance) -> Lock<'_>,
    ) -> Result<Option<Self>, BoxError> {
        let held =
            || Self { repository: Some(repository.clone()), instance: instance.clone(), lock };
        Ok(repository.lock(lock(instance)).await?.then(held))
    }

    pub async fn release(mut self) {
        if let Some(repository) = self.repository.take() {
            repository.unlock((self.lock)(&self.instance)).await;
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(repository) = self.repository.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (instance, lock) = (self.instance.clone(), self.lock);
            runtime.spawn(async move { repository.unlock(lock(&instance)).await });
        }
    }
}
