use crate::{
    Tx,
    backend::{self, Rows},
    error::fatal,
    session::{Session, drive},
    shape::{Shape, Target},
    tx::inside,
};
use batch_core::{
    BoxError, Context, Destination, Position, Writer, fault::Refusal, store::grouped,
};
use sea_orm::{DbErr, EntityTrait, Iterable, ModelTrait, Values};

/// Inserts an entity's models into its table, exactly once.
///
/// On PostgreSQL it uses binary COPY wherever that gives the result of `INSERT`.
pub fn insert<E: EntityTrait>() -> Insert<E> {
    Insert { columns: E::Column::iter().collect(), creates_table: false, target: None }
}

/// The writer that [`insert`] returns.
#[must_use]
pub struct Insert<E: EntityTrait> {
    columns: Vec<E::Column>,
    creates_table: bool,
    target: Option<Target>,
}

impl<E: EntityTrait> Insert<E> {
    /// Creates the table from the entity if it is missing. On SQLite, decimals become text columns.
    pub fn create_table(self) -> Self {
        Self { creates_table: true, ..self }
    }
}

impl<E: EntityTrait<Model: 'static>> Writer<E::Model> for Insert<E> {
    type Error = DbErr;
    const DESTINATION: Destination = Destination::Database;

    async fn open(&mut self, _: Option<&Position>, context: &Context<'_>) -> Result<(), BoxError> {
        let session = &context.get::<Tx>()?.session;
        let shape = Shape::of::<E>(session.dialect());
        self.target =
            Some(open(session, &shape, self.creates_table, context.committed().written).await?);
        Ok(())
    }

    async fn write(&mut self, items: &[E::Model], context: &Context<'_>) -> Result<(), DbErr> {
        let value = |row: usize, column: usize| items[row].get(self.columns[column]);
        write(context, self.target.as_ref(), Rows { count: items.len(), value: &value }).await
    }

    fn suspect(&self, error: &DbErr) -> Option<usize> {
        backend::suspect(error, self.target.as_ref()?)
    }
}

async fn open(
    session: &Session,
    shape: &Shape,
    creates_table: bool,
    written: u64,
) -> Result<Target, BoxError> {
    if creates_table && session.catalog(&shape.quoted_name).await?.is_none() {
        let creation = async {
            drive!(session, lock_schema())?;
            if session.catalog(&shape.quoted_name).await?.is_none() {
                let ddl = session.driver().await?.0.creation(shape);
                drive!(session, script(&ddl))?;
            }
            Ok(())
        };
        session.transaction(true, creation).await?;
    }
    let target =
        shape.locate(session, "create it, or call `.create_table()` on the writer").await?;
    // A crash of the server empties an unlogged table, and leaves the checkpoint.
    let any_row = format!("SELECT 1 FROM {} LIMIT 1", shape.quoted_name);
    if written > 0
        && target.keeps_rows
        && drive!(session, query(any_row, Values(Vec::new())))?.is_empty()
    {
        let (written, table) = (grouped(written), &shape.name);
        return Err(Refusal(format!(
            "{written} records were committed to `{table}`, and it is now empty"
        ))
        .into());
    }
    Ok(target)
}

async fn write(
    context: &Context<'_>,
    target: Option<&Target>,
    rows: Rows<'_>,
) -> Result<(), DbErr> {
    let (Some(tx), Some(target)) = (context.transaction::<Tx>(), target) else {
        return Err(fatal("the writer has not been opened"));
    };
    inside!(tx, insert(target, rows))
}
