//! Fetches a query's rows: a page at a time, or from one statement that stays open.

use super::keyset::{Bounds, Key, Keyset, shown};
use crate::{
    Lookup,
    error::fatal,
    lookup::parts,
    session::{Address, drive},
};
use batch_core::{BoxError, Position, fault::Refusal};
use sea_orm::{ConnectionTrait, DbErr, QueryResult, Statement};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use tokio::{sync::mpsc, task::JoinSet};

/// Rows from a connection of their own. An empty batch is the end.
struct Cursor {
    batches: mpsc::Receiver<Result<Vec<QueryResult>, DbErr>>,
    /// Dropping it ends the statement.
    _task: JoinSet<()>,
}

impl Cursor {
    fn open(address: Address, statement: Statement, size: usize) -> Self {
        let ((sender, batches), (sql, values)) = (mpsc::channel(1), parts(statement));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let streamed = async {
                let session = address.connect(true).await?;
                let streamed = drive!(session, stream(sql, values, size, &sender));
                session.close().await;
                streamed
            };
            sender.send(streamed.await.map(|()| Vec::new())).await.ok();
        });
        Self { batches, _task: task }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Committed {
    bounds: Bounds,
    rows: u64,
}

pub struct Pages {
    lookup: Lookup,
    /// It has no columns if the query has no key.
    keyset: Keyset,
    /// The select list around the query.
    columns: String,
    size: usize,
    cursor: Option<Cursor>,
    /// The next page, which the server works on while this one is read.
    ahead: JoinSet<Result<Vec<QueryResult>, DbErr>>,
    /// One row more than is read, so that the next key is always known.
    rows: VecDeque<QueryResult>,
    last_row: Option<QueryResult>,
    taken: u64,
    has_more: bool,
}

impl Pages {
    pub fn new(lookup: Lookup, keyset: Keyset, columns: String, size: usize) -> Self {
        Self {
            lookup,
            keyset,
            columns,
            size,
            cursor: None,
            ahead: JoinSet::new(),
            rows: VecDeque::new(),
            last_row: None,
            taken: 0,
            has_more: true,
        }
    }

    fn has_key(&self) -> bool {
        !self.keyset.bounds.columns.is_empty()
    }

    fn open_cursor(&mut self, statement: Statement) {
        self.cursor =
            Some(Cursor::open(self.lookup.connection.address.clone(), statement, self.size));
    }

    pub async fn start(
        &mut self,
        from: Option<&Position>,
        is_cursor: bool,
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
            return self.start_without_key(committed.unwrap_or_default().rows).await;
        }
        match committed {
            Some(committed) => self.keyset.bounds = committed.bounds,
            None => self.keyset.find_bounds(&self.lookup).await?,
        }
        self.has_more = self.keyset.bounds.last.is_some();
        if is_cursor && self.has_more {
            self.open_cursor(self.keyset.rest(&self.columns, None, &self.lookup).await?);
        }
        Ok(())
    }

    async fn start_without_key(&mut self, committed: u64) -> Result<(), BoxError> {
        let mut statement = self.keyset.inner.clone();
        // Only if it must be, since a procedure's call cannot stand inside a query.
        if self.columns.contains(',') {
            statement.sql = format!(
                "SELECT {} FROM ({}\n) {}",
                self.columns,
                statement.sql,
                super::keyset::ALIAS
            );
        }
        self.open_cursor(statement);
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

    pub async fn next(&mut self) -> Result<Option<&QueryResult>, DbErr> {
        while self.has_more && self.rows.len() <= 1 {
            self.fetch().await?;
        }
        let Some(row) = self.rows.pop_front() else { return Ok(None) };
        self.taken += 1;
        Ok(Some(self.last_row.insert(row)))
    }

    async fn fetch(&mut self) -> Result<(), DbErr> {
        if let Some(cursor) = &mut self.cursor {
            let batch = cursor
                .batches
                .recv()
                .await
                .ok_or_else(|| fatal("the cursor has ended unexpectedly"))??;
            self.has_more = !batch.is_empty();
            self.rows.extend(batch);
            return Ok(());
        }
        self.advance_bounds()?;
        if self.ahead.is_empty() {
            self.request(self.keyset.bounds.after.clone());
        }
        let page = self.ahead.join_next().await.and_then(Result::ok);
        self.rows = page.ok_or_else(|| fatal("the query has ended unexpectedly"))??.into();
        self.has_more = self.rows.len() > self.size;
        // A key that cannot be read fails the step once its row is reached.
        if self.has_more
            && let Ok(last) = self.keyset.key_of(&self.rows[self.size - 1])
        {
            self.request(Some(last));
        }
        Ok(())
    }

    fn request(&mut self, after: Option<Key>) {
        let (mut keyset, columns, lookup, limit) =
            (self.keyset.clone(), self.columns.clone(), self.lookup.clone(), self.size + 1);
        keyset.bounds.after = after;
        self.ahead.spawn(async move {
            lookup.query_all_raw(keyset.rest(&columns, Some(limit), &lookup).await?).await
        });
    }

    /// Going on after a key that the next row shares would lose that row.
    fn advance_bounds(&mut self) -> Result<(), DbErr> {
        let Some(row) = self.last_row.as_ref().filter(|_| self.has_key()) else { return Ok(()) };
        let key = self.keyset.key_of(row)?;
        if self.rows.front().map(|next| self.keyset.key_of(next)).transpose()?.as_ref()
            == Some(&key)
        {
            return Err(self.keyset.is_not_unique(&key));
        }
        self.keyset.bounds.after = Some(key);
        Ok(())
    }

    pub fn position(&mut self) -> Result<Position, BoxError> {
        self.advance_bounds()?;
        Position::of(&Committed { bounds: self.keyset.bounds.clone(), rows: self.taken })
    }

    pub fn progress(&self) -> Option<f64> {
        self.keyset.bounds.progress()
    }

    /// The last row, for a reject.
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
