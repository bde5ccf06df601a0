//! Sends rows many at a time, except where only one statement an item gives the right result.

use crate::{Tx, error::as_db_error, items::Items, shape::Target, tx::inside};
use batch_core::store::Transaction;
use sea_orm::DbErr;

/// What a statement that changes no row means.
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
    /// The items of the last write that were left out.
    pub dropped: Vec<usize>,
    /// The item whose own statement has failed.
    pub failed_at: Option<usize>,
}

impl Sender {
    pub fn start_write(&mut self) {
        self.dropped.clear();
        self.failed_at = None;
    }

    /// Sends the rows of the items from `first` on.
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
            let sent = inside!(tx, write(target, rows));
            let is_short = sent.as_ref().is_ok_and(|&changed| changed < rows.count as u64);
            if may_go_back {
                // After an error that has ended the transaction, that error is the one to tell.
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
                // Only a statement for each tells which rows are left out.
                NoRow::Dropped if is_short => self.goes_singly = true,
                _ => return Ok(()),
            }
        }
        for row in 0..rows.count {
            self.send_one(tx, target, rows, (first, row), no_row).await?;
        }
        Ok(())
    }

    /// Returns how many rows the item's statement has changed.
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
        let changed = inside!(tx, write(target, Items { count: 1, value: &value }))?;
        match no_row {
            NoRow::Stale if changed == 0 => return Err(DbErr::RecordNotUpdated),
            NoRow::Dropped if changed == 0 => self.dropped.push(first + row),
            _ => {}
        }
        self.failed_at = None;
        Ok(changed)
    }
}
