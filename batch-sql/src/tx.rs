use crate::{
    error::fatal,
    lookup::parts,
    session::{Session, drive, from_json, storable, to_json, values},
};
use async_trait::async_trait;
use batch_core::{
    BoxError, Context, Handle, Reject,
    fault::{self, Fatal},
    store::{Checkpoint, Owner, Replay, Transaction},
};
use sea_orm::{ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement};
use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicI64, Ordering::Relaxed},
};

const REJECTS_PER_STATEMENT: usize = 50;

/// The transaction of a chunk or a tasklet. Any sea-orm query can run in it.
///
/// The engine commits it, together with the checkpoint. Statements that would end it are refused.
pub struct Tx {
    pub(crate) session: Session,
    owner: Owner,
    /// Grows with each claim and commit, so that only one who knows the stored state can change it.
    fence: AtomicI64,
    /// The first error since the transaction was last sound, to explain those that follow from it.
    first_error: Mutex<Option<DbErr>>,
}

/// Calls the driver inside the transaction.
macro_rules! inside {
    ($tx:expr, $($call:tt)*) => {
        match $tx.ensure_alive().await {
            Ok(()) => $tx.explain($crate::session::drive!($tx.session, $($call)*)),
            Err(error) => Err(error),
        }
    };
}
pub(crate) use inside;

impl Tx {
    pub(crate) async fn claim(
        session: Session,
        owner: &Owner,
        fresh: &Checkpoint,
    ) -> Result<(Self, Checkpoint), DbErr> {
        drive!(session, displace(owner))?;
        // A write waits for a COMMIT that is in flight, where a read would return the old position.
        let sql = "INSERT INTO BATCH_CHECKPOINT (INSTANCE_UUID, STEP_NAME, JOB_EXECUTION_ID, FENCE, STATE) \
                   VALUES (?, ?, ?, 1, ?) ON CONFLICT (INSTANCE_UUID, STEP_NAME) DO UPDATE \
                   SET FENCE = BATCH_CHECKPOINT.FENCE + 1, JOB_EXECUTION_ID = excluded.JOB_EXECUTION_ID \
                   WHERE BATCH_CHECKPOINT.JOB_EXECUTION_ID <= excluded.JOB_EXECUTION_ID RETURNING FENCE, STATE";
        let row = values![&owner.instance, &owner.step, owner.execution, to_json(fresh)?];
        let claimed = session.transaction(true, session.fetch(sql, row)).await?;
        let (fence, state): (i64, String) =
            claimed.first().ok_or_else(taken_over)?.try_get_many_by_index()?;
        let tx = Self {
            session,
            owner: owner.clone(),
            fence: fence.into(),
            first_error: Mutex::default(),
        };
        Ok((tx, from_json(&state)?))
    }

    fn first_error(&self) -> std::sync::MutexGuard<'_, Option<DbErr>> {
        self.first_error.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn ensure_alive(&self) -> Result<(), DbErr> {
        if self.session.driver().await?.0.transaction_has_ended() {
            Err(self.ended())
        } else {
            Ok(())
        }
    }

    pub(crate) fn explain<T>(&self, result: Result<T, DbErr>) -> Result<T, DbErr> {
        let Err(error) = result else {
            *self.first_error() = None;
            return result;
        };
        if self.first_error().is_some()
            && fault::is::<Fatal>(&error)
            && self.session.lost().is_none()
        {
            return Err(self.ended());
        }
        *self.first_error() = Some(error.clone());
        Err(error)
    }

    fn ended(&self) -> DbErr {
        let cause =
            self.first_error().as_ref().map(|error| format!(" ({})", fault::describe(error)));
        fatal(format!(
            "an SQL error has ended the transaction{}, and the code went on; return such errors with `?`",
            cause.unwrap_or_default()
        ))
    }

    async fn insert_rejects(&self, rejects: &[Reject]) -> Result<(), DbErr> {
        let Owner { instance, step, execution } = &self.owner;
        let sql = format!(
            "INSERT INTO BATCH_REJECT (INSTANCE_UUID, STEP_NAME, JOB_EXECUTION_ID, RECORD_NUMBER, \
             LINE_NUMBER, SOURCE_NAME, PHASE, ERROR_CLASS, MESSAGE, RECORD) VALUES {}",
            vec!["(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"; rejects.len()].join(", ")
        );
        let rows = rejects.iter().flat_map(
            |Reject { number, line, source, phase, class, message, record, .. }| {
                let (source, message) = (storable(source), storable(message));
                values![
                    instance,
                    step,
                    *execution,
                    *number,
                    *line,
                    source,
                    phase.to_string(),
                    class,
                    message,
                    &record[..]
                ]
            },
        );
        let rows = sea_orm::Values(rows.collect());
        inside!(self, execute(self.session.own_sql(&sql), rows)).map(drop)
    }
}

fn taken_over() -> DbErr {
    fatal("a later execution has taken over this step")
}

fn refuse_transaction_control(sql: &str) -> Result<(), DbErr> {
    let mut words =
        sql.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    let first = words.next().unwrap_or_default();
    let is_control = ["BEGIN", "START", "COMMIT", "END", "ABORT", "ROLLBACK"]
        .iter()
        .any(|word| first.eq_ignore_ascii_case(word));
    if is_control && !words.take(2).any(|word| word.eq_ignore_ascii_case("TO")) {
        return Err(fatal(format!(
            "`Tx` is committed with the checkpoint, so it cannot run {first}"
        )));
    }
    Ok(())
}

impl Handle for Tx {
    const IN_TRANSACTION: bool = true;

    fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
        context.transaction()
    }
}

#[async_trait]
impl ConnectionTrait for Tx {
    fn get_database_backend(&self) -> DbBackend {
        self.session.dialect().kind
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        let (sql, values) = parts(statement);
        refuse_transaction_control(&sql)?;
        inside!(self, execute(sql, values))
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        refuse_transaction_control(sql)?;
        inside!(self, script(sql))
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let (sql, values) = parts(statement);
        refuse_transaction_control(&sql)?;
        inside!(self, query(sql, values))
    }
}

#[async_trait]
impl Transaction for Tx {
    async fn begin(&self, durable: bool) -> Result<(), BoxError> {
        *self.first_error() = None;
        Ok(drive!(self.session, begin(durable))?)
    }

    async fn savepoint(&self) -> Result<(), BoxError> {
        Ok(inside!(self, script("SAVEPOINT batch_window")).map(drop)?)
    }

    async fn release(&self) -> Result<(), BoxError> {
        Ok(inside!(self, script("RELEASE batch_window")).map(drop)?)
    }

    async fn rollback_to_savepoint(&self) -> Result<(), BoxError> {
        Ok(inside!(self, script("ROLLBACK TO batch_window; RELEASE batch_window")).map(drop)?)
    }

    async fn check_constraints(&self) -> Result<(), BoxError> {
        Ok(inside!(self, check_constraints())?)
    }

    async fn store(&self, rejects: &[Reject]) -> Result<(), BoxError> {
        for rejects in rejects.chunks(REJECTS_PER_STATEMENT) {
            self.insert_rejects(rejects).await?;
        }
        Ok(())
    }

    async fn resolve(&self, replay: &Replay, numbers: &[u64]) -> Result<(), BoxError> {
        for numbers in numbers.chunks(REJECTS_PER_STATEMENT) {
            let sql = self.session.own_sql(&format!(
                "UPDATE BATCH_REJECT SET RESOLVED_BY = ? WHERE INSTANCE_UUID = ? AND STEP_NAME = ? \
                 AND RESOLVED_BY IS NULL AND RECORD_NUMBER IN ({})",
                vec!["?"; numbers.len()].join(", ")
            ));
            let mut row = values![self.owner.execution, &replay.instance, &replay.stored_as];
            row.extend(numbers.iter().map(|&number| sea_orm::Value::from(number)));
            if inside!(self, execute(sql, sea_orm::Values(row)))?.rows_affected()
                != numbers.len() as u64
            {
                return Err(
                    fatal("another replay has resolved some of these rejects meanwhile").into()
                );
            }
        }
        Ok(())
    }

    async fn commit(&self, checkpoint: &Checkpoint, more: bool) -> Result<(), BoxError> {
        // Last, and awaited: it also fails in an aborted transaction, whose COMMIT would not.
        let sql = self.session.own_sql(
            "UPDATE BATCH_CHECKPOINT SET STATE = ?, FENCE = FENCE + 1 \
             WHERE INSTANCE_UUID = ? AND STEP_NAME = ? AND JOB_EXECUTION_ID = ? AND FENCE = ?",
        );
        let Owner { instance, step, execution } = &self.owner;
        let row =
            values![to_json(checkpoint)?, instance, step, *execution, self.fence.load(Relaxed)];
        if inside!(self, execute(sql, sea_orm::Values(row)))?.rows_affected() != 1 {
            return Err(taken_over().into());
        }
        drive!(self.session, commit(more))?;
        self.fence.fetch_add(1, Relaxed);
        Ok(())
    }

    async fn rollback(&self) {
        self.session.rollback().await;
    }

    fn lost(&self) -> Option<BoxError> {
        Some(self.session.lost()?.clone().into())
    }

    async fn close(&self) {
        self.session.close().await;
    }
}
