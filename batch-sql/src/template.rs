//! A template from which a statement for any number of rows is built.

use crate::{dialect::Dialect, items::Items};
use sea_orm::{DbErr, Value, Values};
use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

/// Marks the place of a value in a row's SQL. It is later replaced with the database's placeholder.
pub const VALUE_MARK: &str = "\u{1}";

pub struct Template {
    head: String,
    /// The SQL for one row, with a [`VALUE_MARK`] for each value.
    row: String,
    /// The separator between rows. `None` if the statement takes only one row.
    separator: Option<&'static str>,
    tail: String,
    pub values_in_row: usize,
    /// The cached SQL for each number of rows, which is always a power of two.
    statements: [OnceLock<Arc<str>>; 16],
}

impl Template {
    pub fn new(head: String, row: String, separator: Option<&'static str>, tail: String) -> Self {
        Self {
            values_in_row: row.matches(VALUE_MARK).count(),
            head,
            row,
            separator,
            tail,
            statements: Default::default(),
        }
    }

    /// Splits the rows into batches, one for each statement. Batch sizes are powers of two, so that few different
    /// statements need to be prepared.
    pub fn batches(
        &self,
        rows: Range<usize>,
        most: usize,
        dialect: &Dialect,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let most = self
            .separator
            .map_or(1, |_| most.min(dialect.most_binds / self.values_in_row.max(1)).max(1));
        let mut start = rows.start;
        std::iter::from_fn(move || {
            let size = 1 << (rows.end - start).min(most).checked_ilog2()?;
            start += size;
            Some(start - size..start)
        })
    }

    /// The SQL for this many rows. `rows` must be the size of a batch from [`Template::batches`].
    pub fn sql(&self, rows: usize, dialect: &Dialect) -> Arc<str> {
        let compose = || {
            let all = vec![&*self.row; rows].join(self.separator.unwrap_or_default());
            format!("{}{}{}", self.head, dialect.numbered(all.split(VALUE_MARK)), self.tail).into()
        };
        self.statements[rows.ilog2() as usize].get_or_init(compose).clone()
    }

    /// The statement with `query` in place of its `VALUES` list. `None` if the statement has no such list.
    #[cfg(feature = "postgres")]
    pub fn selecting(&self, query: &str) -> Option<String> {
        Some(format!("{}{query}{}", self.head.strip_suffix("VALUES ")?, self.tail))
    }

    pub fn values(&self, rows: Items<'_>, batch: Range<usize>) -> Result<Values, DbErr> {
        let mut values: Vec<Value> = Vec::with_capacity(batch.len() * self.values_in_row);
        for row in batch {
            for column in 0..self.values_in_row {
                values.push((rows.value)(row, column)?);
            }
        }
        Ok(Values(values))
    }
}
