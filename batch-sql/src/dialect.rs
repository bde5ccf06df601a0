//! The SQL syntax and capabilities that differ between databases.

use sea_orm::{DbBackend, DbErr, QueryResult, Value};
use std::ops::RangeInclusive;

/// Builds an UPDATE of many rows. The arguments are the table, the columns (each with whether it is text outside the
/// key), one row of values, the condition that joins the table `t` to the values `v`, and the columns to change.
type Update = fn(&str, &[(String, bool)], &str, &str, &[String]) -> Pieces;

/// The parts of a statement for many rows: the start, one row, the separator between rows, and the end.
type Pieces = (String, String, &'static str, String);

/// The SQL that carries a key column's value into a checkpoint and back. `selected`, `compared` and `bound` each take
/// an SQL fragment and the column's kind.
pub struct KeySql {
    /// How to learn a column's kind: an expression to select, and a function that reads the result. `None` if every
    /// column has the kind `""`.
    pub probe: Option<Probe>,
    /// Selects the column in a form that can be stored as JSON without loss.
    pub selected: fn(&str, &str) -> String,
    /// An expression for the column whose comparisons agree with its sort order.
    pub compared: fn(&str, &str) -> String,
    /// Converts the placeholder of a stored value to the type that the `compared` expression needs.
    pub bound: fn(&str, &str, &Value) -> String,
}

type Probe = (fn(&str) -> String, fn(&QueryResult, usize) -> Result<String, DbErr>);

impl KeySql {
    pub const PLAIN: Self = Self {
        probe: None,
        selected: |column, _| column.to_owned(),
        compared: |column, _| column.to_owned(),
        bound: |placeholder, _, _| placeholder.to_owned(),
    };
}

/// A comment that makes MySQL's driver run the statement in UTC.
pub const RUNS_IN_UTC: &str = "/* batch: in UTC */";

/// One database's SQL syntax and capabilities.
pub struct Dialect {
    pub kind: DbBackend,
    pub quote: char,
    /// Whether `\` escapes inside quotes, and `#` starts a comment.
    pub has_backslash_escapes: bool,
    /// Whether a name that is not quoted is stored in lower case.
    pub folds_names: bool,
    /// An expression for the current time on the database's own clock.
    pub now: &'static str,
    /// What each placeholder of a migration stands for. `{id}` is a generated key that is never reused.
    pub types: &'static [(&'static str, &'static str)],
    /// Whether decimals are stored as text, which sea-orm cannot read.
    pub decimals_are_text: bool,
    /// Whether the values in one column may have different types in different rows.
    pub types_are_per_value: bool,
    pub has_booleans: bool,
    pub text_takes_nul: bool,
    /// Whether a float column holds NaN and the infinities.
    pub floats_take_nan: bool,
    /// The years that a date may have.
    pub years: RangeInclusive<i32>,
    /// Whether the driver converts a value to a field's type even if that changes the value.
    pub decodes_loosely: bool,
    /// Expressions of types such that no field can be read from all of them.
    pub probes: &'static [&'static str],
    pub most_binds: usize,
    /// The placeholder for the parameter with this number, from 1.
    pub placeholder: fn(usize) -> String,
    pub keys: KeySql,
    /// Selects a value that identifies this database, and that stays the same after a failover.
    pub identity: &'static str,
    /// Selects each table that the transaction has read, with a number that changes when the table is truncated or
    /// rewritten.
    pub table_versions: Option<&'static str>,
    /// Whether an open snapshot makes the write-ahead log grow with everything that is written meanwhile.
    pub has_costly_snapshots: bool,
    /// Selects the names of users' functions that may read a table.
    pub user_functions: Option<&'static str>,
    /// Whether the database can use an index for a comparison such as `(a, b) > (1, 2)`.
    pub seeks_row_values: bool,
    /// Whether the planner may answer `a = ? ORDER BY id` by scanning the whole index on `id`. Writing the condition as
    /// a range prevents that.
    pub prefers_ordered_index: bool,
    /// The text between `IN (` and a list of rows.
    pub rows_in_list: &'static str,
    /// The text after an expression that tests whether the expression is NULL.
    pub is_null: &'static str,
    pub has_returning: bool,
    /// An expression for the last generated key, for a database without `RETURNING`.
    pub last_id: &'static str,
    /// The text after `INSERT INTO t` that inserts a row with only default values.
    pub default_row: &'static str,
    /// Given the key columns, returns the clause between an upsert's INSERT and its assignments.
    pub on_conflict: fn(&str) -> String,
    /// Given a column, returns how an upsert's assignments refer to the value that was to be inserted.
    pub incoming: fn(&str) -> String,
    /// Given a key column, returns a guard that goes before an upsert's assignments. The guard fails the statement if
    /// the collision is on another unique index, where MySQL would otherwise update the wrong row.
    pub same_key_only: fn(&str) -> String,
    pub update: Update,
    /// Selects how many more connections this user can open. `None` if the database is not a server.
    pub spare_connections: Option<&'static str>,
    /// Selects the total number of rows changed on this connection. SQLite needs this, because a statement such as DDL
    /// reports the count of the last statement that changed rows.
    pub total_changes: Option<&'static str>,
}

impl Dialect {
    /// What SQLite and PostgreSQL have in common.
    pub const STANDARD: Self = Self {
        kind: DbBackend::Sqlite,
        quote: '"',
        has_backslash_escapes: false,
        folds_names: true,
        now: "",
        types: &[],
        decimals_are_text: false,
        types_are_per_value: false,
        has_booleans: false,
        text_takes_nul: true,
        floats_take_nan: false,
        years: 0..=9999,
        decodes_loosely: true,
        probes: &["x'00'", "1e300"],
        most_binds: 0,
        placeholder: |_| "?".to_owned(),
        keys: KeySql::PLAIN,
        identity: "",
        table_versions: None,
        has_costly_snapshots: false,
        user_functions: None,
        seeks_row_values: true,
        prefers_ordered_index: false,
        rows_in_list: "VALUES ",
        is_null: "IS NULL",
        has_returning: true,
        last_id: "",
        spare_connections: None,
        total_changes: None,
        default_row: "DEFAULT VALUES",
        on_conflict: |keys| format!("ON CONFLICT ({keys}) DO UPDATE SET"),
        incoming: |column| format!("excluded.{column}"),
        same_key_only: |_| String::new(),
        update: |table, columns, row, matching, changed| {
            let changes: Vec<_> =
                changed.iter().map(|column| format!("{column} = v.{column}")).collect();
            let tail = format!(
                ") UPDATE {table} AS t SET {} FROM batch_values AS v WHERE {matching}",
                changes.join(", ")
            );
            let names: Vec<_> = columns.iter().map(|(name, _)| &**name).collect();
            (
                format!("WITH batch_values ({}) AS (VALUES ", names.join(", ")),
                format!("({row})"),
                ",",
                tail,
            )
        },
    };

    pub fn quoted(&self, name: &str) -> String {
        let quote = self.quote.to_string();
        format!("{quote}{}{quote}", name.replace(&quote, &quote.repeat(2)))
    }

    /// The clause that turns an INSERT into an upsert, which replaces `columns` in the row that has the same `keys`.
    pub fn replacing(&self, keys: &[impl AsRef<str>], columns: &[impl AsRef<str>]) -> String {
        let replace = |column: &str| format!("{column} = {}", (self.incoming)(column));
        let changes: Vec<_> = columns.iter().map(|column| replace(column.as_ref())).collect();
        let guards: String = keys.iter().map(|key| (self.same_key_only)(key.as_ref())).collect();
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        format!("{}{guards} {}", (self.on_conflict)(&keys.join(", ")), changes.join(", "))
    }

    /// Joins the pieces with placeholders.
    pub fn numbered<'p>(&self, pieces: impl Iterator<Item = &'p str>) -> String {
        let placeholder =
            |number| if number == 0 { String::new() } else { (self.placeholder)(number) };
        pieces.enumerate().map(|(number, piece)| placeholder(number) + piece).collect()
    }
}
