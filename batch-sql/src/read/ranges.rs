//! Cuts a query into ranges of one column, for partitions.

use super::{
    Plan, Query,
    keyset::{ALIAS, Bounds, KeyColumn, KeyPart, Keyset},
};
use crate::backend::Dialect;
use batch_core::{BoxError, Context, Partitioner};
use sea_orm::{ConnectionTrait, Statement, sea_query::IntoIden};
use serde::{Deserialize, Serialize};

/// The rows whose column lies above one value and up to another. [`Query::range`] reads them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRange {
    column: String,
    /// Where a value must be cast back from text.
    sql_type: Option<String>,
    above: Option<KeyPart>,
    /// `None` for the rows where it is NULL.
    up_to: Option<KeyPart>,
}

/// The partitioner that [`Query::ranges`] returns.
#[must_use]
pub struct Ranges {
    plan: Plan,
    column: String,
    grid: usize,
}

impl<Row> Query<Row> {
    /// Cuts its rows into at most `grid` ranges of a column, with about as many rows in each.
    ///
    /// They end at its highest value of the moment. Rows where it is NULL get one more.
    pub fn ranges(self, column: impl IntoIden, grid: usize) -> Ranges {
        Ranges { plan: self.plan, column: column.into_iden().to_string(), grid }
    }

    /// Reads only the rows of this range.
    pub fn range(mut self, range: &KeyRange) -> Self {
        self.plan.range = Some(range.clone());
        self
    }
}

fn from(inner: &Statement, first: &str, rest: &str) -> Statement {
    Statement {
        sql: format!("SELECT {first} FROM ({}\n) {ALIAS} {rest}", inner.sql),
        ..inner.clone()
    }
}

impl KeyRange {
    pub(super) fn narrow(&self, inner: &Statement, dialect: &Dialect) -> Statement {
        let (column, mut values) = (
            dialect.quoted(&self.column),
            inner.values.clone().map(|values| values.0).unwrap_or_default(),
        );
        let mut compare = |operator: &str, value: &KeyPart| {
            values.push(value.to_value());
            let placeholder = (dialect.placeholder)(values.len());
            let value = self.sql_type.as_ref().map_or(placeholder.clone(), |sql_type| {
                format!("CAST({placeholder} AS {sql_type})")
            });
            format!("{column} {operator} {value}")
        };
        let condition = match (&self.above, &self.up_to) {
            (_, None) => format!("{column} IS NULL"),
            (None, Some(up_to)) => compare("<=", up_to),
            (Some(above), Some(up_to)) => {
                format!("{} AND {}", compare(">", above), compare("<=", up_to))
            }
        };
        Statement::from_sql_and_values(
            dialect.kind,
            from(inner, "*", &format!("WHERE {condition}")).sql,
            values,
        )
    }
}

impl Partitioner for Ranges {
    type Key = KeyRange;

    async fn keys(self, context: &Context<'_>) -> Result<Vec<KeyRange>, BoxError> {
        let (lookup, dialect) = self.plan.connect(context).await?;
        let (rows, column) = (self.plan.statement(dialect)?, dialect.quoted(&self.column));
        let grid = context.grid(self.grid).min(1_000_000);
        let numbers = format!(
            "{column}, row_number() OVER (ORDER BY {column}) AS batch_nth, count(*) OVER () AS batch_all"
        );
        let numbered = from(&rows, &numbers, &format!("WHERE {column} IS NOT NULL"));
        // The rows at which nth * grid / all reaches a whole number.
        let ends = from(
            &numbered,
            &format!("DISTINCT {column}"),
            &format!("WHERE batch_nth * {grid} % batch_all < {grid}"),
        );

        let mut bounds = Bounds::default();
        bounds.columns = vec![KeyColumn { name: self.column.clone(), is_descending: false }];
        let keyset = Keyset { dialect, name: self.plan.name.clone(), inner: ends, bounds };
        let mut ranges: Vec<KeyRange> = Vec::new();
        for row in lookup.query_all_raw(keyset.all_keys()).await? {
            let sql_type = dialect.type_of.map(|_| row.try_get_by_index(0)).transpose()?;
            let above = ranges.last().and_then(|last| last.up_to.clone());
            ranges.push(KeyRange {
                column: self.column.clone(),
                sql_type,
                above,
                up_to: keyset.key_of(&row)?.pop(),
            });
        }
        let nulls = lookup
            .query_one_raw(from(&rows, "1", &format!("WHERE {column} IS NULL LIMIT 1")))
            .await?;
        ranges.extend(nulls.map(|_| KeyRange {
            column: self.column,
            sql_type: None,
            above: None,
            up_to: None,
        }));
        Ok(ranges)
    }
}
