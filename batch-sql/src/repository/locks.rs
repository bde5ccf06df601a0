//! Locks that die with their process, and the takeover from one that is frozen.

use super::{SqlRepository, only};
use crate::session::{Session, drive, values};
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

/// A killed owner's lock can outlive it for a moment.
const LOCK_TRIES: u32 = 20;

const LOCK_EVERY: Duration = Duration::from_millis(25);

/// After a longer gap between two tries, a lock may have changed hands.
const WATCHED_WITHOUT_GAP: Duration = Duration::from_secs(3);

impl SqlRepository {
    /// Two repositories in one database may have jobs of one name.
    pub(super) fn name_of(&self, lock: Lock<'_>) -> String {
        format!("{}{}", self.database.own.address.prefix.to_lowercase(), lock.name())
    }

    pub(super) fn locks(&self) -> MutexGuard<'_, HashMap<String, Weak<Session>>> {
        locked(&self.locks)
    }

    pub(super) async fn lock_soon(&self, name: &str) -> Result<bool, DbErr> {
        for _ in 0..LOCK_TRIES {
            let try_once = |session: Arc<Session>| async move {
                // A connection is granted its own lock again, so other jobs of this process are checked here.
                let is_free = !self.locks().contains_key(name) && drive!(session, try_lock(name))?;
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

    /// Locks end with their connection, so a new connection takes them again.
    pub(super) async fn renew_locks(&self, session: &Arc<Session>) -> Result<(), DbErr> {
        let current = Arc::downgrade(session);
        let lapsed = |(name, holder): (&String, &Weak<Session>)| {
            (!holder.ptr_eq(&current)).then(|| name.clone())
        };
        let lapsed: Vec<_> = self.locks().iter().filter_map(lapsed).collect();
        for name in lapsed {
            if drive!(session, try_lock(&name))? {
                self.locks().insert(name, current.clone());
            }
        }
        Ok(())
    }

    /// By the database's clock, since the owner's may differ from ours.
    pub(super) async fn has_gone_silent(&self, lock: Lock<'_>) -> Result<bool, DbErr> {
        let (condition, value) = match lock {
            Lock::Instance(instance) => ("i.JOB_INSTANCE_ID = ?", values![instance.id]),
            Lock::Job(job) => ("i.ENDING = '' AND i.JOB_NAME = ?", values![job]),
            // Its holder's instance is taken over, and it with that.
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

    /// A holder that froze just before or after its execution has no heartbeat to judge by.
    pub(super) fn is_idle_for_long(&self, lock: Lock<'_>) -> bool {
        let mut idle = locked(&self.idle_locks);
        idle.retain(|_, (_, seen)| seen.elapsed() < WATCHED_WITHOUT_GAP);
        let now = Instant::now();
        let (since, seen) = idle.entry(lock.name()).or_insert((now, now));
        *seen = now;
        TimeDelta::from_std(since.elapsed()).is_ok_and(|held| held > LEASE)
    }
}
