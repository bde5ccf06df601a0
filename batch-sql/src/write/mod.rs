//! Writes an entity's table: `insert`, `upsert`, `update` and `delete`.

mod change;
mod raw;
mod returning;
mod sending;

pub use raw::{Execute, Fields, Getter, execute};

use crate::{
    Tx,
    backend::{self},
    error::{does_not_fit, fatal},
    fit::{Fit, Misfit, Rounding},
    items::Items,
    session::{Session, call_driver},
    shape::{Behaviour, Events, Shape, Table, Target},
    tx::in_transaction,
};
use batch_core::{
    __private::grouped, BoxError, Context, Destination, Position, Reach, Writer, fault::Refusal,
};
use change::{Change, Kind};
use sea_orm::{
    ActiveModelTrait, DbErr, EntityTrait, IdenStatic, IntoActiveModel, Iterable, ModelTrait,
    PrimaryKeyToColumn, Value, Values,
};
use sending::{NoRow, Sender};
use std::{
    any::Any,
    collections::{HashMap, HashSet},
    ops::Range,
};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

const KEYS_PER_QUERY: usize = 512;

/// Inserts items into an entity's table. An item is a `Model`, an `ActiveModel`, or a value that converts into an
/// `ActiveModel`.
///
/// A column that is not set gets its default. On PostgreSQL the writer uses `COPY` where that gives the same result as
/// `INSERT`.
pub fn insert<E: EntityTrait>() -> TableWriter<E> {
    TableWriter::new(Kind::Insert)
}

/// Inserts each item, or updates the row that has the item's key. If two items have the same key, the later item wins.
pub fn upsert<E: EntityTrait>() -> TableWriter<E> {
    TableWriter::new(Kind::Upsert)
}

/// Updates the row that has each item's key. A missing row is a `StaleWrite` error.
pub fn update<E: EntityTrait>() -> TableWriter<E> {
    TableWriter::new(Kind::Update)
}

/// Deletes the row that has each item's key. A missing row is a `StaleWrite` error.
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
    is_in_bulk: bool,
    rounding: Option<Rounding>,
    sender: Sender,
    table: Option<Table>,
    /// For each combination of columns that items set: the statement, and the indexes of the columns that it binds.
    targets: HashMap<Vec<bool>, (Target, Vec<usize>)>,
    /// The index of the first item in the latest statement, to map a failed row back to its item.
    last_start: usize,
}

impl<E: EntityTrait> TableWriter<E> {
    fn new(kind: Kind) -> Self {
        let keys = E::PrimaryKey::iter().map(|key| key.into_column().as_str()).collect();
        let (columns, change) = (
            E::Column::iter().collect(),
            Change { kind, keys, is_primary_key: true, changed: None },
        );
        Self {
            columns,
            change,
            creates_table: false,
            allows_missing: false,
            is_in_bulk: false,
            rounding: None,
            sender: Sender::default(),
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
        let keys: Vec<_> = columns.into_iter().map(|column| column.as_str()).collect();
        self.change.is_primary_key &= keys == self.change.keys;
        self.change.keys = keys;
        self
    }

    /// Changes only these columns of an existing row.
    pub fn changing(mut self, columns: impl IntoIterator<Item = E::Column>) -> Self {
        self.change.changed = Some(columns.into_iter().map(|column| column.as_str()).collect());
        self
    }

    /// Counts an item as written, instead of failing, if its row does not exist.
    pub fn allow_missing(self) -> Self {
        Self { allows_missing: true, ..self }
    }

    /// Sends many rows in one statement even if the table has triggers. The triggers may then see all the rows at once,
    /// or in a different order.
    pub fn in_bulk(self) -> Self {
        Self { is_in_bulk: true, ..self }
    }

    /// Rounds a number that has more decimal places than its column, and gives a float column the nearest float.
    /// Without this, such an item is an `InvalidValue`.
    pub fn round(self, rounding: Rounding) -> Self {
        Self { rounding: Some(rounding), ..self }
    }

    /// Calls `write` with access to each item's column values. A column that is not set has the value `None`.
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

    /// Returns the items from `start` on that can share one statement, and which columns they set.
    ///
    /// An item that repeats a key must see the effect of the earlier item, so it starts a new statement.
    fn run_from(&self, table: &Table, cells: Cells<'_>, start: usize) -> (Range<usize>, Vec<bool>) {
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
            // Keys are compared as they will be stored, since two keys may be rounded or cut to the same value.
            let stored = |&column: &usize| {
                table.columns[column].fit.apply((cells.get)(row, column)?, row).ok()
            };
            let key = || keys.iter().map(stored).collect::<Option<Vec<_>>>();
            (cells.are_all_set || is_set(row).eq(first.iter().copied()))
                && (keys.is_empty() || key().is_none_or(|key| seen.insert(comparable(key))))
        };
        (start..start + (start..cells.count).take_while(fits).count(), first)
    }

    async fn write_cells(&mut self, tx: &Tx, cells: Cells<'_>) -> Result<(), DbErr> {
        self.sender.start_write();
        self.refuse_null_keys(cells)?;
        let mut start = 0;
        while start < cells.count {
            let (run, is_set) = self.run_from(self.table()?, cells, start);
            if !self.targets.contains_key(&is_set) {
                let target =
                    self.change.target(self.table()?, &is_set, "", tx.session.dialect())?;
                self.targets.insert(is_set.clone(), target);
            }
            (self.last_start, start) = (run.start, run.end);
            let is_ambiguous = self.is_ambiguous(tx, cells, run.clone()).await?;
            let (no_row, (target, bound)) = (self.no_row()?, &self.targets[&is_set]);
            let value = |row: usize, column: usize| {
                cells.fitted(run.start + row, bound[column], &target.fits[column])
            };
            let rows = Items { count: run.len(), value: &value };
            if !is_ambiguous {
                self.sender.send(tx, target, rows, run.start, no_row).await?;
                continue;
            }
            for row in 0..rows.count {
                if self.sender.send_one(tx, target, rows, (run.start, row), no_row).await? > 1 {
                    self.sender.failed_at = Some(run.start + row);
                    let table = &self.table()?.name;
                    return Err(fatal(format!(
                        "an item's key matches several rows of `{table}`; name columns that are unique"
                    )));
                }
            }
        }
        Ok(())
    }

    fn no_row(&self) -> Result<NoRow, DbErr> {
        Ok(match self.change.kind {
            Kind::Insert | Kind::Upsert if self.table()?.behaviour.may_drop_rows => NoRow::Dropped,
            Kind::Update | Kind::Delete if !self.allows_missing => NoRow::Stale,
            _ => NoRow::Written,
        })
    }

    /// Refuses an upsert whose key is NULL. NULL matches no row, so each run would insert the item again.
    fn refuse_null_keys(&mut self, cells: Cells<'_>) -> Result<(), DbErr> {
        let keys = self.columns.iter().enumerate().filter(|(_, column)| {
            self.change.kind == Kind::Upsert && self.change.keys.contains(&column.as_str())
        });
        for (index, column) in keys {
            let is_null = |&row: &usize| {
                (cells.get)(row, index).is_some_and(|value| value == value.as_null())
            };
            if let Some(row) = (0..cells.count).find(is_null) {
                self.sender.failed_at = Some(row);
                return Err(does_not_fit(format!(
                    "column `{}` is the key of `upsert`, and is NULL, which equals no row's",
                    column.as_str()
                )));
            }
        }
        Ok(())
    }

    /// Whether one of these items may match several rows, so that each item needs its own statement. The total row
    /// count cannot show this, since an item that matches two rows and an item that matches none cancel out.
    async fn is_ambiguous(
        &self,
        tx: &Tx,
        cells: Cells<'_>,
        run: Range<usize>,
    ) -> Result<bool, DbErr> {
        let (table, dialect) = (self.table()?, tx.session.dialect());
        if !self.change.may_match_several(&table.behaviour) {
            return Ok(false);
        }
        if self.sender.goes_singly || run.len() == 1 {
            return Ok(true);
        }
        let (query, bound) = self.change.ambiguity(table, dialect);
        let value = |row: usize, column: usize| {
            cells.fitted(row, bound[column], &table.columns[bound[column]].fit)
        };
        for batch in query.batches(run, KEYS_PER_QUERY, dialect) {
            let sql = query.sql(batch.len(), dialect).to_string();
            let values = query.values(Items { count: cells.count, value: &value }, batch)?;
            if !in_transaction!(tx, query(sql, values))?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn table(&self) -> Result<&Table, DbErr> {
        self.table.as_ref().ok_or_else(not_opened)
    }
}

/// Normalizes a key's case, accents and trailing spaces, since a collation may ignore them. Treating different keys as
/// equal is harmless: it only starts a new statement.
fn comparable(mut key: Vec<Value>) -> Vec<Value> {
    for value in &mut key {
        if let Value::String(Some(text)) = value {
            if !text.is_ascii() {
                *text = text
                    .nfkd()
                    .filter(|letter| !is_combining_mark(*letter))
                    .collect::<String>()
                    .to_uppercase();
            }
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
    #[inline]
    fn fitted(self, row: usize, column: usize, fit: &Fit) -> Result<Value, Box<Misfit>> {
        fit.apply((self.get)(row, column).unwrap_or(Value::Bool(None)), row)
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
        let table = self.table.insert(open(session, &shape, self.creates_table, added).await?);
        table.columns.iter_mut().for_each(|column| column.fit.rounding = self.rounding);
        self.sender.goes_singly =
            !self.is_in_bulk && self.change.needs_single_rows(&table.behaviour);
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
        self.sender.failed_at.or_else(|| Misfit::item_in(error)).or_else(|| {
            Some(self.last_start + backend::suspect(error, &self.table.as_ref()?.name)?)
        })
    }

    fn reach(&self) -> Reach {
        self.table
            .as_ref()
            .map_or(Reach::Unknown, |table| reach(&table.name, &table.behaviour, self.is_in_bulk))
    }

    fn target(&self) -> Option<String> {
        self.table.as_ref().map(|table| table.name.to_lowercase())
    }

    fn dropped(&self) -> &[usize] {
        &self.sender.dropped
    }
}

fn reach(table: &str, behaviour: &Behaviour, is_in_bulk: bool) -> Reach {
    match behaviour.triggers == Events::NONE || is_in_bulk {
        true => Reach::Table(table.to_lowercase()),
        false => Reach::AnyTable,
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
            call_driver!(session, lock_schema())?;
            if session.catalog(&shape.quoted_name).await?.is_none() {
                let ddl = session.driver().await?.0.creation(shape);
                call_driver!(session, define(&ddl))?;
            }
            Ok(())
        };
        session.transaction(true, creation).await?;
    }
    let table = shape.locate(session, "create it, or call `.create_table()` on the writer").await?;
    refuse_unsafe_table(session, &shape.quoted_name, &table.behaviour, written)
        .await
        .map(|()| table)
}

async fn refuse_unsafe_table(
    session: &Session,
    quoted_name: &str,
    behaviour: &Behaviour,
    added: u64,
) -> Result<(), BoxError> {
    let name = quoted_name.replace(session.dialect().quote, "");
    if let Some(advice) = &behaviour.cannot_roll_back {
        return Err(fatal(format!(
            "the table `{name}` cannot roll back, so a restart would double rows; {advice}"
        ))
        .into());
    }
    // A server crash empties an unlogged table but keeps the checkpoint, so check that the table still has rows.
    let any_row = format!("SELECT 1 FROM {quoted_name} LIMIT 1");
    if added > 0
        && behaviour.keeps_rows
        && call_driver!(session, query(any_row, Values(Vec::new())))?.is_empty()
    {
        let added = grouped(added);
        return Err(Refusal(format!(
            "{added} records were committed to `{name}`, and it is now empty"
        ))
        .into());
    }
    Ok(())
}
