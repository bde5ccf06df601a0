//! Runs a statement of the user's own for each item.

use super::{
    not_opened, reach, refuse_unsafe_table,
    sending::{NoRow, Sender},
};
use crate::{
    Tx,
    error::fatal,
    fit::{Misfit, Rounding},
    items::Items,
    parameters,
    session::{Session, call_driver},
    shape::Target,
    template::{Template, VALUE_MARK},
    text::{Named, code_of, start_of_only_row, words},
    tokens::verb_and_table,
    tx::refuse_transaction_control,
};
use batch_core::{BoxError, Context, Destination, Position, Reach, Writer};
use sea_orm::{DbErr, EntityTrait, IdenStatic, Iterable, ModelTrait, Value, Values};

/// A function that reads one field of an item.
pub type Getter<I> = Box<dyn Fn(&I) -> Value + Send>;

/// An item whose fields [`execute`] can bind. Every sea-orm `Model` implements this trait, and other structs can derive
/// it.
#[diagnostic::on_unimplemented(
    message = "the fields of `{Self}` cannot be bound to parameters",
    note = "give it `#[derive(Fields)]`"
)]
pub trait Fields {
    /// Each field's name, and a function that reads its value.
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

/// Runs `sql` for each item, in order. A parameter such as `:id` is bound to the item's field of that name.
///
/// An `UPDATE` or `DELETE` that finds no row is a `StaleWrite`.
pub fn execute<I>(sql: impl Into<String>) -> Execute<I> {
    Execute {
        sql: sql.into(),
        allows_missing: false,
        is_in_bulk: false,
        rounding: None,
        prepared: None,
        sender: Sender::default(),
    }
}

/// The writer that [`execute`] returns.
#[must_use]
pub struct Execute<I> {
    sql: String,
    allows_missing: bool,
    is_in_bulk: bool,
    rounding: Option<Rounding>,
    prepared: Option<Prepared<I>>,
    sender: Sender,
}

struct Prepared<I> {
    target: Target,
    is_plain_insert: bool,
    no_row: NoRow,
    reach: Reach,
    table: Option<String>,
    fields: Vec<(&'static str, Getter<I>)>,
    /// The index in `fields` for each parameter.
    bound: Vec<usize>,
}

impl<I> Execute<I> {
    /// Counts an item as written, instead of failing, if its statement finds no row.
    pub fn allow_missing(self) -> Self {
        Self { allows_missing: true, ..self }
    }

    /// Sends a plain `INSERT … VALUES` for many rows at once even if it calls your functions or the table has triggers.
    ///
    /// The functions and triggers may then see all of those rows at once, or none of them.
    pub fn in_bulk(self) -> Self {
        Self { is_in_bulk: true, ..self }
    }

    /// Rounds a number that goes straight into a column with fewer decimal places, and gives a float column the nearest
    /// float. Without this, such an item is an `InvalidValue`.
    pub fn round(self, rounding: Rounding) -> Self {
        Self { rounding: Some(rounding), ..self }
    }
}

/// Whether the statement calls a function of the user's that may read tables.
async fn calls_user_function(session: &Session, row: &str) -> Result<bool, DbErr> {
    let Some(select) = session.dialect().user_functions.filter(|_| row.matches('(').count() > 1)
    else {
        return Ok(false);
    };
    let named: Vec<_> = words(row).collect();
    let functions = call_driver!(session, query(select.to_owned(), Values(Vec::new())))?;
    let names = functions.iter().filter_map(|function| function.try_get_by_index::<String>(0).ok());
    Ok({ names }.any(|name| named.contains(&name.to_ascii_uppercase())))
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
            pieces.join(VALUE_MARK),
            row_start.map(|_| "\n,"),
            String::new(),
        );
        let (verb, table) = verb_and_table(&self.sql, dialect);
        let calls_function = !self.is_in_bulk && calls_user_function(session, row).await?;
        let code = code_of(&self.sql, dialect);
        let reads_others = words(&code).any(|word| {
            ["SELECT", "JOIN", "USING"].contains(&&*word) || (word == "FROM" && verb == "UPDATE")
        });
        let mut no_row = match &*verb {
            "UPDATE" | "DELETE" if !self.allows_missing => NoRow::Stale,
            "INSERT" if row_start.is_none() => NoRow::Dropped,
            _ => NoRow::Written,
        };
        let name = table.as_ref().map(|table| {
            table.rsplit('.').next().unwrap_or_default().replace(dialect.quote, "").to_lowercase()
        });
        let mut reached = Reach::AnyTable;
        self.sender.goes_singly = row_start.is_none() || calls_function;
        if let Some(table) = table
            && let Some(catalog) = session.catalog(&table).await?
        {
            let added = row_start.map_or(0, |_| context.committed().written);
            let behaviour = &catalog.behaviour;
            refuse_unsafe_table(session, &table, behaviour, added).await?;
            self.sender.goes_singly |= behaviour.statement_triggers.insert && !self.is_in_bulk;
            if verb == "INSERT" && (behaviour.may_drop_rows || !behaviour.counts_rows) {
                no_row = if behaviour.counts_rows { NoRow::Dropped } else { NoRow::Written };
            }
            if let Some(name) = name.as_ref().filter(|_| !calls_function && !reads_others) {
                reached = reach(name, behaviour, self.is_in_bulk);
            }
        }
        let mut fits =
            parameters::fits(session, &[head, &pieces.join(VALUE_MARK)].concat()).await?;
        fits.iter_mut().for_each(|fit| fit.rounding = self.rounding);
        let ignores_errors = words(&code).any(|word| word == "IGNORE");
        let target = Target { fits, ignores_errors, ..Target::new(statement, Vec::new(), None) };
        self.prepared = Some(Prepared {
            target,
            is_plain_insert: row_start.is_some(),
            no_row,
            reach: reached,
            table: name,
            fields,
            bound,
        });
        Ok(())
    }

    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), DbErr> {
        let (tx, prepared) =
            context.transaction::<Tx>().zip(self.prepared.as_ref()).ok_or_else(not_opened)?;
        self.sender.start_write();
        let value = |row: usize, parameter: usize| {
            let (_, get) = &prepared.fields[prepared.bound[parameter]];
            prepared.target.fits[parameter].apply(get(&items[row]), row)
        };
        let rows = Items { count: items.len(), value: &value };
        self.sender.send(tx, &prepared.target, rows, 0, prepared.no_row).await
    }

    fn overwrites(&self) -> bool {
        !self.prepared.as_ref().is_some_and(|prepared| prepared.is_plain_insert)
    }

    fn suspect(&self, error: &DbErr) -> Option<usize> {
        self.sender.failed_at.or_else(|| Misfit::item_in(error))
    }

    fn reach(&self) -> Reach {
        self.prepared.as_ref().map_or(Reach::Unknown, |prepared| prepared.reach.clone())
    }

    fn target(&self) -> Option<String> {
        self.prepared.as_ref()?.table.clone()
    }

    fn dropped(&self) -> &[usize] {
        &self.sender.dropped
    }
}
