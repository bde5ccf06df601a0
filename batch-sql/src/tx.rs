//! `Tx`: the transaction in which a step's data, rejects and checkpoint are committed together.

use crate::{
    dialect::Dialect,
    error::fatal,
    fit::Fit,
    items::is_instant,
    parameters,
    session::{Session, call_driver, from_json, parts, storable, to_json, values},
    text::{code_of, words},
};
use async_trait::async_trait;
use batch_core::{
    __private::locked,
    BoxError, Context, Handle, Position, Reject,
    fault::{self, Fatal},
    store::{Checkpoint, Owner, Replay, Transaction},
};
use sea_orm::{
    ConnectionTrait, DbBackend, DbErr, ExecResult, QueryResult, Statement, Value, Values,
};
use std::{
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

const REJECTS_PER_STATEMENT: usize = 50;

/// A reject of at least this many bytes gets its own statement, since a server may limit a statement's size.
const LARGE_REJECT: usize = 16 << 10;

/// For how many of the user's statements the columns of their parameters are remembered.
const STATEMENTS_KEPT: usize = 100;

const INSERT_CHECKPOINT: &str = "INSERT INTO BATCH_CHECKPOINT (INSTANCE_UUID, STEP_NAME, JOB_EXECUTION_ID, FENCE, STATE) VALUES (?, ?, ?, 1, ?)";

/// The statement that stores a note, and replaces any note that has the same key.
pub(crate) fn store_note(dialect: &Dialect) -> String {
    let replacing = dialect.replacing(&["INSTANCE_UUID", "STEP_NAME"], &["STATE"]);
    format!("{INSERT_CHECKPOINT} {replacing}, FENCE = BATCH_CHECKPOINT.FENCE + 1")
}

/// The transaction of a chunk or a tasklet. Any sea-orm query can run in it.
///
/// The engine commits the transaction, together with the checkpoint. Statements that would end the transaction are
/// refused.
pub struct Tx {
    pub(crate) session: Session,
    owner: Owner,
    /// The checkpoint's fence. It grows with each claim and commit, and a commit must match it, so an owner that has
    /// been replaced cannot commit.
    fence: AtomicI64,
    /// How many savepoints are set. Each has its own name, since MySQL replaces a savepoint that has the same name.
    savepoints: AtomicI64,
    /// The error that may have aborted the transaction, kept to explain the errors that follow from it. A successful
    /// statement clears it.
    first_error: Mutex<Option<DbErr>>,
    /// The columns of each statement's parameters, for statements that bind instants on a server with its own zone.
    fits: Mutex<HashMap<String, Vec<Fit>>>,
}

/// Calls the driver inside the transaction.
macro_rules! in_transaction {
    ($tx:expr, $($call:tt)*) => {
        match $tx.ensure_alive().await {
            Ok(()) => $tx.explain($crate::session::call_driver!($tx.session, $($call)*)),
            Err(error) => Err(error),
        }
    };
}
pub(crate) use in_transaction;

impl Tx {
    pub(crate) async fn claim(
        session: Session,
        owner: &Owner,
        fresh: &Checkpoint,
    ) -> Result<(Self, Checkpoint), DbErr> {
        call_driver!(session, take_over(owner, &session.own_sql("BATCH_CHECKPOINT")))?;
        // Claim with a write, which waits for any COMMIT in flight. A read would return the old position.
        let (dialect, stored) = (session.dialect(), "BATCH_CHECKPOINT.JOB_EXECUTION_ID");
        let ours = (dialect.incoming)("JOB_EXECUTION_ID");
        let sql = format!(
            "{INSERT_CHECKPOINT} {} FENCE = BATCH_CHECKPOINT.FENCE + CASE WHEN {stored} <= {ours} THEN 1 ELSE 0 END, \
             JOB_EXECUTION_ID = CASE WHEN {stored} <= {ours} THEN {ours} ELSE {stored} END",
            (dialect.on_conflict)("INSTANCE_UUID, STEP_NAME")
        );
        let row = values![&owner.instance, &owner.step, owner.execution, to_json(fresh)?];
        let found =
            ("BATCH_CHECKPOINT WHERE INSTANCE_UUID = ? AND STEP_NAME = ?", row[..2].to_vec());
        let claim = session.change_returning(&sql, row, "FENCE, STATE, JOB_EXECUTION_ID", found);
        let claimed = session.transaction(true, claim).await?;
        let (fence, state, execution): (i64, String, i64) =
            claimed.first().ok_or_else(taken_over)?.try_get_many_by_index()?;
        if execution != owner.execution {
            return Err(taken_over());
        }
        let tx = Self {
            session,
            owner: owner.clone(),
            fence: fence.into(),
            savepoints: 0.into(),
            first_error: Mutex::default(),
            fits: Mutex::default(),
        };
        Ok((tx, from_json(&state)?))
    }

    fn first_error(&self) -> std::sync::MutexGuard<'_, Option<DbErr>> {
        locked(&self.first_error)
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

    /// Runs a statement on our own tables, and returns how many rows it changed.
    async fn change(&self, template: &str, values: Vec<Value>) -> Result<u64, DbErr> {
        Ok(in_transaction!(self, execute(self.session.own_sql(template), Values(values)))?
            .rows_affected())
    }

    /// The values with each instant in the form of its column, if the statement would otherwise have to run in UTC.
    async fn placed_instants(&self, sql: &str, values: &Values) -> Result<Option<Values>, DbErr> {
        if !values.0.iter().any(is_instant) || !self.session.driver().await?.0.is_zoned() {
            return Ok(None);
        }
        if let Some(fits) = locked(&self.fits).get(sql) {
            return Ok(parameters::place_instants(values, fits));
        }
        let (fits, mut known) =
            (parameters::positional_fits(&self.session, sql).await?, locked(&self.fits));
        if known.len() >= STATEMENTS_KEPT {
            known.clear();
        }
        Ok(parameters::place_instants(values, known.entry(sql.to_owned()).or_insert(fits)))
    }

    async fn script(&self, sql: &str) -> Result<(), BoxError> {
        Ok(in_transaction!(self, script(sql)).map(drop)?)
    }

    async fn replace_bookmark(&self, name: &str, from: String, to: String) -> Result<bool, DbErr> {
        let sql = "UPDATE BATCH_CHECKPOINT SET STATE = ? WHERE INSTANCE_UUID = ? AND STEP_NAME = ? AND STATE = ?";
        Ok(self.change(sql, values![to, Checkpoint::BOOKMARKS, name, from]).await? == 1)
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
        self.change(&sql, rows.collect()).await.map(drop)
    }
}

fn taken_over() -> DbErr {
    fatal("a later execution has taken over this step")
}

/// Refuses SQL that would begin or end a transaction. Only the first statement is checked, since later statements may
/// be inside the body of a trigger or procedure.
pub(crate) fn refuse_transaction_control(sql: &str, dialect: &Dialect) -> Result<(), DbErr> {
    let code = code_of(&sql[..sql.floor_char_boundary(256)], dialect);
    let mut words = words(&code);
    let first = words.next().unwrap_or_default();
    let is_control = ["BEGIN", "START", "COMMIT", "END", "ABORT", "ROLLBACK"].contains(&&*first);
    if is_control && !words.take(2).any(|word| word == "TO" || word == "NOT") {
        return Err(fatal(format!(
            "`Tx` is committed with the checkpoint, so it cannot run {first}"
        )));
    }
    Ok(())
}

impl Handle for Tx {
    type IsOutside = batch_core::__private::No;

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
        refuse_transaction_control(&sql, self.session.dialect())?;
        match self.placed_instants(&sql, &values).await? {
            Some(placed) => in_transaction!(self, execute_in_zone(sql, placed)),
            None => in_transaction!(self, execute(sql, values)),
        }
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        refuse_transaction_control(sql, self.session.dialect())?;
        in_transaction!(self, script(sql))
    }

    async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
        Ok(self.query_all_raw(statement).await?.into_iter().next())
    }

    async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
        let (sql, values) = parts(statement);
        refuse_transaction_control(&sql, self.session.dialect())?;
        in_transaction!(self, query(sql, values))
    }
}

#[async_trait]
impl Transaction for Tx {
    async fn begin(&self, durable: bool) -> Result<(), BoxError> {
        *self.first_error() = None;
        self.savepoints.store(0, Relaxed);
        Ok(call_driver!(self.session, begin(durable))?)
    }

    async fn savepoint(&self) -> Result<(), BoxError> {
        let depth = self.savepoints.fetch_add(1, Relaxed) + 1;
        self.script(&format!("SAVEPOINT batch_{depth}")).await
    }

    async fn release(&self) -> Result<(), BoxError> {
        let depth = self.savepoints.fetch_sub(1, Relaxed);
        self.script(&format!("RELEASE SAVEPOINT batch_{depth}")).await
    }

    async fn rollback_to_savepoint(&self) -> Result<(), BoxError> {
        let depth = self.savepoints.fetch_sub(1, Relaxed);
        let name = format!("SAVEPOINT batch_{depth}");
        self.script(&format!("ROLLBACK TO {name}; RELEASE {name}")).await
    }

    async fn check_constraints(&self) -> Result<(), BoxError> {
        Ok(in_transaction!(self, check_constraints())?)
    }

    async fn store(&self, rejects: &[Reject]) -> Result<(), BoxError> {
        let is_small = |reject: &Reject| reject.record.len() + reject.message.len() < LARGE_REJECT;
        let runs = rejects.chunk_by(|one, next| is_small(one) && is_small(next));
        for rejects in runs.flat_map(|run| run.chunks(REJECTS_PER_STATEMENT)) {
            self.insert_rejects(rejects).await?;
        }
        Ok(())
    }

    async fn resolve(&self, replay: &Replay, numbers: &[u64]) -> Result<(), BoxError> {
        for numbers in numbers.chunks(REJECTS_PER_STATEMENT) {
            let sql = format!(
                "UPDATE BATCH_REJECT SET RESOLVED_BY = ? WHERE INSTANCE_UUID = ? AND STEP_NAME = ? \
                 AND RESOLVED_BY IS NULL AND RECORD_NUMBER IN ({})",
                vec!["?"; numbers.len()].join(", ")
            );
            let mut row = values![self.owner.execution, &replay.instance, &replay.stored_as];
            row.extend(numbers.iter().map(|&number| Value::from(number)));
            if self.change(&sql, row).await? != numbers.len() as u64 {
                return Err(
                    fatal("another replay has resolved some of these rejects meanwhile").into()
                );
            }
        }
        Ok(())
    }

    async fn note(&self, key: &str, value: serde_json::Value) -> Result<(), BoxError> {
        let row = values![&self.owner.instance, key, 0_i64, to_json(&Checkpoint::of_note(value))?];
        Ok(self.change(&store_note(self.session.dialect()), row).await.map(drop)?)
    }

    async fn move_bookmark(
        &self,
        name: &str,
        from: Option<&Position>,
        to: &Position,
    ) -> Result<bool, BoxError> {
        let stored = |position| to_json(&Checkpoint::of_bookmark(position));
        let Some(from) = from else {
            let row = values![Checkpoint::BOOKMARKS, name, self.owner.execution, stored(to)?];
            return match self.change(INSERT_CHECKPOINT, row).await {
                Err(error) if fault::is::<fault::UniqueViolation>(&error) => Ok(false),
                inserted => Ok(inserted? == 1),
            };
        };
        if self.replace_bookmark(name, stored(from)?, stored(to)?).await? {
            return Ok(true);
        }
        // An earlier version of the program may have serialized the same position differently, so compare parsed
        // values.
        let sql = self.session.own_sql(
            "SELECT STATE FROM BATCH_CHECKPOINT WHERE INSTANCE_UUID = ? AND STEP_NAME = ?",
        );
        let rows = in_transaction!(self, query(sql, Values(values![Checkpoint::BOOKMARKS, name])))?;
        let Some(text) = rows.first().map(|row| row.try_get_by_index::<String>(0)).transpose()?
        else {
            return Ok(false);
        };
        Ok(from_json::<Checkpoint>(&text)?.reader.as_ref() == Some(from)
            && self.replace_bookmark(name, text, stored(to)?).await?)
    }

    async fn commit(&self, checkpoint: &Checkpoint, more: bool) -> Result<(), BoxError> {
        let sql = self.session.own_sql(
            "UPDATE BATCH_CHECKPOINT SET STATE = ?, FENCE = FENCE + 1 \
             WHERE INSTANCE_UUID = ? AND STEP_NAME = ? AND JOB_EXECUTION_ID = ? AND FENCE = ?",
        );
        let Owner { instance, step, execution } = &self.owner;
        let row =
            values![to_json(checkpoint)?, instance, step, *execution, self.fence.load(Relaxed)];
        let has_changed = match checkpoint.is_private() {
            true => in_transaction!(self, commit_bound(sql, Values(row), more)),
            false => in_transaction!(self, commit_inlined(sql, Values(row), more)),
        };
        if !has_changed? {
            return Err(taken_over().into());
        }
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
