//! Reads a query's rows from the beginning or from a saved position, and tracks the current position.

use super::{
    changes::{self, Versions},
    cursor::{Cursor, Fetch},
    keyset::{ALIAS, Bounds, Key, KeyPart, Keyset, shown},
};
use crate::{
    backend::Fetched,
    dialect::Dialect,
    error::as_db_error,
    session::{Address, RECONNECT_TIMEOUT, Reconnecting, Session, call_driver},
};
use batch_core::{
    BoxError, Position,
    fault::{self, ConnectionLost, Refusal, SerializationFailure},
};
use sea_orm::{DbErr, QueryResult};
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, sync::Arc, time::Instant};

#[derive(Default, Serialize, Deserialize)]
struct Committed {
    bounds: Bounds,
    rows: u64,
    /// Whether rows remained to be read. Version 1 checkpoints lack this field.
    #[serde(default)]
    has_more: Option<bool>,
    #[serde(default, skip_serializing_if = "Versions::is_empty")]
    tables: Versions,
}

pub struct Rows {
    address: Address,
    /// The query and its key. The list of key columns is empty if the query has no key.
    keyset: Keyset,
    /// The select list of the statement that wraps the user's query.
    columns: String,
    size: usize,
    /// Whether each page may have a snapshot of its own, since no row can change its place in the order.
    may_page: bool,
    tables: Versions,
    /// `None` once the last row has been fetched.
    cursor: Option<Cursor>,
    /// The fetched rows that are still unread. Fetching stays one row ahead, so that the next key is always known.
    rows: VecDeque<Fetched>,
    last_row: Option<QueryResult>,
    taken: u64,
    has_more: bool,
}

/// Begins a snapshot on the connection, and returns its session. Waits for a server that is restarting.
pub async fn snapshot(connection: &Reconnecting) -> Result<Arc<Session>, DbErr> {
    connection
        .run(|session| async move { call_driver!(session, begin_snapshot()).map(|()| session.clone()) })
        .await
}

/// Whether the error has ended the snapshot. A standby server cancels a snapshot that delays its recovery, and that is
/// the only serialization failure that a read-only transaction can get.
fn has_lost_snapshot(error: &DbErr) -> bool {
    fault::is::<ConnectionLost>(error) || fault::is::<SerializationFailure>(error)
}

impl Rows {
    pub fn new(
        address: Address,
        keyset: Keyset,
        columns: String,
        size: usize,
        may_page: bool,
        tables: Versions,
    ) -> Self {
        let (cursor, rows, last_row, taken) = Default::default();
        Self {
            address,
            keyset,
            columns,
            size,
            may_page,
            tables,
            cursor,
            rows,
            last_row,
            taken,
            has_more: true,
        }
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.keyset.dialect
    }

    fn has_key(&self) -> bool {
        !self.keyset.bounds.columns.is_empty()
    }

    fn open_cursor(&mut self, session: Arc<Session>, fetch: Fetch) {
        let is_paged = self.may_page && self.keyset.dialect.has_costly_snapshots;
        let fetch = if is_paged { Fetch::Pages } else { fetch };
        self.cursor = Some(Cursor::open(
            session,
            self.keyset.clone(),
            self.columns.clone(),
            self.size,
            fetch,
        ));
    }

    /// Starts reading, at `from` if there is a saved position. With `accepts_changes`, reading resumes after the last
    /// committed key even if the rows have changed.
    pub async fn start(
        &mut self,
        connection: &Reconnecting,
        from: Option<&Position>,
        accepts_changes: bool,
    ) -> Result<(), BoxError> {
        let committed = from.map(Position::parse::<Committed>).transpose()?;
        if committed
            .as_ref()
            .is_some_and(|committed| committed.bounds.columns != self.keyset.bounds.columns)
        {
            return Err(Refusal(
                "the query has another key than when its last chunk was committed".to_owned(),
            )
            .into());
        }
        if !self.has_key() {
            return self.start_without_key(connection, committed.unwrap_or_default().rows).await;
        }
        let session = snapshot(connection).await?;
        let Some(Committed { bounds, has_more, tables, .. }) = committed else {
            self.keyset.find_bounds(&session).await?;
            self.tables.compare(&session).await?;
            self.has_more = self.keyset.bounds.last.is_some();
            match self.has_more {
                true => self.open_cursor(session, Fetch::All),
                false => session.close().await,
            }
            return Ok(());
        };
        self.has_more = has_more.unwrap_or(bounds.after != bounds.last);
        self.keyset.bounds = bounds;
        if accepts_changes {
            (self.keyset.bounds.last, self.has_more) =
                (self.keyset.first_or_last(&session, true).await?, false);
        } else {
            self.tables.adopt(tables);
        }
        self.resume(session).await
    }

    async fn resume(&mut self, session: Arc<Session>) -> Result<(), BoxError> {
        if self.keyset.bounds.last.is_none() {
            return Ok(());
        }
        self.keyset.refuse_duplicate_key(&session).await?;
        changes::refuse_changed(&session, &self.keyset, self.has_more).await?;
        self.tables.compare(&session).await?;
        self.open_cursor(session, Fetch::Rest);
        Ok(())
    }

    async fn start_without_key(
        &mut self,
        connection: &Reconnecting,
        committed: u64,
    ) -> Result<(), BoxError> {
        let mut statement = self.keyset.inner.clone();
        // Wrap the statement only if other columns are needed, since a procedure call cannot be a subquery.
        if self.columns != format!("{ALIAS}.*") {
            statement.sql = format!("SELECT {} FROM ({}\n) {ALIAS}", self.columns, statement.sql);
        }
        self.open_cursor(snapshot(connection).await?, Fetch::Unkeyed(statement));
        while self.taken < committed {
            if self.next().await?.is_none() {
                return Err(Refusal(format!(
                    "the query ends after {} of {committed} committed rows",
                    self.taken
                ))
                .into());
            }
        }
        Ok(())
    }

    /// The next row, and its size in bytes.
    pub async fn next(&mut self) -> Result<Option<(&QueryResult, usize)>, DbErr> {
        if self.rows.len() <= 1 {
            self.fetch().await?;
        }
        let Some(Fetched { row, size }) = self.rows.pop_front() else { return Ok(None) };
        self.taken += 1;
        Ok(Some((self.last_row.insert(row), size)))
    }

    /// Fetches more rows. If the snapshot is lost, reading resumes in a new snapshot, as after a restart.
    async fn fetch(&mut self) -> Result<(), DbErr> {
        let mut lost_at = None;
        while let Some(cursor) = self.cursor.as_mut().filter(|_| self.rows.len() <= 1) {
            match cursor.next().await {
                Ok(batch) if batch.is_empty() => self.cursor = None,
                Ok(batch) => self.rows.extend(batch),
                Err(error)
                    if self.has_key()
                        && has_lost_snapshot(&error)
                        && lost_at.get_or_insert_with(Instant::now).elapsed()
                            < RECONNECT_TIMEOUT =>
                {
                    self.advance_bounds()?;
                    self.rows.clear();
                    let session = snapshot(&Reconnecting::new(self.address.clone(), true)).await?;
                    self.resume(session).await.map_err(as_db_error)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Moves the position to the last row read. Fails if the next row has the same key, since resuming would lose that
    /// row.
    fn advance_bounds(&mut self) -> Result<(), DbErr> {
        let Some(row) = self.last_row.as_ref().filter(|_| self.has_key()) else { return Ok(()) };
        let key = self.keyset.key_of(row)?;
        let next = self.rows.front().map(|next| self.keyset.key_of(&next.row)).transpose()?;
        let values = |key: &Key| key.iter().map(KeyPart::to_value).collect::<Vec<_>>();
        if next.as_ref().is_some_and(|next| values(next) == values(&key)) {
            return Err(self.keyset.is_not_unique(&key));
        }
        self.has_more = next.is_some();
        (self.keyset.bounds.after, self.keyset.bounds.next) = (Some(key), next);
        Ok(())
    }

    pub fn position(&mut self) -> Result<Position, BoxError> {
        self.advance_bounds()?;
        let (bounds, tables) = (self.keyset.bounds.clone(), self.tables.clone());
        Position::of(&Committed { bounds, rows: self.taken, has_more: Some(self.has_more), tables })
    }

    pub fn progress(&self) -> Option<f64> {
        self.keyset.bounds.progress()
    }

    /// Describes the last row read, for a reject.
    pub fn describe_row(&self) -> String {
        let key = self
            .last_row
            .as_ref()
            .filter(|_| self.has_key())
            .and_then(|row| self.keyset.key_of(row).ok());
        match key {
            Some(key) => format!("the row of `{}` with the key {}", self.keyset.name, shown(&key)),
            None => format!("row {} of `{}`", self.taken, self.keyset.name),
        }
    }
}
