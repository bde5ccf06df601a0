//! Sends many rows in one statement, except where only one statement for each item gives the right result.

use crate::{Tx, error::as_db_error, items::Items, shape::Target, tx::in_transaction};
use batch_core::store::Transaction;
use sea_orm::DbErr;

/// What it means when an item's statement changes no row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoRow {
    /// The item counts as written.
    Written,
    /// The database has left the item out, so it counts as filtered.
    Dropped,
    Stale,
}

#[derive(Default)]
pub struct Sender {
    /// Whether each item gets a statement of its own.
    pub goes_singly: bool,
    /// The indexes of the items that the database left out in the last write.
    pub dropped: Vec<usize>,
    /// The index of the item that made the last write fail, if it is known.
    pub failed_at: Option<usize>,
}

impl Sender {
    pub fn start_write(&mut self) {
        self.dropped.clear();
        self.failed_at = None;
    }

    /// Writes the rows. `first` is the index of their first item in the whole write.
    pub async fn send(
        &mut self,
        tx: &Tx,
        target: &Target,
        rows: Items<'_>,
        first: usize,
        no_row: NoRow,
    ) -> Result<(), DbErr> {
        if !self.goes_singly && rows.count > 1 {
            let may_go_back = no_row == NoRow::Dropped;
            if may_go_back {
                tx.savepoint().await.map_err(as_db_error)?;
            }
            let sent = in_transaction!(tx, write(target, rows));
            let is_short = sent.as_ref().is_ok_and(|&changed| changed < rows.count as u64);
            if may_go_back {
                // If the write failed, it may have ended the transaction. Report the write's error, not the
                // savepoint's.
                let ended = if is_short || sent.is_err() {
                    tx.rollback_to_savepoint().await
                } else {
                    tx.release().await
                };
                sent.as_ref().map_or(Ok(()), |_| ended.map_err(as_db_error))?;
            }
            sent?;
            match no_row {
                NoRow::Stale if is_short => return Err(DbErr::RecordNotUpdated),
                // Only a statement for each item can show which items the database leaves out.
                NoRow::Dropped if is_short => self.goes_singly = true,
                _ => return Ok(()),
            }
        }
        for row in 0..rows.count {
            self.send_one(tx, target, rows, (first, row), no_row).await?;
        }
        Ok(())
    }

    /// Writes one item with its own statement, and returns how many rows changed.
    pub async fn send_one(
        &mut self,
        tx: &Tx,
        target: &Target,
        rows: Items<'_>,
        (first, row): (usize, usize),
        no_row: NoRow,
    ) -> Result<u64, DbErr> {
        self.failed_at = Some(first + row);
        let value = |_, column| (rows.value)(row, column);
        let changed = in_transaction!(tx, write(target, Items { count: 1, value: &value }))?;
        match no_row {
            NoRow::Stale if changed == 0 => return Err(DbErr::RecordNotUpdated),
            NoRow::Dropped if changed == 0 => self.dropped.push(first + row),
            _ => {}
        }
        self.failed_at = None;
        Ok(changed)
    }
}
