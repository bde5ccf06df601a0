//! Checks a query's columns against the fields of its item, where sea-orm alone would lose a value without an error.
//!
//! sea-orm does not list the fields of a plain struct. So the struct is offered rows in which one column has a value of
//! an unlikely type. If the struct reads that column, the error names the field's type.

use super::models::KEY_PREFIX;
use crate::{
    Lookup,
    backend::misread::{Check, Wanted, check_for},
    dialect::Dialect,
    error::{driver_error, fatal},
    shape::Shape,
};
use sea_orm::{ConnectionTrait, DbErr, QueryResult, Statement, sea_query::ArrayType};

/// Decodes a row, and drops the item.
type Try = fn(&QueryResult) -> Result<(), DbErr>;

/// What a query's rows become.
#[derive(Clone, Copy)]
pub enum ItemKind {
    Models,
    /// A struct with `#[derive(FromQueryResult)]`.
    Struct(Try),
    /// A JSON object with every column.
    Json,
    /// Whatever a function of the user's makes.
    Unknown,
}

pub struct Fields {
    kind: ItemKind,
    /// The models' columns.
    of_models: Vec<(String, Wanted)>,
    /// The columns that the query is known to lack.
    absent: Vec<String>,
    key: Vec<String>,
    /// The dates and times that the query computes in the server's zone, if the driver would take them for UTC.
    computed: Vec<String>,
    lookup: Lookup,
    /// Each column that needs a check of its values. `None` until the first row has been seen.
    checks: Option<Vec<(usize, Check)>>,
    /// The query's columns, until an item has been searched for fields that have no column.
    names: Option<Vec<String>>,
}

fn lacks(field: &str, names: &[String]) -> DbErr {
    fatal(format!(
        "the query has no column `{field}`, only {}; select it, or call `.absent(\"{field}\")` on the reader if the field is to be `None`",
        names.join(", ")
    ))
}

impl Fields {
    pub fn new(
        kind: ItemKind,
        models: &[(Shape, &str)],
        absent: Vec<String>,
        key: Vec<String>,
        computed: Vec<String>,
        lookup: Lookup,
    ) -> Self {
        let columns = models
            .iter()
            .flat_map(|(shape, prefix)| shape.columns.iter().map(move |column| (column, prefix)));
        let of_models = columns.map(|(column, prefix)| {
            let wanted = match column.value_type {
                ArrayType::Bool => Wanted::Bool,
                ArrayType::Float => Wanted::Single,
                ArrayType::Decimal => Wanted::Decimal,
                ArrayType::ChronoTime | ArrayType::ChronoDateTime => Wanted::Local,
                ArrayType::ChronoDateTimeUtc
                | ArrayType::ChronoDateTimeLocal
                | ArrayType::ChronoDateTimeWithTimeZone => Wanted::Instant,
                _ => Wanted::Other,
            };
            (format!("{prefix}{}", column.name), wanted)
        });
        Self {
            kind,
            of_models: of_models.collect(),
            absent,
            key,
            computed,
            lookup,
            checks: None,
            names: None,
        }
    }

    pub fn has_seen_a_row(&self) -> bool {
        self.checks.is_some()
    }

    /// Fails if a column that the item reads is missing or doubled, and chooses the checks for each row.
    pub async fn see_first_row(
        &mut self,
        row: &QueryResult,
        dialect: &Dialect,
    ) -> Result<(), DbErr> {
        let mut names = row.column_names();
        // Our own columns come after the query's.
        names.truncate(
            names
                .iter()
                .take_while(|name| {
                    !name.starts_with(KEY_PREFIX) && !name.starts_with(super::models::TEXT_PREFIX)
                })
                .count(),
        );
        if let Some((field, _)) = self
            .of_models
            .iter()
            .find(|(field, _)| !names.contains(field) && !self.absent.contains(field))
        {
            return Err(lacks(field, &names));
        }
        // In a subquery, SQLite renames the second `id` to `id:1`.
        let is_doubled = |name: &String| {
            names
                .iter()
                .filter(|other| *other == name || other.strip_suffix(":1") == Some(name))
                .count()
                > 1
        };
        let wanted = match self.kind {
            ItemKind::Struct(decode) if dialect.decodes_loosely || names.iter().any(is_doubled) => {
                self.probe(&names, decode, dialect).await?
            }
            ItemKind::Models => {
                let of_model = |name| {
                    self.of_models
                        .iter()
                        .find(|(field, _)| field == name)
                        .map(|(_, wanted)| *wanted)
                };
                names.iter().map(of_model).collect()
            }
            // A key may be selected only for the order, so its values need not fit any type.
            ItemKind::Unknown => names
                .iter()
                .map(|name| (!self.key.contains(name)).then_some(Wanted::Other))
                .collect(),
            _ => vec![Some(Wanted::Other); names.len()],
        };
        let mut checks = Vec::new();
        for (index, (name, wanted)) in names.iter().zip(wanted).enumerate() {
            let Some(wanted) = wanted else { continue };
            if is_doubled(name) && !matches!(self.kind, ItemKind::Unknown) {
                return Err(fatal(format!(
                    "the query has two columns named `{name}`; give one another name with AS, or leave it out"
                )));
            }
            if wanted == Wanted::Instant && self.computed.contains(name) {
                return Err(fatal(format!(
                    "the query computes `{name}` in the server's time zone, and it would be read as UTC; \
                     read it as a `NaiveDateTime`, or add `timezone=%2B00:00` to the database's URL"
                )));
            }
            // A model's decimals are read from columns of their own.
            let is_exact = matches!(self.kind, ItemKind::Models)
                && wanted == Wanted::Decimal
                && dialect.decimals_are_text;
            checks.extend(
                check_for(row, index, wanted).filter(|_| !is_exact).map(|check| (index, check)),
            );
        }
        (self.checks, self.names) =
            (Some(checks), matches!(self.kind, ItemKind::Struct(_)).then_some(names));
        Ok(())
    }

    /// Fails if a value of the row would be changed by reading it.
    #[inline]
    pub fn check_values(&self, row: &QueryResult) -> Result<(), DbErr> {
        let loss = self
            .checks
            .iter()
            .flatten()
            .find_map(|&(index, check)| Some((index, check(row, index)?)));
        loss.map_or(Ok(()), |(index, loss)| {
            Err(DbErr::Type(format!("column `{}`: {loss}", row.column_names()[index])))
        })
    }

    pub fn has_seen_an_item(&self) -> bool {
        self.names.is_none()
    }

    /// Fails if the struct has an optional field that the query has no column for. sea-orm reads such a field as `None`.
    /// `item` is the `Debug` text of any item, which names those fields.
    pub async fn see_first_item(&mut self, item: &str, dialect: &Dialect) -> Result<(), DbErr> {
        let (Some(names), ItemKind::Struct(decode)) = (self.names.take(), self.kind) else {
            return Ok(());
        };
        let empty = item
            .lines()
            .filter_map(|line| line.trim_start().strip_suffix(": None,"))
            .map(str::to_owned);
        let mut all = names.clone();
        all.extend(empty.filter(|field| !names.contains(field) && !self.absent.contains(field)));
        if all.len() == names.len() {
            return Ok(());
        }
        // A field may also be skipped, or read under another name.
        let wanted = self.probe(&all, decode, dialect).await?;
        let missing = all.iter().zip(wanted).skip(names.len()).find(|(_, wanted)| wanted.is_some());
        missing.map_or(Ok(()), |(field, _)| Err(lacks(field, &names)))
    }

    /// For each name, the type that the struct reads from a column of that name. `None` if it reads no such column.
    async fn probe(
        &self,
        names: &[String],
        decode: Try,
        dialect: &Dialect,
    ) -> Result<Vec<Option<Wanted>>, DbErr> {
        let first_with =
            |name: &String| names.iter().position(|other| other == name).unwrap_or_default();
        let mut wanted = vec![None; names.len()];
        for value in dialect.probes {
            let column = |name| {
                format!(
                    "CASE WHEN n = {} THEN {value} END AS {}",
                    first_with(name),
                    dialect.quoted(name)
                )
            };
            let sql = format!(
                "WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {}) \
                 SELECT {} FROM numbers ORDER BY numbers.n",
                names.len(),
                names.iter().map(column).collect::<Vec<_>>().join(", ")
            );
            let rows = self.lookup.query_all_raw(Statement::from_string(dialect.kind, sql)).await?;
            for ((row, name), wanted) in rows.iter().zip(names).zip(&mut wanted) {
                // A decoder that is written by hand may unwrap a NULL.
                let decoded =
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| decode(row)));
                let found =
                    decoded.ok().and_then(Result::err).and_then(|error| wanted_by(&error, name));
                if wanted.is_none_or(|known| known == Wanted::Other) {
                    *wanted = found.or(*wanted);
                }
            }
        }
        Ok(wanted)
    }
}

/// The field's type, if the error says that the column `name` does not fit a field.
fn wanted_by(error: &DbErr, name: &str) -> Option<Wanted> {
    if let DbErr::TryIntoErr { into: "Decimal", .. } = error {
        return Some(Wanted::Decimal);
    }
    let sqlx::Error::ColumnDecode { index, source } = driver_error(error)? else { return None };
    let message = source.to_string();
    let rust_type = message.split('`').nth(1).unwrap_or_default().trim_end_matches('>');
    let wanted = match rust_type.rsplit(['<', ':']).next()? {
        "bool" => Wanted::Bool,
        "f32" => Wanted::Single,
        "NaiveTime" | "NaiveDateTime" => Wanted::Local,
        "Utc" | "Local" | "FixedOffset" => Wanted::Instant,
        _ => Wanted::Other,
    };
    (*index == format!("{name:?}")).then_some(wanted)
}
