//! Cuts a query into ranges of one column, for partitions.

use super::{
    Connected, Plan, Query,
    changes::{self, Versions},
    keyset::{ALIAS, Bounds, KeyColumn, KeyPart, Keyset},
    rows::snapshot,
    zone,
};
use crate::dialect::Dialect;
use batch_core::{BoxError, Context, Partitioner, Position, store::DataQuery};
use sea_orm::{Statement, sea_query::IntoIden};
use serde::{Deserialize, Serialize};

/// The rows whose value in one column is above a lower bound, and at most an upper bound. [`Query::range`] reads these
/// rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRange {
    column: String,
    /// The column's kind, as the dialect's probe reports it.
    sql_type: Option<String>,
    above: Option<KeyPart>,
    /// The inclusive upper bound. `None` marks the range of the rows where the column is NULL.
    up_to: Option<KeyPart>,
    /// The query that was divided, and the versions of its tables. Only the first range has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<(DataQuery, Versions)>,
}

/// The partitioner that [`Query::ranges`] returns.
#[must_use]
pub struct Ranges {
    plan: Plan,
    column: String,
    grid: usize,
}

impl<Row> Query<Row> {
    /// Divides the query's rows into at most `grid` ranges of a column, with about the same number of rows in each.
    ///
    /// The last range ends at the column's current highest value. Rows where the column is NULL get one extra range.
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
    pub(super) fn column(&self) -> &str {
        &self.column
    }

    pub(super) fn narrow(&self, inner: &Statement, dialect: &Dialect) -> Statement {
        let (column, mut values) = (
            dialect.quoted(&self.column),
            inner.values.clone().map(|values| values.0).unwrap_or_default(),
        );
        let kind = self.sql_type.as_deref().unwrap_or_default();
        let mut compare = |operator: &str, value: &KeyPart| {
            let value = value.to_value();
            let bound =
                (dialect.keys.bound)(&(dialect.placeholder)(values.len() + 1), kind, &value);
            values.push(value);
            format!("{} {operator} {bound}", (dialect.keys.compared)(&column, kind))
        };
        let condition = match (&self.above, &self.up_to) {
            (_, None) => format!("{column} {}", dialect.is_null),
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
        let Connected { connection, dialect, .. } = self.plan.connect(context).await?;
        let (mut rows, column) = (self.plan.statement(dialect)?, dialect.quoted(&self.column));
        let query = self.plan.describe(&connection, &rows).await?;
        zone::select(&connection, &mut rows, &[&self.column]).await?;
        let session = snapshot(&connection).await?;
        let mut bounds = Bounds::default();
        bounds.columns = vec![KeyColumn { name: self.column.clone(), is_descending: false }];
        let mut keyset =
            Keyset { dialect, name: self.plan.name.clone(), inner: rows.clone(), bounds };
        keyset.probe(&session).await?;
        let sql_type = keyset.bounds.types.first().cloned();

        let (grid, is_null) =
            (context.grid(self.grid).min(1_000_000), format!("{column} {}", dialect.is_null));
        let order = (dialect.keys.compared)(&column, sql_type.as_deref().unwrap_or_default());
        let numbers = format!(
            "{column}, row_number() OVER (ORDER BY {order}) AS batch_nth, count(*) OVER () AS batch_all"
        );
        let numbered = from(&rows, &numbers, &format!("WHERE NOT ({is_null})"));
        // A range ends at each row where nth * grid / all reaches the next whole number.
        keyset.inner = from(
            &numbered,
            &format!("DISTINCT {column}"),
            &format!("WHERE batch_nth * {grid} % batch_all < {grid}"),
        );

        let range = |above, up_to| KeyRange {
            column: self.column.clone(),
            sql_type: sql_type.clone(),
            above,
            up_to,
            origin: None,
        };
        let mut ranges: Vec<KeyRange> = Vec::new();
        for row in session.select(keyset.all_keys(false)).await? {
            ranges.push(range(
                ranges.last().and_then(|last| last.up_to.clone()),
                keyset.key_of(&row)?.pop(),
            ));
        }
        let nulls = session.select(from(&rows, "1", &format!("WHERE {is_null} LIMIT 1"))).await?;
        ranges.extend(nulls.first().map(|_| range(None, None)));
        if let Some(first) = ranges.first_mut() {
            let mut tables = Versions::on(&query.database.of_server);
            tables.compare(&session).await?;
            first.origin = Some((query, tables));
        }
        session.close().await;
        Ok(ranges)
    }

    /// Refuses to resume if the query or its tables have changed. The unfinished ranges would then read different data
    /// than the completed ranges did.
    async fn verify(
        self,
        keys: &[(KeyRange, Option<Position>)],
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let Some((before, earlier)) = keys.first().and_then(|(first, _)| first.origin.as_ref())
        else {
            return Ok(());
        };
        let Connected { connection, dialect, .. } = self.plan.connect(context).await?;
        let mut rows = self.plan.statement(dialect)?;
        let now = self.plan.describe(&connection, &rows).await?;
        zone::select(&connection, &mut rows, &[&self.column]).await?;
        if let Some(change) = before.change_in(&now) {
            return Err(changes::changed(change));
        }
        let (session, mut tables) =
            (snapshot(&connection).await?, Versions::on(&now.database.of_server));
        tables.adopt(earlier.clone());
        for (range, _) in keys.iter().filter(|(_, end)| end.is_none()) {
            if !session
                .select(from(&range.narrow(&rows, dialect), "1", "LIMIT 1"))
                .await?
                .is_empty()
            {
                let verified = tables.compare(&session).await;
                session.close().await;
                return verified;
            }
        }
        Err(changes::changed(format!(
            "`{}` no longer has any row in the ranges that are still to be read",
            self.plan.name
        )))
    }
}
