//! Reads a table, a sea-orm query or raw SQL.

mod changes;
mod cursor;
mod fields;
mod keyset;
pub(crate) mod models;
mod ranges;
mod rows;
mod sources;
mod zone;

pub use ranges::{KeyRange, Ranges};
pub use sources::{Selects, query, sql, table};

use crate::{
    Lookup, SqlDatabase,
    classes::{Sql, fits_no_row},
    dialect::Dialect,
    error::fatal,
    schema,
    session::Reconnecting,
    shape::Shape,
    text::Named,
};
use batch_core::{
    __private::hide_passwords,
    BoxError, Context, DynError, Fault, Position, Reader, Record, Resumes,
    fault::{self, *},
    store::{DataQuery, Digest},
};
use changes::Versions;
use fields::{Fields, ItemKind};
use keyset::{ALIAS, Bounds, KeyColumn, Keyset};
use rows::Rows;
use sea_orm::{
    DbErr, FromQueryResult, QueryResult, Statement, Value,
    sea_query::{IntoCondition, IntoIden, SelectStatement},
};
use std::{any::TypeId, fmt::Debug};

/// How many characters of a query's text are stored in the checkpoint.
const TEXT_KEPT: usize = 300;

/// Converts a row to an item. The second argument says whether the database stores decimals as text.
type Decode<Row> = Box<dyn Fn(&QueryResult, bool) -> Result<Row, DbErr> + Send>;

/// The reader that [`table`], [`query`] and [`sql`] return.
///
/// With a key, the reader returns the rows in key order, as they were when it began. A restart resumes after the last
/// committed key, and stops at the last key that existed at the first start. Without a key, the reader cannot resume
/// unless it is `.replayable()`.
#[must_use]
pub struct Query<Row> {
    plan: Plan,
    decode: Decode<Row>,
    opened: Option<(Rows, Fields)>,
    /// The query's description. It is set even if opening then fails, since a changed query may explain that failure.
    described: Option<DataQuery>,
}

enum Source {
    Select(Box<SelectStatement>),
    Sql(String, Vec<(String, Value)>),
}

/// An entity's shape, and the prefix of its column names in the result.
type Decoded = (fn(&Dialect) -> Shape, &'static str);

struct Connected {
    connection: Reconnecting,
    dialect: &'static Dialect,
    /// Whether the key is a table's primary key, and the table enforces it.
    is_key_stable: bool,
    lookup: Lookup,
}

struct Plan {
    name: String,
    source: Source,
    entities: Vec<Decoded>,
    item_kind: ItemKind,
    /// The optional fields for which the query has no column.
    absent: Vec<String>,
    /// Whether the query reads the first entity's table directly, so that the table can be checked beforehand.
    is_table: bool,
    key: Vec<KeyColumn>,
    range: Option<KeyRange>,
    size: u32,
    is_cursor: bool,
    is_replayable: bool,
    database: Option<String>,
    mistake: Option<&'static str>,
}

impl<Row> Query<Row> {
    fn new(name: &str, source: Source, entities: Vec<Decoded>, decode: Decode<Row>) -> Self {
        let (name, key, is_table, is_replayable) = (name.to_owned(), Vec::new(), false, false);
        let plan = Plan {
            name,
            source,
            entities,
            item_kind: ItemKind::Models,
            absent: Vec::new(),
            is_table,
            key,
            range: None,
            size: 1000,
            is_cursor: false,
            is_replayable,
            database: None,
            mistake: None,
        };
        Self::of(plan, decode)
    }

    fn of(plan: Plan, decode: Decode<Row>) -> Self {
        Self { plan, decode, opened: None, described: None }
    }

    /// Reads only the rows that match the condition. Raw SQL cannot be filtered in this way.
    pub fn filter(mut self, condition: impl IntoCondition) -> Self {
        match &mut self.plan.source {
            Source::Select(select) => _ = select.cond_where(condition),
            Source::Sql(..) => {
                self.plan.mistake =
                    Some("raw SQL takes no `.filter(..)`; write the condition into it")
            }
        }
        self
    }

    /// Gives raw SQL's parameter `:name` its value.
    pub fn bind(mut self, name: &str, value: impl Into<Value>) -> Self {
        match &mut self.plan.source {
            Source::Sql(_, values) => {
                values.push((name.trim_start_matches(':').to_owned(), value.into()))
            }
            Source::Select(_) => self.plan.mistake = Some("only raw SQL takes `.bind(..)`"),
        }
        self
    }

    /// Adds a column of the result to the key, in ascending order. The key's columns must be unique together, and never
    /// NULL.
    ///
    /// For a [`table`], the primary key is appended to the columns that you add.
    pub fn key(self, column: impl IntoIden) -> Self {
        self.keyed(column, false)
    }

    /// Adds a column of the result to the key, in descending order.
    pub fn key_descending(self, column: impl IntoIden) -> Self {
        self.keyed(column, true)
    }

    fn keyed(mut self, column: impl IntoIden, is_descending: bool) -> Self {
        self.plan.key.push(KeyColumn { name: column.into_iden().to_string(), is_descending });
        self
    }

    /// On SQLite, reads a whole table with one statement, like any other query, instead of a page at a time.
    ///
    /// The write-ahead log then grows with everything that is written until the step ends.
    pub fn cursor(mut self) -> Self {
        self.plan.is_cursor = true;
        self
    }

    /// Promises that a query without a key gives the same rows in the same order every time.
    ///
    /// A restart then runs the query again, and passes over the rows that are already committed.
    pub fn replayable(mut self) -> Self {
        self.plan.is_replayable = true;
        self
    }

    /// Sets how many rows are fetched at once. The default is 1000.
    pub fn page_size(mut self, rows: u32) -> Self {
        self.plan.size = rows.max(1);
        self
    }

    /// Reads the database of this name, in place of the step's.
    pub fn database(mut self, name: impl Into<String>) -> Self {
        self.plan.database = Some(name.into());
        self
    }

    /// Declares that the query has no column for this optional field, which is then `None`. Without this, such a query fails.
    pub fn absent(mut self, column: impl IntoIden) -> Self {
        self.plan.absent.push(column.into_iden().to_string());
        self
    }

    /// Reads each row into a struct with `#[derive(FromQueryResult)]`, by its columns' names.
    pub fn rows_as<Other: FromQueryResult + 'static>(self) -> Query<Other> {
        let mut rows = self.map_rows(models::any_rows());
        let is_json = TypeId::of::<Other>() == TypeId::of::<sea_orm::JsonValue>();
        rows.plan.item_kind = if is_json {
            ItemKind::Json
        } else {
            ItemKind::Struct(|row| Other::from_query_result(row, "").map(drop))
        };
        rows
    }

    /// Makes the items with a function, such as `|row| row.try_get_many_by_index::<(i64, String)>()`.
    pub fn map_rows<Other>(
        self,
        decode: impl Fn(&QueryResult) -> Result<Other, DbErr> + Send + 'static,
    ) -> Query<Other> {
        let plan = Plan {
            key: self.plan.whole_key(),
            entities: Vec::new(),
            item_kind: ItemKind::Unknown,
            is_table: false,
            ..self.plan
        };
        Query::of(plan, Box::new(move |row, _| decode(row)))
    }
}

impl Plan {
    fn whole_key(&self) -> Vec<KeyColumn> {
        let mut key = self.key.clone();
        for (shape, _) in self.entities.iter().take(self.is_table.into()) {
            let primary = shape(&crate::backend::sqlite::DIALECT).primary_key;
            let missing: Vec<_> = primary
                .into_iter()
                .filter(|name| key.iter().all(|own| own.name != *name))
                .collect();
            key.extend(
                missing
                    .into_iter()
                    .map(|name| KeyColumn { name: name.to_owned(), is_descending: false }),
            );
        }
        key
    }

    fn statement(&self, dialect: &Dialect) -> Result<Statement, DbErr> {
        let (sql, given) = match &self.source {
            Source::Select(select) => return Ok(dialect.kind.build(&**select)),
            Source::Sql(sql, given) => (sql, given),
        };
        let Named { pieces, names } = Named::parse(sql, dialect);
        if let Some((spare, _)) = given.iter().find(|(name, _)| !names.contains(name)) {
            return Err(fatal(format!("`{spare}` is bound, and the query has no `:{spare}`")));
        }
        let value = |name: &String| {
            let unbound = || {
                fatal(format!(
                    "the query has the parameter `:{name}`; give it a value with `.bind(..)`"
                ))
            };
            given
                .iter()
                .rfind(|(own, _)| own == name)
                .map(|(_, value)| value.clone())
                .ok_or_else(unbound)
        };
        let values: Vec<_> = names.iter().map(value).collect::<Result<_, _>>()?;
        Ok(Statement::from_sql_and_values(
            dialect.kind,
            dialect.numbered(pieces.iter().map(|piece| &**piece)),
            values,
        ))
    }

    async fn connect(&self, context: &Context<'_>) -> Result<Connected, BoxError> {
        let database = match &self.database {
            Some(name) => (context.named_database::<SqlDatabase>(name)).ok_or_else(|| {
                fatal(format!("there is no database named {name:?}; add it with `App::database`"))
            })?,
            None => context.database().ok_or_else(|| fatal("a query needs a SQL database"))?,
        };
        self.mistake.map_or(Ok(()), |mistake| Err(fatal(mistake)))?;
        let (connection, dialect) = (
            Reconnecting::new(database.own.address.clone(), true),
            database.own.address.backend.dialect(),
        );
        let mut is_key_stable = false;
        if let Some((shape, _)) = self.entities.first().filter(|_| self.is_table) {
            let shape = &shape(dialect);
            let advice = "check the database's URL and the entity's `table_name`";
            let table = connection
                .run(|session| async move { shape.locate(&session, advice).await })
                .await?;
            let key = shape.primary_key.iter().map(|name| name.to_lowercase()).collect();
            is_key_stable = self.key.is_empty()
                && table.behaviour.unique_keys.is_some_and(|unique| unique.contains(&key));
        }
        Ok(Connected { connection, dialect, is_key_stable, lookup: database.lookup().clone() })
    }

    /// Describes the query and its database, for the record of the instance's data.
    async fn describe(
        &self,
        connection: &Reconnecting,
        statement: &Statement,
    ) -> Result<DataQuery, DbErr> {
        let database = connection
            .run(|session| async move { schema::identify(&session, self.database.clone()).await })
            .await?;
        // Normalize whitespace, so that reformatting the query does not change its hash.
        let text = statement.sql.split_whitespace().collect::<Vec<_>>().join(" ");
        let start = hide_passwords(&text).chars().take(TEXT_KEPT).collect();
        Ok(DataQuery { text: start, hash: Digest::of(text.as_bytes()), database })
    }

    async fn open(
        &self,
        from: Option<&Position>,
        context: &Context<'_>,
        described: &mut Option<DataQuery>,
    ) -> Result<(Rows, Fields), BoxError> {
        let Connected { connection, dialect, is_key_stable, lookup } =
            self.connect(context).await?;
        let mut inner = self.statement(dialect)?;
        let query = described.insert(self.describe(&connection, &inner).await?);
        let tables = Versions::on(&query.database.of_server);
        let key = self.whole_key();
        let key_names: Vec<_> = key.iter().map(|column| column.name.clone()).collect();
        let compared: Vec<_> = key_names
            .iter()
            .map(String::as_str)
            .chain(self.range.iter().map(KeyRange::column))
            .collect();
        let selection = zone::select(&connection, &mut inner, &compared).await?;
        if let Some(range) = &self.range {
            if self.is_replayable && key.is_empty() {
                return Err(fatal("a range does not keep its query's order; give it a `.key(..)` in place of `.replayable()`").into());
            }
            inner = range.narrow(&inner, dialect);
        }
        let models: Vec<_> =
            self.entities.iter().map(|(shape, prefix)| (shape(dialect), *prefix)).collect();
        let mut decimals: Vec<_> =
            models.iter().flat_map(|(shape, prefix)| shape.decimals(prefix)).collect();
        decimals.retain(|name| !self.absent.contains(name));
        let columns =
            selection.list + &models::exact_decimals(&decimals, &format!("{ALIAS}."), dialect);
        let mut bounds = Bounds::default();
        bounds.columns = key;
        let keyset = Keyset { dialect, name: self.name.clone(), inner, bounds };

        let mut rows = Rows::new(
            connection.address.clone(),
            keyset,
            columns,
            self.size as usize,
            is_key_stable && !self.is_cursor,
            tables,
        );
        rows.start(&connection, from, context.accepts_changed_query()).await?;
        Ok((
            rows,
            Fields::new(
                self.item_kind,
                &models,
                self.absent.clone(),
                key_names,
                selection.computed,
                lookup,
            ),
        ))
    }
}

/// Why a query's next row could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// The row does not fit the item.
    #[error(transparent)]
    Record(ParseError),
    /// The query itself failed, so there is no row to skip.
    #[error("{0}")]
    Input(#[from] DbErr),
}

impl Fault for QueryError {
    type Wraps =
        (ParseError, (Deadlock, (LockTimeout, (ConnectionLost, (Timeout, (Unavailable, ()))))));

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Record(error) => error,
            // The underlying error may be retried but never skipped, since a skip would count a record that does not
            // exist.
            Self::Input(_) => Fatal::class(),
        })
    }
}

impl Raises<DbErr, Sql> for QueryError {}
inventory::submit!(Lens::of::<QueryError, _>());

impl<Row: Debug + Send + 'static> Reader for Query<Row> {
    type Item = Row;
    type Error = QueryError;

    fn name(&self) -> String {
        self.plan.name.clone()
    }

    fn resumes(&self) -> Resumes {
        let advice = "Give the query a unique `.key(..)`. Or, if it gives the same rows in the same order every time, call `.replayable()` on it.";
        if self.plan.is_replayable || !self.plan.whole_key().is_empty() {
            Resumes::Anywhere
        } else {
            Resumes::Never { advice }
        }
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.opened = None;
        self.opened = Some(self.plan.open(from, context, &mut self.described).await?);
        Ok(())
    }

    async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<Row, QueryError>> {
        let (rows, fields) = self.opened.as_mut()?;
        let dialect = rows.dialect();
        let (row, size) = match rows.next().await {
            Ok(row) => row?,
            Err(error) => return Some(Err(error.into())),
        };
        record.count_bytes(size);
        if !fields.has_seen_a_row()
            && let Err(error) = Box::pin(fields.see_first_row(row, dialect)).await
        {
            return Some(Err(error.into()));
        }
        let decoded =
            fields.check_values(row).and_then(|()| (self.decode)(row, dialect.decimals_are_text));
        if !fields.has_seen_an_item()
            && let Ok(item) = &decoded
            && let Err(error) =
                Box::pin(fields.see_first_item(&format!("{item:#?}"), dialect)).await
        {
            return Some(Err(error.into()));
        }
        Some(decoded.map_err(|error| match fits_no_row(&error, dialect) {
            true => error.into(),
            false => QueryError::Record(ParseError::new(
                fault::describe(&error),
                None,
                rows.describe_row(),
            )),
        }))
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        self.opened.as_mut().ok_or("the reader has not been opened")?.0.position()
    }

    fn render(row: &Row) -> String {
        format!("{row:?}")
    }

    fn progress(&self) -> Option<f64> {
        self.opened.as_ref()?.0.progress()
    }

    fn query(&self) -> Option<DataQuery> {
        self.described.clone()
    }
}
