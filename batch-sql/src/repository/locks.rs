//! Locks that are released when their process dies, and the takeover of a lock from a frozen process.

use super::{SqlRepository, only};
use crate::session::{Session, call_driver, values};
use batch_core::{__private::locked, store::Lock};
use chrono::{DateTime, TimeDelta, Utc};
use sea_orm::DbErr;
use std::{
    collections::HashMap,
    sync::{Arc, MutexGuard, Weak},
    time::{Duration, Instant},
};

/// An owner that has been silent for this long is frozen or cut off.
const LEASE: TimeDelta = TimeDelta::seconds(30);

/// How many times to try a lock. A killed owner's lock can outlive the owner for a moment.
const LOCK_TRIES: u32 = 20;

const LOCK_EVERY: Duration = Duration::from_millis(25);

/// If two tries are further apart than this, the lock may have changed owner, so its idle time starts again.
const WATCHED_WITHOUT_GAP: Duration = Duration::from_secs(3);

impl SqlRepository {
    /// The lock's name with the table prefix, since two repositories in one database may have jobs of the same name.
    pub(super) fn name_of(&self, lock: &Lock) -> String {
        format!("{}{}", self.database.own.address.prefix.to_lowercase(), lock.name())
    }

    pub(super) fn locks(&self) -> MutexGuard<'_, HashMap<String, Weak<Session>>> {
        locked(&self.locks)
    }

    pub(super) async fn lock_soon(&self, name: &str) -> Result<bool, DbErr> {
        for _ in 0..LOCK_TRIES {
            let try_once = |session: Arc<Session>| async move {
                // The database grants a lock again to the connection that holds it, so check this process's other jobs
                // here.
                let is_free =
                    !self.locks().contains_key(name) && call_driver!(session, try_lock(name))?;
                Ok(is_free
                    && self.locks().insert(name.to_owned(), Arc::downgrade(&session)).is_none())
            };
            if self.database.own.run(try_once).await? {
                return Ok(true);
            }
            tokio::time::sleep(LOCK_EVERY).await;
        }
        Ok(false)
    }

    /// Takes again the locks that an earlier connection held, since a lock is released when its connection ends.
    pub(super) async fn renew_locks(&self, session: &Arc<Session>) -> Result<(), DbErr> {
        let current = Arc::downgrade(session);
        let lapsed = |(name, holder): (&String, &Weak<Session>)| {
            (!holder.ptr_eq(&current)).then(|| name.clone())
        };
        let lapsed: Vec<_> = self.locks().iter().filter_map(lapsed).collect();
        for name in lapsed {
            if call_driver!(session, try_lock(&name))? {
                self.locks().insert(name, current.clone());
            }
        }
        Ok(())
    }

    /// Whether the lock's owner has sent no heartbeat for longer than the lease. This uses the database's clock, since
    /// the owner's clock may differ from ours.
    pub(super) async fn has_gone_silent(&self, lock: &Lock) -> Result<bool, DbErr> {
        let (condition, value) = match lock {
            Lock::Instance(instance) => ("i.JOB_INSTANCE_ID = ?", values![instance.id]),
            Lock::Job(job) => ("i.ENDING = '' AND i.JOB_NAME = ?", values![job]),
            // An input's lock is released when its holder's instance is taken over.
            Lock::Input(_) => return Ok(false),
            Lock::Schedule(_) => return Ok(self.is_idle_for_long(lock)),
        };
        let sql = format!(
            "SELECT max(e.LAST_UPDATED), {{now}} FROM BATCH_JOB_INSTANCE i JOIN BATCH_JOB_EXECUTION e \
             ON e.JOB_INSTANCE_ID = i.JOB_INSTANCE_ID WHERE {condition} AND e.STATUS IN ('STARTED', 'STOPPING')"
        );
        let rows = self.fetch(&sql, value).await?;
        let (heard, now): (Option<DateTime<Utc>>, DateTime<Utc>) =
            only(&rows)?.try_get_many_by_index()?;
        Ok(heard.map_or_else(|| self.is_idle_for_long(lock), |heard| now - heard > LEASE))
    }

    /// Whether we have seen this lock held, with nothing running, for longer than the lease. A holder that froze just
    /// before or after its execution has no heartbeat to check.
    pub(super) fn is_idle_for_long(&self, lock: &Lock) -> bool {
        let mut idle = locked(&self.idle_locks);
        idle.retain(|_, (_, seen)| seen.elapsed() < WATCHED_WITHOUT_GAP);
        let now = Instant::now();
        let (since, seen) = idle.entry(lock.name()).or_insert((now, now));
        *seen = now;
        TimeDelta::from_std(since.elapsed()).is_ok_and(|held| held > LEASE)
    }
}
