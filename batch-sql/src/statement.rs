//! `run_sql`: a ready-made tasklet that runs SQL.

use crate::Tx;
use batch_core::{BoxError, Context, Resources, StepHead, Tasklet, WriteCount};
use sea_orm::{ConnectionTrait, DbErr, Statement, Value};

/// A tasklet that runs SQL exactly once, and returns how many rows it changed.
///
/// With `values`, `sql` is one statement with placeholders, such as `CALL close_day($1)`. Without values, `sql` may
/// hold several statements. To use `run_sql` twice in a job, give each tasklet a `.key(..)`.
pub fn run_sql(
    sql: impl Into<String>,
    values: impl IntoIterator<Item = Value>,
) -> Tasklet<impl AsyncFnOnce(&Resources, &Context<'_>) -> Result<u64, BoxError>, u64> {
    let (sql, values): (String, Vec<_>) = (sql.into(), values.into_iter().collect());
    let shown: Vec<_> = values.iter().map(ToString::to_string).collect();
    let head = StepHead::new("run-sql").argument("sql", &sql).argument("values", &shown);
    let run = async move |_: &Resources, context: &Context<'_>| {
        let tx = context.get::<Tx>()?;
        let before = total_changes(tx).await?;
        let result = match values.is_empty() {
            true => tx.execute_unprepared(&sql).await?,
            false => {
                tx.execute_raw(Statement::from_sql_and_values(
                    tx.get_database_backend(),
                    sql,
                    values,
                ))
                .await?
            }
        };
        let counted =
            total_changes(tx).await?.zip(before).map(|(now, before)| now.abs_diff(before));
        let changed = counted.unwrap_or(result.rows_affected());
        context.get::<WriteCount>()?.add(changed);
        Ok(changed)
    };
    Tasklet::new(head, run).in_transaction(true)
}

async fn total_changes(tx: &Tx) -> Result<Option<i64>, DbErr> {
    let Some(select) = tx.session.dialect().total_changes else { return Ok(None) };
    let total = Statement::from_string(tx.get_database_backend(), select);
    tx.query_one_raw(total).await?.map(|row| row.try_get_by_index(0)).transpose()
}
