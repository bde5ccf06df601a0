use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a poisoned mutex too, since the panic that poisoned it has failed its step already.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
