//! Runs a statement of the user's own for each item.

use super::{not_opened, refuse_unsafe_table};
use crate::{
    Tx,
    backend::{Rows, check_fits},
    error::fatal,
    shape::Target,
    template::{HOLE, Template},
    text::{Named, start_of_only_row, verb_and_table},
    tx::{inside, refuse_transaction_control},
};
use batch_core::{BoxError, Context, Destination, Position, Writer};
use sea_orm::{DbErr, EntityTrait, IdenStatic, Iterable, ModelTrait, Value};

/// Takes one field of an item.
pub type Getter<I> = Box<dyn Fn(&I) -> Value + Send>;

/// An item whose fields [`execute`] can bind. A sea-orm `Model` is one, and other structs derive it.
#[diagnostic::on_unimplemented(
    message = "the fields of `{Self}` cannot be bound to parameters",
    note = "give it `#[derive(Fields)]`"
)]
pub trait Fields {
    /// Each field's name and value.
    fn fields() -> Vec<(&'static str, Getter<Self>)>;
}

#[diagnostic::do_not_recommend]
impl<M: ModelTrait + 'static> Fields for M {
    fn fields() -> Vec<(&'static str, Getter<Self>)> {
        let field = |column: <M::Entity as EntityTrait>::Column| {
            (column.as_str(), Box::new(move |model: &M| model.get(column)) as Getter<M>)
        };
        <M::Entity as EntityTrait>::Column::iter().map(field).collect()
    }
}

/// Runs `sql` for each item, in order, with its fields bound to the parameters of their names, such as `:id`.
///
/// An `UPDATE` or `DELETE` that finds no row is a `StaleWrite`.
pub fn execute<I>(sql: impl Into<String>) -> Execute<I> {
    Execute { sql: sql.into(), allows_missing: false, prepared: None, failed_at: None }
}

/// The writer that [`execute`] returns.
#[must_use]
pub struct Execute<I> {
    sql: String,
    allows_missing: bool,
    prepared: Option<Prepared<I>>,
    failed_at: Option<usize>,
}

struct Prepared<I> {
    target: Target,
    takes_many_rows: bool,
    must_find_rows: bool,
    fields: Vec<(&'static str, Getter<I>)>,
    /// The field for each parameter.
    bound: Vec<usize>,
    /// On SQLite, those of them that are named like a column, with its type, which may round a decimal.
    typed: Vec<(usize, String)>,
}

impl<I> Execute<I> {
    /// Counts an item whose statement finds no row as written.
    pub fn allow_missing(self) -> Self {
        Self { allows_missing: true, ..self }
    }
}

impl<I: Fields + 'static> Writer<I> for Execute<I> {
    type Error = DbErr;
    const DESTINATION: Destination = Destination::Database;

    async fn open(&mut self, _: Option<&Position>, context: &Context<'_>) -> Result<(), BoxError> {
        let session = &context.get::<Tx>()?.session;
        let (dialect, fields) = (session.dialect(), I::fields());
        refuse_transaction_control(&self.sql, dialect)?;
        let row_start = start_of_only_row(&self.sql, dialect);
        let (head, row) = self.sql.split_at(row_start.unwrap_or(0));
        let Named { pieces, names } = Named::parse(row, dialect);
        let field_for = |name: &String| {
            let known: Vec<_> = fields.iter().map(|(field, _)| *field).collect();
            let unknown = || {
                fatal(format!(
                    "the statement has the parameter `:{name}`, and the item has only {}",
                    known.join(", ")
                ))
            };
            known.iter().position(|field| field == name).ok_or_else(unknown)
        };
        let bound: Vec<usize> = names.iter().map(field_for).collect::<Result<_, _>>()?;
        let statement = Template::new(
            head.to_owned(),
            pieces.join(HOLE),
            row_start.map(|_| "\n,"),
            String::new(),
        );
        let (verb, table) = verb_and_table(&self.sql, dialect);
        let mut typed = Vec::new();
        if let Some(table) = table
            && let Some(catalog) = session.catalog(&table).await?
        {
            let with_type = |&field: &usize| {
                let column = catalog
                    .columns
                    .iter()
                    .find(|column| column.name.eq_ignore_ascii_case(fields[field].0))?;
                dialect.decimals_are_text.then(|| (field, column.sql_type.clone()))
            };
            typed.extend(bound.iter().filter_map(with_type));
            let added = row_start.map_or(0, |_| context.committed().written);
            refuse_unsafe_table(
                session,
                &table,
                catalog.rolls_back,
                if catalog.keeps_rows { added } else { 0 },
            )
            .await?;
        }
        let must_find_rows = !self.allows_missing && (verb == "UPDATE" || verb == "DELETE");
        let target = Target { statement, columns: Vec::new(), bulk_load: None };
        self.prepared = Some(Prepared {
            target,
            takes_many_rows: row_start.is_some(),
            must_find_rows,
            fields,
            bound,
            typed,
        });
        Ok(())
    }

    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), DbErr> {
        let (tx, prepared) =
            context.transaction::<Tx>().zip(self.prepared.as_ref()).ok_or_else(not_opened)?;
        for (field, sql_type) in &prepared.typed {
            let (name, get) = &prepared.fields[*field];
            for (index, item) in items.iter().enumerate() {
                self.failed_at = Some(index);
                check_fits(&get(item), name, sql_type)?;
            }
        }
        let at_once = if prepared.takes_many_rows { items.len().max(1) } else { 1 };
        for (index, items) in items.chunks(at_once).enumerate() {
            self.failed_at = (at_once == 1).then_some(index);
            let value = |row: usize, parameter: usize| {
                (prepared.fields[prepared.bound[parameter]].1)(&items[row])
            };
            if inside!(tx, write(&prepared.target, Rows { count: items.len(), value: &value }))?
                == 0
                && prepared.must_find_rows
            {
                return Err(DbErr::RecordNotUpdated);
            }
        }
        Ok(())
    }

    fn overwrites(&self) -> bool {
        !self.prepared.as_ref().is_some_and(|prepared| prepared.takes_many_rows)
    }

    fn suspect(&self, _: &DbErr) -> Option<usize> {
        self.failed_at
    }
}
