//! Writes an entity's table: `insert`, `upsert`, `update` and `delete`.

mod change;
mod raw;
mod returning;

pub use raw::{Execute, Fields, Getter, execute};

use crate::{
    Tx,
    backend::{self, Rows},
    error::fatal,
    session::{Session, drive},
    shape::{Shape, Table, Target},
    tx::inside,
};
use batch_core::{
    BoxError, Context, Destination, Position, Writer, fault::Refusal, store::grouped,
};
use change::{Change, Kind};
use sea_orm::{
    ActiveModelTrait, DbErr, EntityTrait, IdenStatic, IntoActiveModel, Iterable, ModelTrait,
    PrimaryKeyToColumn, Value, Values,
};
use std::{
    any::Any,
    collections::{HashMap, HashSet},
    ops::Range,
};

/// Inserts items into an entity's table: its `Model`, its `ActiveModel`, or what converts into that.
///
/// A column that is not set gets its default. On PostgreSQL it uses `COPY` where that equals `INSERT`.
pub fn insert<E: EntityTrait>() -> TableWriter<E> {
    TableWriter::new(Kind::Insert)
}

/// Inserts each item, or updates the row that has its key. Of two items with one key, the later counts.
pub fn upsert<E: EntityTrait>() -> TableWriter<E> {
    TableWriter::new(Kind::Upsert)
}

/// Updates the row that has each item's key. If there is none, that is a `StaleWrite`.
pub fn update<E: EntityTrait>() -> TableWriter<E> {
    TableWriter::new(Kind::Update)
}

/// Deletes the row that has each item's key. If there is none, that is a `StaleWrite`.
pub fn delete<E: EntityTrait>() -> TableWriter<E> {
    TableWriter::new(Kind::Delete)
}

/// The writer that [`insert`], [`upsert`], [`update`] and [`delete`] return.
#[must_use]
pub struct TableWriter<E: EntityTrait> {
    columns: Vec<E::Column>,
    change: Change,
    creates_table: bool,
    allows_missing: bool,
    table: Option<Table>,
    /// By which columns are set: the statement, and the columns that it binds.
    targets: HashMap<Vec<bool>, (Target, Vec<usize>)>,
    /// The first item of the last statement.
    last_start: usize,
}

impl<E: EntityTrait> TableWriter<E> {
    fn new(kind: Kind) -> Self {
        let keys = E::PrimaryKey::iter().map(|key| key.into_column().as_str()).collect();
        let (columns, change) = (E::Column::iter().collect(), Change { kind, keys, changed: None });
        Self {
            columns,
            change,
            creates_table: false,
            allows_missing: false,
            table: None,
            targets: HashMap::new(),
            last_start: 0,
        }
    }

    /// Creates the table from the entity if it is missing. On SQLite, decimals become text columns.
    pub fn create_table(self) -> Self {
        Self { creates_table: true, ..self }
    }

    /// Finds an item's row by these columns, which must be unique together, and not by the primary key.
    pub fn key(mut self, columns: impl IntoIterator<Item = E::Column>) -> Self {
        self.change.keys = columns.into_iter().map(|column| column.as_str()).collect();
        self
    }

    /// Changes only these columns of a row that is there.
    pub fn changing(mut self, columns: impl IntoIterator<Item = E::Column>) -> Self {
        self.change.changed = Some(columns.into_iter().map(|column| column.as_str()).collect());
        self
    }

    /// Counts an item whose row is not there as written.
    pub fn allow_missing(self) -> Self {
        Self { allows_missing: true, ..self }
    }

    /// Calls `write` with a value for each of the items' columns, which is `None` if it is not set.
    async fn with_values<I, T>(
        &mut self,
        items: &[I],
        write: impl AsyncFnOnce(&mut Self, Cells<'_>) -> T,
    ) -> T
    where
        I: IntoActiveModel<E::ActiveModel> + Clone + 'static,
    {
        let (columns, count) = (self.columns.clone(), items.len());
        let model = |row: usize| (&items[row] as &dyn Any).downcast_ref::<E::Model>();
        if count > 0 && model(0).is_some() {
            let get = |row, column: usize| Some(model(row)?.get(columns[column]));
            return write(self, Cells { count, get: &get, are_all_set: true }).await;
        }
        let active: Vec<_> = items.iter().cloned().map(I::into_active_model).collect();
        let get = |row: usize, column: usize| active[row].get(columns[column]).into_value();
        write(self, Cells { count, get: &get, are_all_set: false }).await
    }

    /// The items from `start` on that one statement can take, and the columns that they set.
    ///
    /// A second item with the same key needs the first's effect, so it starts another.
    fn run_from(&self, cells: Cells<'_>, start: usize) -> (Range<usize>, Vec<bool>) {
        let is_set = |row| {
            (0..self.columns.len())
                .map(move |column| cells.are_all_set || (cells.get)(row, column).is_some())
        };
        let is_key = |index: &usize| {
            self.change.kind != Kind::Insert
                && self.change.keys.contains(&self.columns[*index].as_str())
        };
        let (first, keys): (Vec<_>, Vec<_>) =
            (is_set(start).collect(), (0..self.columns.len()).filter(is_key).collect());
        let mut seen = HashSet::new();
        let fits = |&row: &usize| {
            let key =
                || keys.iter().map(|&column| (cells.get)(row, column)).collect::<Option<Vec<_>>>();
            (cells.are_all_set || is_set(row).eq(first.iter().copied()))
                && (keys.is_empty() || key().is_none_or(|key| seen.insert(comparable(key))))
        };
        (start..start + (start..cells.count).take_while(fits).count(), first)
    }

    async fn write_cells(&mut self, tx: &Tx, cells: Cells<'_>) -> Result<(), DbErr> {
        let mut start = 0;
        while start < cells.count {
            let (run, is_set) = self.run_from(cells, start);
            if !self.targets.contains_key(&is_set) {
                let target =
                    self.change.target(self.table()?, &is_set, "", tx.session.dialect())?;
                self.targets.insert(is_set.clone(), target);
            }
            let (target, bound) = &self.targets[&is_set];
            let value = |row: usize, column: usize| cells.value(run.start + row, bound[column]);
            (self.last_start, start) = (run.start, run.end);
            let changed = inside!(tx, write(target, Rows { count: run.len(), value: &value }))?;
            let finds_rows = matches!(self.change.kind, Kind::Update | Kind::Delete);
            if finds_rows && changed > run.len() as u64 {
                return Err(fatal(format!(
                    "an item's key matches several rows of `{}`; name columns that are unique",
                    self.table()?.name
                )));
            }
            if finds_rows && changed < run.len() as u64 && !self.allows_missing {
                return Err(DbErr::RecordNotUpdated);
            }
        }
        Ok(())
    }

    fn table(&self) -> Result<&Table, DbErr> {
        self.table.as_ref().ok_or_else(not_opened)
    }
}

/// A collation may take for one key what differs in case or in blanks at its end. Splitting too often does no harm.
fn comparable(mut key: Vec<Value>) -> Vec<Value> {
    for value in &mut key {
        if let Value::String(Some(text)) = value {
            text.make_ascii_lowercase();
            text.truncate(text.trim_end().len());
        }
    }
    key
}

#[derive(Clone, Copy)]
struct Cells<'a> {
    count: usize,
    get: &'a dyn Fn(usize, usize) -> Option<Value>,
    are_all_set: bool,
}

impl Cells<'_> {
    fn value(self, row: usize, column: usize) -> Value {
        (self.get)(row, column).unwrap_or(Value::Bool(None))
    }
}

fn not_opened() -> DbErr {
    fatal("the writer has not been opened")
}

impl<E: EntityTrait, I: IntoActiveModel<E::ActiveModel> + Clone + 'static> Writer<I>
    for TableWriter<E>
{
    type Error = DbErr;
    const DESTINATION: Destination = Destination::Database;

    async fn open(&mut self, _: Option<&Position>, context: &Context<'_>) -> Result<(), BoxError> {
        let session = &context.get::<Tx>()?.session;
        let shape = Shape::of::<E>(session.dialect());
        let added = if matches!(self.change.kind, Kind::Insert | Kind::Upsert) {
            context.committed().written
        } else {
            0
        };
        self.table = Some(open(session, &shape, self.creates_table, added).await?);
        self.targets.clear();
        Ok(())
    }

    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), DbErr> {
        let tx = context.transaction::<Tx>().ok_or_else(not_opened)?;
        self.with_values(items, async |writer, cells| writer.write_cells(tx, cells).await).await
    }

    fn overwrites(&self) -> bool {
        self.change.kind != Kind::Insert
    }

    fn suspect(&self, error: &DbErr) -> Option<usize> {
        Some(self.last_start + backend::suspect(error, &self.table.as_ref()?.name)?)
    }
}

async fn open(
    session: &Session,
    shape: &Shape,
    creates_table: bool,
    written: u64,
) -> Result<Table, BoxError> {
    if creates_table && session.catalog(&shape.quoted_name).await?.is_none() {
        let creation = async {
            drive!(session, lock_schema())?;
            if session.catalog(&shape.quoted_name).await?.is_none() {
                let ddl = session.driver().await?.0.creation(shape);
                drive!(session, define(&ddl))?;
            }
            Ok(())
        };
        session.transaction(true, creation).await?;
    }
    let table = shape.locate(session, "create it, or call `.create_table()` on the writer").await?;
    let added = if table.keeps_rows { written } else { 0 };
    refuse_unsafe_table(session, &shape.quoted_name, table.rolls_back, added).await.map(|()| table)
}

async fn refuse_unsafe_table(
    session: &Session,
    quoted_name: &str,
    rolls_back: bool,
    added: u64,
) -> Result<(), BoxError> {
    let name = quoted_name.replace(session.dialect().quote, "");
    if !rolls_back {
        let problem =
            "cannot roll back, so a restart would double rows; change its engine to InnoDB";
        return Err(fatal(format!("the table `{name}` {problem}")).into());
    }
    // A crash of the server empties an unlogged table, and leaves the checkpoint.
    let any_row = format!("SELECT 1 FROM {quoted_name} LIMIT 1");
    if added > 0 && drive!(session, query(any_row, Values(Vec::new())))?.is_empty() {
        let added = grouped(added);
        return Err(Refusal(format!(
            "{added} records were committed to `{name}`, and it is now empty"
        ))
        .into());
    }
    Ok(())
}
