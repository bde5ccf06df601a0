//! Streams a query's rows over a dedicated connection, and checks that no row was missed.

use super::keyset::{Key, Keyset};
use crate::{
    backend::{Batches, Fetched, Receiver},
    error::fatal,
    session::{Session, call_driver, parts},
};
use batch_core::__private::grouped;
use futures_util::future::join;
use sea_orm::{DbErr, Statement};
use std::{ops::ControlFlow, sync::Arc};
use tokio::task::JoinSet;

const KEYS_PER_BATCH: usize = 1000;

/// How the rows are fetched.
pub enum Fetch {
    /// Runs this statement, for a query that has no key.
    Unkeyed(Statement),
    /// Fetches all rows with one statement, in the session's snapshot.
    All,
    /// Fetches the rows between the keyset's bounds with one statement, in the session's snapshot.
    Rest,
    /// Fetches the rows between the keyset's bounds a page at a time, each page in a new snapshot. This is safe only if
    /// no row's key can change.
    Pages,
}

pub struct Cursor {
    /// The fetched rows. An empty batch marks the end.
    batches: Receiver,
    /// The task that runs the statement. Dropping the task cancels the statement.
    _task: JoinSet<()>,
}

impl Cursor {
    pub fn open(
        session: Arc<Session>,
        keyset: Keyset,
        columns: String,
        size: usize,
        fetch: Fetch,
    ) -> Self {
        let ((output, batches), mut task) = (Batches::of(size), JoinSet::new());
        task.spawn(async move {
            let mut reading = Reading { session, keyset, columns, output };
            let sent = reading.send(fetch).await;
            reading.session.close().await;
            reading.output.sender.send(sent.map(|()| Vec::new())).await.ok();
        });
        Self { batches, _task: task }
    }

    pub async fn next(&mut self) -> Result<Vec<Fetched>, DbErr> {
        self.batches.recv().await.ok_or_else(|| fatal("the query has ended unexpectedly"))?
    }
}

/// How many rows one statement has returned, and their first and last keys.
#[derive(Default)]
struct Delivered {
    count: u64,
    first: Option<Key>,
    last: Option<Key>,
}

impl Delivered {
    fn add(&mut self, rows: &[Fetched], keyset: &Keyset) -> Result<(), DbErr> {
        let Some((first, last)) = rows.first().zip(rows.last()) else { return Ok(()) };
        self.count += rows.len() as u64;
        self.first = Some(self.first.take().map_or_else(|| keyset.key_of(&first.row), Ok)?);
        self.last = Some(keyset.key_of(&last.row)?);
        Ok(())
    }
}

struct Reading {
    session: Arc<Session>,
    keyset: Keyset,
    columns: String,
    output: Batches,
}

impl Reading {
    async fn stream(&self, statement: Statement, to: Batches) -> Result<(), DbErr> {
        let (sql, values) = parts(statement);
        call_driver!(self.session, stream(sql, values, to))
    }

    async fn send(&mut self, fetch: Fetch) -> Result<(), DbErr> {
        let (statement, binds_keys) = match fetch {
            Fetch::Unkeyed(statement) => return self.stream(statement, self.output.clone()).await,
            Fetch::Pages => return self.send_pages().await,
            Fetch::All => (self.keyset.all(&self.columns), false),
            Fetch::Rest => (self.keyset.rest(&self.columns, None), true),
        };
        let (inner, mut batches) = Batches::of(self.output.size);
        let (streaming, mut delivered) = (self.stream(statement, inner), Delivered::default());
        let counting = async {
            while let Some(rows) = batches.recv().await.transpose()? {
                delivered.add(&rows, &self.keyset)?;
                // The error can be ignored, since dropping the receiver also aborts this task.
                self.output.sender.send(Ok(rows)).await.ok();
            }
            Ok(())
        };
        futures_util::future::try_join(streaming, counting).await?;
        match binds_keys || delivered.last != self.keyset.bounds.last {
            true => self.check_complete(&delivered).await,
            false => Ok(()),
        }
    }

    /// Fetches one batch of the remaining rows.
    async fn page(&self) -> Result<Vec<Fetched>, DbErr> {
        let (inner, mut batches) = Batches::of(self.output.size);
        let streaming = self.stream(self.keyset.rest(&self.columns, Some(self.output.size)), inner);
        let (streamed, first) = join(streaming, async move { batches.recv().await }).await;
        streamed.and(first.unwrap_or(Ok(Vec::new())))
    }

    async fn send_pages(&mut self) -> Result<(), DbErr> {
        loop {
            let rows = self.page().await?;
            let (mut delivered, is_last) = (Delivered::default(), !self.output.is_full(&rows));
            delivered.add(&rows, &self.keyset)?;
            if is_last {
                self.check_complete(&delivered).await?;
            }
            self.session.rollback().await;
            if !rows.is_empty() {
                self.output.sender.send(Ok(rows)).await.ok();
            }
            if is_last {
                return Ok(());
            }
            (self.keyset.bounds.after, self.keyset.bounds.next) = (delivered.last, None);
            call_driver!(self.session, begin_snapshot())?;
        }
    }

    /// Checks that no row was missed, by counting the same range with a query that binds no key. A condition on the key
    /// can miss rows, since a key may compare in a different order than it sorts.
    async fn check_complete(&self, delivered: &Delivered) -> Result<(), DbErr> {
        let (inner, mut batches) = Batches::of(KEYS_PER_BATCH);
        let streaming = self.stream(self.keyset.all_keys(true), inner);
        let counting = async move {
            let mut count = Count { keyset: &self.keyset, delivered, so_far: None, to_earliest: 0 };
            while let Some(rows) = batches.recv().await.transpose()? {
                for Fetched { row, .. } in &rows {
                    if let ControlFlow::Break(rows) = count.pass(&self.keyset.key_of(row)?) {
                        return Ok::<_, DbErr>(rows);
                    }
                }
            }
            Ok(count.at_end())
        };
        let (streamed, counted) = join(streaming, counting).await;
        match streamed.and(counted)? {
            counted if counted <= delivered.count => Ok(()),
            counted => Err(fatal(format!(
                "`{}` has {} row(s) in its key's range that comparing keys does not find; \
                 choose another key, or cast it to text",
                self.keyset.name,
                grouped(counted - delivered.count)
            ))),
        }
    }
}

/// Counts the keys in the range, going backwards from the last key. The keys at the ends of the range may have been
/// deleted, in which case the nearest known key marks the end.
struct Count<'c> {
    keyset: &'c Keyset,
    delivered: &'c Delivered,
    /// The count so far. `None` until the scan has reached the range.
    so_far: Option<u64>,
    /// The count up to the earliest key that is known to be in the range.
    to_earliest: u64,
}

impl Count<'_> {
    fn pass(&mut self, key: &Key) -> ControlFlow<u64> {
        let (bounds, is) = (&self.keyset.bounds, |mark: &Option<Key>| mark.as_ref() == Some(key));
        if is(&bounds.after) {
            return ControlFlow::Break(self.so_far.unwrap_or(0));
        }
        if is(&bounds.last) || is(&self.delivered.last) || is(&bounds.next) {
            self.so_far.get_or_insert(0);
        }
        self.so_far.iter_mut().for_each(|count| *count += 1);
        if is(&self.delivered.first) || is(&bounds.next) || is(&bounds.last) {
            self.to_earliest = self.so_far.unwrap_or(0);
        }
        ControlFlow::Continue(())
    }

    fn at_end(&self) -> u64 {
        if self.keyset.bounds.after.is_none() { self.so_far.unwrap_or(0) } else { self.to_earliest }
    }
}
