//! Reads an entity's table by its primary key, a page at a time.

use crate::{
    Lookup, SqlDatabase,
    backend::Dialect,
    error::{Sql, fatal},
    shape::{Shape, quoted},
};
use batch_core::{
    BoxError, Context, DynError, Fault, Position, Reader, Record,
    fault::{self, *},
};
use rust_decimal::Decimal;
use sea_orm::{
    Condition, ConnectionTrait, DbErr, EntityTrait, FromQueryResult, IdenStatic, Iterable,
    ModelTrait, PrimaryKeyToColumn, QueryResult, Statement, Value,
    sea_query::{ArrayType, Expr, IntoCondition, Order, Query, SelectStatement},
};
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, marker::PhantomData};

/// Reads an entity's models in the order of its primary key.
///
/// It ends at the highest key that it saw at its first start, and resumes after the last committed one.
pub fn table<E: EntityTrait>() -> Table<E> {
    Table {
        filter: Condition::all(),
        page_size: 1000,
        database: None,
        pages: None,
        entity: PhantomData,
    }
}

/// The reader that [`table`] returns.
#[must_use]
pub struct Table<E> {
    filter: Condition,
    page_size: u32,
    database: Option<String>,
    pages: Option<Pages>,
    entity: PhantomData<fn() -> E>,
}

impl<E> Table<E> {
    /// Reads only the rows that match.
    pub fn filter(self, condition: impl IntoCondition) -> Self {
        Self { filter: self.filter.add(condition.into_condition()), ..self }
    }

    /// Reads the database of this name, in place of the step's.
    pub fn database(self, name: impl Into<String>) -> Self {
        Self { database: Some(name.into()), ..self }
    }

    /// Sets how many rows one query fetches. The default is 1000.
    pub fn page_size(self, rows: u32) -> Self {
        Self { page_size: rows.max(1), ..self }
    }
}

/// Why a table's next row could not be read.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    /// The row does not fit the entity.
    #[error(transparent)]
    Row(ParseError),
    /// The query failed, which is no row's fault.
    #[error("{0}")]
    Query(#[from] DbErr),
}

impl Fault for TableError {
    type Wraps =
        (ParseError, (Deadlock, (LockTimeout, (ConnectionLost, (Timeout, (Unavailable, ()))))));

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Row(error) => error,
            // Its source can be retried, but skipping it would count a record that does not exist.
            Self::Query(_) => Fatal::class(),
        })
    }
}

impl Raises<DbErr, Sql> for TableError {}
inventory::submit!(Lens::of::<TableError, _>());

impl<E: EntityTrait<Model: 'static>> Reader for Table<E> {
    type Item = E::Model;
    type Error = TableError;

    fn name(&self) -> String {
        E::default().table_name().to_owned()
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let database = match &self.database {
            Some(name) => (context.named_database::<SqlDatabase>(name)).ok_or_else(|| {
                fatal(format!("there is no database named {name:?}; add it with `App::database`"))
            })?,
            None => context.database().ok_or_else(|| fatal("`table` needs a SQL database"))?,
        };
        let address = database.own.address.clone();
        let shape = Shape::of::<E>(address.backend.dialect());
        let keys: Vec<_> = E::PrimaryKey::iter().map(|key| key.into_column().as_str()).collect();
        let mut select = Query::select();
        select.from(E::default().table_ref()).cond_where(self.filter.clone());
        self.pages = Some(
            Pages::open(Lookup::at(address), &shape, &keys, select, self.page_size, from).await?,
        );
        Ok(())
    }

    async fn read(&mut self, _: &mut Record<'_>) -> Option<Result<E::Model, TableError>> {
        let pages = self.pages.as_mut()?;
        if pages.needs_next_page()
            && let Err(error) = pages.fetch().await
        {
            return Some(Err(error.into()));
        }
        pages.last_row = Some(pages.rows.pop_front()?);
        Some(
            decode::<E>(pages.last_row.as_ref()?, &pages.text_decimals)
                .map_err(|error| pages.undecodable(&error)),
        )
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        let pages = self.pages.as_mut().ok_or("the reader has not been opened")?;
        pages.advance_bounds()?;
        Position::of(&pages.bounds)
    }

    fn render(model: &E::Model) -> String {
        format!("{model:?}")
    }

    fn progress(&self) -> Option<f64> {
        let Bounds { first, after, last } = &self.pages.as_ref()?.bounds;
        let [first, after, last] =
            [first, after, last].map(|key| key.as_ref()?.first()?.as_number());
        Some((after? - first? + 1.0) / (last? - first? + 1.0))
    }
}

fn decode<E: EntityTrait>(
    row: &QueryResult,
    text_decimals: &[(usize, usize)],
) -> Result<E::Model, DbErr> {
    let mut model = E::Model::from_query_result(row, "")?;
    for &(column, selected_at) in text_decimals {
        if let (Some(text), Some(column)) =
            (row.try_get_by_index::<Option<String>>(selected_at)?, E::Column::iter().nth(column))
        {
            let decimal =
                Decimal::from_str_exact(&text).or_else(|_| Decimal::from_scientific(&text));
            let unfit =
                |_| DbErr::Type(format!("column `{}`: {text:?} is not a decimal", column.as_str()));
            model.try_set(column, decimal.map_err(unfit)?.into())?;
        }
    }
    Ok(model)
}

/// One column of a key, as a checkpoint holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum KeyPart {
    Integer(i64),
    Real(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl KeyPart {
    fn read(row: &QueryResult, index: usize) -> Result<Self, DbErr> {
        (row.try_get_by_index(index).map(Self::Text))
            .or_else(|_| row.try_get_by_index(index).map(Self::Integer))
            .or_else(|_| row.try_get_by_index(index).map(Self::Real))
            .or_else(|_| row.try_get_by_index(index).map(Self::Bytes))
    }

    fn to_value(&self) -> Value {
        match self.clone() {
            Self::Integer(number) => number.into(),
            Self::Real(number) => number.into(),
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => bytes.into(),
        }
    }

    fn as_number(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Real(number) => Some(*number),
            Self::Text(text) => text.parse().ok(),
            Self::Bytes(_) => None,
        }
    }
}

type Key = Vec<KeyPart>;

#[derive(Default, Serialize, Deserialize)]
struct Bounds {
    /// The lowest and highest keys at the first start, or none if there were no rows.
    first: Option<Key>,
    last: Option<Key>,
    /// The key of the last row read.
    after: Option<Key>,
}

struct Pages {
    lookup: Lookup,
    dialect: &'static Dialect,
    table: String,
    /// Selects the key's parts first, then the entity's columns.
    select: SelectStatement,
    /// Each key column, qualified, and its SQL type.
    keys: Vec<(String, String)>,
    /// Each decimal column that is stored as text, and where its text is selected.
    text_decimals: Vec<(usize, usize)>,
    page_size: u32,
    bounds: Bounds,
    /// One row more than a page, so that the next key is always known.
    rows: VecDeque<QueryResult>,
    last_row: Option<QueryResult>,
    has_more: bool,
}

impl Pages {
    async fn open(
        lookup: Lookup,
        shape: &Shape,
        key_names: &[&str],
        select: SelectStatement,
        page_size: u32,
        from: Option<&Position>,
    ) -> Result<Self, BoxError> {
        let dialect = lookup.connection.address.backend.dialect();
        let advice = "check the database's URL and the entity's `table_name`";
        let target = lookup
            .connection
            .run(|session| async move { shape.locate(&session, advice).await })
            .await?;
        let qualified = |name: &str| format!("{}.{}", quoted(&shape.name), quoted(name));
        let key = |name: &&str| {
            let column = target.columns.iter().find(|column| column.name == *name)?;
            Some((qualified(name), column.sql_type.clone()))
        };
        let mut pages = Self {
            lookup,
            dialect,
            table: shape.name.clone(),
            select,
            keys: key_names.iter().filter_map(key).collect(),
            text_decimals: Vec::new(),
            page_size,
            bounds: Bounds::default(),
            rows: VecDeque::new(),
            last_row: None,
            has_more: true,
        };
        for (index, (column, _)) in pages.keys.iter().enumerate() {
            pages
                .select
                .expr_as(Expr::cust((dialect.portable_key)(column)), format!("batch_key_{index}"));
        }
        pages.bounds = match from {
            Some(position) => position.parse()?,
            None => pages.find_bounds().await?,
        };
        pages.has_more = pages.bounds.last.is_some();

        let mut selected = pages.keys.len();
        for (index, column) in shape.columns.iter().enumerate() {
            let mut expression = column.select(&qualified(column.name));
            if dialect.decimals_are_text && column.value_type == ArrayType::Decimal {
                // sea-orm would go through a float, so it gets a zero, and we put the text in its place.
                pages.select.expr_as(
                    Expr::cust(format!("CAST({expression} AS text)")),
                    format!("batch_text_{index}"),
                );
                pages.text_decimals.push((index, selected));
                expression = format!("CASE WHEN {expression} IS NOT NULL THEN 0.0 END");
                selected += 1;
            }
            pages.select.expr_as(Expr::cust(expression), column.name);
            selected += 1;
        }
        Ok(pages)
    }

    async fn find_bounds(&self) -> Result<Bounds, DbErr> {
        let is_null =
            self.keys.iter().map(|(column, _)| format!("{column} IS NULL")).collect::<Vec<_>>();
        let keyless = self
            .select
            .clone()
            .and_where(Expr::cust(format!("({})", is_null.join(" OR "))))
            .limit(1)
            .take();
        if self.lookup.query_one(&keyless).await?.is_some() {
            return Err(fatal(format!(
                "a row of `{}` has NULL in the entity's primary key, so it cannot be paged",
                self.table
            )));
        }
        let edge = async |order| {
            let row = self.lookup.query_one(self.ordered(order).limit(1)).await?;
            row.map(|row| self.key_of(&row)).transpose()
        };
        Ok(Bounds { first: edge(Order::Asc).await?, last: edge(Order::Desc).await?, after: None })
    }

    fn ordered(&self, order: Order) -> SelectStatement {
        let mut select = self.select.clone();
        for (column, _) in &self.keys {
            select.order_by_expr(Expr::cust(column.clone()), order.clone());
        }
        select
    }

    fn key_of(&self, row: &QueryResult) -> Result<Key, DbErr> {
        (0..self.keys.len()).map(|index| KeyPart::read(row, index)).collect()
    }

    fn compared_with(&self, operator: &str, key: &Key) -> Expr {
        let bound = |(number, (_, sql_type)): (usize, &(String, String))| {
            (self.dialect.native_key)(&(self.dialect.placeholder)(number + 1), sql_type)
        };
        let columns: Vec<_> = self.keys.iter().map(|(column, _)| column.as_str()).collect();
        let values: Vec<_> = self.keys.iter().enumerate().map(bound).collect();
        let sql = format!("({}) {operator} ({})", columns.join(", "), values.join(", "));
        Expr::cust_with_values(sql, key.iter().map(KeyPart::to_value))
    }

    fn needs_next_page(&self) -> bool {
        self.has_more && self.rows.len() <= 1
    }

    /// Going on after a key that the next row shares would lose that row.
    fn advance_bounds(&mut self) -> Result<(), DbErr> {
        let Some(key) = self.last_row.as_ref().map(|row| self.key_of(row)).transpose()? else {
            return Ok(());
        };
        if self.rows.front().map(|next| self.key_of(next)).transpose()?.as_ref() == Some(&key) {
            let (table, key) = (&self.table, serde_json::json!(key));
            return Err(fatal(format!(
                "two rows of `{table}` have the key {key}; the entity's primary key must be unique"
            )));
        }
        self.bounds.after = Some(key);
        Ok(())
    }

    async fn fetch(&mut self) -> Result<(), DbErr> {
        self.advance_bounds()?;
        let mut page = self.ordered(Order::Asc);
        page.and_where_option(self.bounds.after.as_ref().map(|key| self.compared_with(">", key)));
        page.and_where_option(self.bounds.last.as_ref().map(|key| self.compared_with("<=", key)));
        let page: Statement = self.dialect.kind.build(page.limit(u64::from(self.page_size) + 1));
        let rows = self.lookup.query_all_raw(page).await?;
        self.has_more = rows.len() > self.page_size as usize;
        self.rows = rows.into();
        Ok(())
    }

    fn undecodable(&self, error: &DbErr) -> TableError {
        let key = self.last_row.as_ref().and_then(|row| self.key_of(row).ok());
        let record = format!("the row of `{}` with the key {}", self.table, serde_json::json!(key));
        TableError::Row(ParseError::new(fault::describe(error), None, record))
    }
}
