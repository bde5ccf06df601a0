//! Keyset pagination: selects a query's rows in the order of a unique key, starting after any value of that key.

use super::models::KEY_PREFIX;
use crate::{dialect::Dialect, error::fatal, session::Session};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use rust_decimal::Decimal;
use sea_orm::{DbErr, QueryResult, Statement, Value};
use serde::{Deserialize, Serialize};

/// The alias of the user's query, which our statements wrap as a subquery.
pub const ALIAS: &str = "q";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub name: String,
    pub is_descending: bool,
}

/// One column of a key, as a checkpoint holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyPart {
    Integer(i64),
    Unsigned(u64),
    Real(f64),
    /// An infinite float, which JSON cannot represent as a number.
    Infinity {
        is_negative: bool,
    },
    Text(String),
    Decimal(Decimal),
    Moment(NaiveDateTime),
    Date(NaiveDate),
    Time(NaiveTime),
    Bytes(Vec<u8>),
}

pub type Key = Vec<KeyPart>;

impl PartialEq for KeyPart {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            // Version 1 checkpoints stored MySQL text with a binary collation as bytes.
            (Self::Text(text), Self::Bytes(bytes)) | (Self::Bytes(bytes), Self::Text(text)) => {
                text.as_bytes() == bytes
            }
            _ => self.to_value() == other.to_value(),
        }
    }
}

impl KeyPart {
    fn read(row: &QueryResult, name: &str) -> Result<Self, DbErr> {
        if let Some(oddity) = crate::backend::unpageable_key(row, name) {
            return Err(fatal(format!("rows cannot be paged by a key that is {oddity}")));
        }
        if let Ok(decimal) = row.try_get_by(name) {
            super::models::refuse_rounded(decimal, row, "", name)?;
        }
        (row.try_get_by(name).map(Self::Integer))
            .or_else(|_| row.try_get_by(name).map(Self::Unsigned))
            .or_else(|_| row.try_get_by(name).map(Self::of_real))
            .or_else(|_| crate::backend::text_in(row, name).map(Self::Text))
            .or_else(|_| row.try_get_by(name).map(Self::Decimal))
            .or_else(|_| row.try_get_by(name).map(Self::Bytes))
            .or_else(|_| row.try_get_by(name).map(Self::Date))
            .or_else(|_| row.try_get_by(name).map(|at: chrono::DateTime<chrono::Utc>| Self::Moment(at.naive_utc())))
            .or_else(|_| row.try_get_by(name).map(Self::Time))
            .map_err(|_| fatal("a column of the key has a type by which rows cannot be paged; choose another, or cast it to text"))
    }

    fn of_real(number: f64) -> Self {
        if number.is_infinite() {
            Self::Infinity { is_negative: number < 0.0 }
        } else {
            Self::Real(number)
        }
    }

    pub fn to_value(&self) -> Value {
        match self.clone() {
            Self::Integer(number) => number.into(),
            Self::Unsigned(number) => number.into(),
            Self::Real(number) => number.into(),
            Self::Infinity { is_negative } => {
                if is_negative { f64::NEG_INFINITY } else { f64::INFINITY }.into()
            }
            Self::Text(text) => text.into(),
            Self::Decimal(number) => number.into(),
            Self::Moment(at) => at.into(),
            Self::Date(day) => day.into(),
            Self::Time(time) => time.into(),
            Self::Bytes(bytes) => bytes.into(),
        }
    }

    fn as_number(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Unsigned(number) => Some(*number as f64),
            Self::Real(number) => Some(*number),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        }
    }
}

pub fn shown(key: &Key) -> String {
    let parts: Vec<_> = key.iter().map(|part| part.to_value().to_string()).collect();
    format!("({})", parts.join(", "))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bounds {
    pub columns: Vec<KeyColumn>,
    /// The kind of each key column, as the dialect's probe reports it.
    pub types: Vec<String>,
    /// `first` and `last` are the keys at the ends when the step first started. They are `None` if there were no rows.
    first: Option<Key>,
    pub last: Option<Key>,
    /// The key of the last row read.
    pub after: Option<Key>,
    /// The key of the row that followed `after` when `after` was read.
    #[serde(default)]
    pub next: Option<Key>,
}

impl Bounds {
    pub fn progress(&self) -> Option<f64> {
        let [first, after, last] =
            [&self.first, &self.after, &self.last].map(|key| key.as_ref()?.first()?.as_number());
        Some(((after? - first?).abs() + 1.0) / ((last? - first?).abs() + 1.0))
    }
}

#[derive(Clone)]
pub struct Keyset {
    pub dialect: &'static Dialect,
    pub name: String,
    /// The user's query.
    pub inner: Statement,
    pub bounds: Bounds,
}

/// Builds conditions on the key, and collects the bound values of the whole statement.
struct Binder<'k> {
    keyset: &'k Keyset,
    values: Vec<Value>,
}

impl Binder<'_> {
    fn bind(&mut self, key: &Key, index: usize) -> String {
        let (dialect, value) = (self.keyset.dialect, key[index].to_value());
        let sql = (dialect.keys.bound)(
            &(dialect.placeholder)(self.values.len() + 1),
            self.keyset.kind(index),
            &value,
        );
        self.values.push(value);
        sql
    }

    fn equals(&mut self, key: &Key, parts: usize) -> Vec<String> {
        (0..parts)
            .map(|index| format!("{} = {}", self.keyset.column(index), self.bind(key, index)))
            .collect()
    }

    /// The condition for the rows after `key` in the key's order. If `is_after` is false, the condition is for the rows
    /// up to and including `key`.
    fn key_condition(&mut self, key: &Key, is_after: bool) -> String {
        let (keyset, columns) = (self.keyset, &self.keyset.bounds.columns);
        let operator = |index: usize, or_equal: bool| {
            format!(
                "{}{}",
                if columns[index].is_descending == is_after { "<" } else { ">" },
                if or_equal { "=" } else { "" }
            )
        };
        let has_one_direction =
            columns.iter().all(|column| column.is_descending == columns[0].is_descending);
        if columns.len() == 1 || (has_one_direction && keyset.dialect.seeks_row_values) {
            let (names, values): (Vec<_>, Vec<_>) =
                (0..key.len()).map(|index| (keyset.column(index), self.bind(key, index))).unzip();
            return format!(
                "({}) {} ({})",
                names.join(", "),
                operator(0, !is_after),
                values.join(", ")
            );
        }
        // Add a condition on the first column alone, since an index can seek on that.
        let seek = format!("{} {} {}", keyset.column(0), operator(0, true), self.bind(key, 0));
        let ways = (0..key.len()).map(|index| {
            let mut parts = self.equals(key, index);
            let operator = operator(index, !is_after && index + 1 == key.len());
            parts.push(format!("{} {operator} {}", keyset.column(index), self.bind(key, index)));
            parts.join(" AND ")
        });
        format!("{seek} AND ({})", ways.collect::<Vec<_>>().join(" OR "))
    }
}

impl Keyset {
    fn kind(&self, index: usize) -> &str {
        self.bounds.types.get(index).map_or("", String::as_str)
    }

    fn plain_column(&self, index: usize) -> String {
        format!("{ALIAS}.{}", self.dialect.quoted(&self.bounds.columns[index].name))
    }

    /// The expression by which a key column is compared and sorted.
    fn column(&self, index: usize) -> String {
        (self.dialect.keys.compared)(&self.plain_column(index), self.kind(index))
    }

    fn each(&self, part: impl Fn(usize, String) -> String, separator: &str) -> String {
        (0..self.bounds.columns.len())
            .map(|index| part(index, self.column(index)))
            .collect::<Vec<_>>()
            .join(separator)
    }

    /// Wraps the user's query. The statement selects `first` and then the key's columns, and `rest` builds the clauses
    /// after FROM.
    fn select(&self, first: &str, rest: impl FnOnce(&mut Binder<'_>) -> String) -> Statement {
        let values = self.inner.values.clone().map(|values| values.0).unwrap_or_default();
        let mut binder = Binder { keyset: self, values };
        let keys = self.each(
            |index, _| {
                format!(
                    "{} AS {KEY_PREFIX}{index}",
                    (self.dialect.keys.selected)(&self.plain_column(index), self.kind(index))
                )
            },
            ", ",
        );
        let sql = format!(
            "SELECT {first}, {keys} FROM ({}\n) {ALIAS} {}",
            self.inner.sql,
            rest(&mut binder)
        );
        Statement::from_sql_and_values(self.dialect.kind, sql, binder.values)
    }

    fn order(&self, is_reversed: bool) -> String {
        let direction = |index: usize| {
            if self.bounds.columns[index].is_descending == is_reversed { "ASC" } else { "DESC" }
        };
        format!(
            "ORDER BY {}",
            self.each(|index, column| format!("{column} {}", direction(index)), ", ")
        )
    }

    pub fn key_of(&self, row: &QueryResult) -> Result<Key, DbErr> {
        (0..self.bounds.columns.len())
            .map(|index| KeyPart::read(row, &format!("{KEY_PREFIX}{index}")))
            .collect()
    }

    /// Selects only the keys of all rows, in order or in reverse order.
    pub fn all_keys(&self, is_reversed: bool) -> Statement {
        self.select("1", |_| self.order(is_reversed))
    }

    /// Learns the kinds of the key's columns from any one row. Returns false if the probe finds no row.
    pub async fn probe(&mut self, session: &Session) -> Result<bool, DbErr> {
        let Some((probe, kind_in)) = self.dialect.keys.probe else { return Ok(true) };
        let probes = self.each(|index, _| probe(&self.plain_column(index)), ", ");
        let sql = format!("SELECT {probes} FROM ({}\n) {ALIAS} LIMIT 1", self.inner.sql);
        let Some(row) = session.select(Statement { sql, ..self.inner.clone() }).await?.pop() else {
            return Ok(false);
        };
        self.bounds.types = (0..self.bounds.columns.len())
            .map(|index| kind_in(&row, index))
            .collect::<Result<_, _>>()?;
        Ok(true)
    }

    /// The first or the last key that the query has now.
    pub async fn first_or_last(
        &self,
        session: &Session,
        is_last: bool,
    ) -> Result<Option<Key>, DbErr> {
        let rows = session
            .select(self.select("1", |_| format!("{} LIMIT 1", self.order(is_last))))
            .await?;
        rows.first().map(|row| self.key_of(row)).transpose()
    }

    pub async fn find_bounds(&mut self, session: &Session) -> Result<(), DbErr> {
        if !self.probe(session).await? {
            return Ok(());
        }

        let is_null = self.each(|_, column| format!("{column} {}", self.dialect.is_null), " OR ");
        if !session
            .select(self.select("1", |_| format!("WHERE {is_null} LIMIT 1")))
            .await?
            .is_empty()
        {
            return Err(fatal(format!(
                "a row of `{}` has NULL in its key, so it cannot be paged",
                self.name
            )));
        }
        (self.bounds.first, self.bounds.last) =
            (self.first_or_last(session, false).await?, self.first_or_last(session, true).await?);
        Ok(())
    }

    /// All the rows in order, by a statement that binds no key.
    pub fn all(&self, columns: &str) -> Statement {
        self.select(columns, |_| self.order(false))
    }

    /// Selects the remaining rows, up to `limit` if there is one.
    pub fn rest(&self, columns: &str, limit: Option<usize>) -> Statement {
        let Bounds { after, last, .. } = &self.bounds;
        self.select(columns, |binder| {
            let limits = [(after, true), (last, false)]
                .into_iter()
                .filter_map(|(key, is_after)| Some(binder.key_condition(key.as_ref()?, is_after)));
            let limit = limit.map(|rows| format!("LIMIT {rows}")).unwrap_or_default();
            format!(
                "WHERE {} {} {limit}",
                limits.collect::<Vec<_>>().join(" AND "),
                self.order(false)
            )
        })
    }

    /// Fails if another row's key is equal to the last key read under the database's collation, as `A` may be to `a`.
    /// Resuming after the key would lose that row.
    pub async fn refuse_duplicate_key(&self, session: &Session) -> Result<(), DbErr> {
        let Some(after) = &self.bounds.after else { return Ok(()) };
        let equal = self.select("1", |binder| {
            format!("WHERE {} LIMIT 2", binder.equals(after, after.len()).join(" AND "))
        });
        for row in session.select(equal).await? {
            if self.key_of(&row)? != *after {
                return Err(self.is_not_unique(after));
            }
        }
        Ok(())
    }

    pub fn is_not_unique(&self, key: &Key) -> DbErr {
        fatal(format!(
            "two rows of `{}` have the key {}; it must be unique, so add a column to it",
            self.name,
            shown(key)
        ))
    }
}
