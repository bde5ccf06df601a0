use sea_orm::{DbBackend, DbErr, QueryResult, Value};

/// From the table, its columns, a row of values, how `t` matches `v`, and the columns to change.
type Update = fn(&str, &str, &str, &str, &[String]) -> Pieces;

/// A statement for many rows: its start, one row, what stands between two rows, and its end.
type Pieces = (String, String, &'static str, String);

/// How a key column's value gets into a checkpoint and back. Each function takes SQL, and the column's kind.
pub struct KeySql {
    /// What to select of a column in order to learn its kind, and how to read that. `None` if all are of the kind `""`.
    pub probe: Option<Probe>,
    /// Selects it as a value that survives JSON.
    pub selected: fn(&str, &str) -> String,
    /// The expression that compares in the order in which it sorts.
    pub compared: fn(&str, &str) -> String,
    /// Turns the placeholder for such a value back into what that expression compares with.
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

/// The SQL that differs.
pub struct Dialect {
    pub kind: DbBackend,
    pub quote: char,
    /// Whether `\` escapes inside quotes, and `#` starts a comment.
    pub has_backslash_escapes: bool,
    /// Whether a name that is not quoted is stored in lower case.
    pub folds_names: bool,
    /// The database's own clock.
    pub now: &'static str,
    /// What each placeholder of a migration stands for. `{id}` is a generated key that is never reused.
    pub types: &'static [(&'static str, &'static str)],
    /// Whether decimals are stored as text, which sea-orm cannot read.
    pub decimals_are_text: bool,
    /// Whether one row may have another type in a column than the next.
    pub types_are_per_value: bool,
    pub most_binds: usize,
    /// The placeholder for the parameter with this number, from 1.
    pub placeholder: fn(usize) -> String,
    pub keys: KeySql,
    /// Selects what tells this database from others, and stays the same after a failover.
    pub identity: &'static str,
    /// Selects each table that the transaction has read, with a number that changes when the table is emptied at once.
    pub table_versions: Option<&'static str>,
    /// Whether a snapshot that stays open makes the log grow with all that is written meanwhile.
    pub has_costly_snapshots: bool,
    /// Selects the names of users' functions that may read a table.
    pub user_functions: Option<&'static str>,
    /// Whether an index serves `(a, b) > (1, 2)`.
    pub seeks_row_values: bool,
    /// Whether for `a = ? ORDER BY id` it may walk the index of `id` through all other rows. A range keeps it from that.
    pub prefers_ordered_index: bool,
    /// Goes before a list of rows after `IN (`.
    pub rows_in_list: &'static str,
    /// Follows an expression to ask whether it is NULL.
    pub is_null: &'static str,
    pub has_returning: bool,
    /// Without that, the last generated key.
    pub last_id: &'static str,
    /// Follows `INSERT INTO t` for a row of nothing but defaults.
    pub default_row: &'static str,
    /// Stands between an insert and its assignments, for a row that has these key columns already.
    pub on_conflict: fn(&str) -> String,
    /// In those, the value that was to be inserted.
    pub incoming: fn(&str) -> String,
    /// Goes before those for each key column, where a collision on another unique column would update its row too.
    pub same_key_only: fn(&str) -> String,
    pub update: Update,
    /// Selects how many more connections this user can have. `None` if it is no server.
    pub spare_connections: Option<&'static str>,
    /// Selects the rows changed so far, where a statement that changes none repeats the count of the last that did.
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
            (format!("WITH batch_values ({columns}) AS (VALUES "), format!("({row})"), ",", tail)
        },
    };

    pub fn quoted(&self, name: &str) -> String {
        let quote = self.quote.to_string();
        format!("{quote}{}{quote}", name.replace(&quote, &quote.repeat(2)))
    }

    /// What makes an insert replace these columns of a row that has its key.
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
