//! The history, in tables that Spring Batch's queries can read.

use crate::{
    SqlDatabase, Tables,
    error::fatal,
    session::{Session, drive, from_json, from_word, storable, to_json, values},
};
use async_trait::async_trait;
use batch_core::{
    BoxError, Failure, Launch, Status,
    store::{
        Database, Execution, Instance, Lock, Override, Parameter, Replay, Repository, Signal,
        StepRecord, Trigger,
    },
};
use chrono::{DateTime, TimeDelta, Utc};
use sea_orm::{DbErr, QueryResult, Value};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

/// An owner that has been silent for this long is frozen or cut off.
const LEASE: TimeDelta = TimeDelta::seconds(30);

/// A killed owner's lock can outlive it for a moment.
const LOCK_TRIES: u32 = 20;
const LOCK_EVERY: Duration = Duration::from_millis(25);

/// After a longer gap between two tries, a lock may have changed hands.
const WATCHED_WITHOUT_GAP: Duration = Duration::from_secs(3);

const SHORT_CONTEXT_LENGTH: usize = 2500;

/// The job repository in a SQL database. Clones share their connection and locks.
#[derive(Clone)]
pub struct SqlRepository {
    database: SqlDatabase,
    /// The instances that this process owns, and the connection that holds each one's lock.
    locks: Arc<Mutex<HashMap<String, Weak<Session>>>>,
    /// Locks that another holds with nothing running: since when, and when that was last seen.
    idle_locks: Arc<Mutex<HashMap<String, (Instant, Instant)>>>,
}

#[derive(Serialize, Deserialize)]
struct ExecutionContext {
    parameters: Vec<Parameter>,
    failure: Option<Failure>,
    overrides: Vec<Override>,
    replay: Option<Replay>,
    trigger: Option<Trigger>,
    is_exclusive: bool,
}

impl SqlRepository {
    /// Connects, and creates or migrates the tables.
    pub async fn open(url: &str, tables: impl Into<Tables>) -> Result<Self, BoxError> {
        Self::inside(SqlDatabase::new(url, tables)?).await
    }

    /// Keeps the history in this database, and creates or migrates the tables.
    pub async fn inside(database: SqlDatabase) -> Result<Self, BoxError> {
        let database = database.with_history();
        database.prepare().await.map(|()| Self {
            database,
            locks: Arc::default(),
            idle_locks: Arc::default(),
        })
    }

    /// The statements that create a repository's tables in that database, if it is empty.
    pub fn ddl(database: SqlDatabase) -> String {
        database.with_history().ddl()
    }

    /// The database that it lives in.
    pub fn sql_database(&self) -> &SqlDatabase {
        &self.database
    }

    pub(crate) async fn fetch(
        &self,
        sql: &str,
        values: Vec<Value>,
    ) -> Result<Vec<QueryResult>, DbErr> {
        let values = &values;
        self.database
            .own
            .run(|session| async move { session.fetch(sql, values.clone()).await })
            .await
    }

    /// On a connection of the pool, so that a long listing holds up no heartbeat.
    async fn list(&self, sql: &str, values: Vec<Value>) -> Result<Vec<QueryResult>, DbErr> {
        let values = &values;
        self.database
            .lookup()
            .connection
            .run(|session| async move { session.fetch(sql, values.clone()).await })
            .await
    }

    async fn select(&self, rest: &str, values: Vec<Value>) -> Result<Vec<Execution>, DbErr> {
        let sql = format!(
            "SELECT {INSTANCE}, e.JOB_EXECUTION_ID, e.STATUS, e.EXIT_CODE, e.PROCESS, e.START_TIME, \
               e.LAST_UPDATED, e.END_TIME, c.SERIALIZED_CONTEXT, e.AWAITED \
             FROM BATCH_JOB_EXECUTION e JOIN BATCH_JOB_INSTANCE i ON i.JOB_INSTANCE_ID = e.JOB_INSTANCE_ID \
             JOIN BATCH_JOB_EXECUTION_CONTEXT c ON c.JOB_EXECUTION_ID = e.JOB_EXECUTION_ID {rest}"
        );
        self.fetch(&sql, values).await?.iter().map(execution).collect()
    }

    async fn newest_instance(&self, job: &str, identity: &str) -> Result<Option<Instance>, DbErr> {
        let sql = format!(
            "SELECT {INSTANCE} FROM BATCH_JOB_INSTANCE i WHERE JOB_NAME = ? AND IDENTITY_KEY = ? \
             ORDER BY GENERATION DESC LIMIT 1"
        );
        self.fetch(&sql, values![job, identity]).await?.first().map(instance).transpose()
    }

    /// Two repositories in one database may have jobs of one name.
    fn name_of(&self, lock: Lock<'_>) -> String {
        format!("{}{}", self.database.own.address.prefix.to_lowercase(), lock.name())
    }

    fn locks(&self) -> MutexGuard<'_, HashMap<String, Weak<Session>>> {
        self.locks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn lock_soon(&self, uuid: &str) -> Result<bool, DbErr> {
        for _ in 0..LOCK_TRIES {
            let try_once = |session: Arc<Session>| async move {
                // A connection is granted its own lock again, so other jobs of this process are checked here.
                let is_free = !self.locks().contains_key(uuid) && drive!(session, try_lock(uuid))?;
                Ok(is_free
                    && self.locks().insert(uuid.to_owned(), Arc::downgrade(&session)).is_none())
            };
            if self.database.own.run(try_once).await? {
                return Ok(true);
            }
            tokio::time::sleep(LOCK_EVERY).await;
        }
        Ok(false)
    }

    /// Locks end with their connection, so a new connection takes them again.
    async fn renew_locks(&self, session: &Arc<Session>) -> Result<(), DbErr> {
        let current = Arc::downgrade(session);
        let lapsed = |(uuid, holder): (&String, &Weak<Session>)| {
            (!holder.ptr_eq(&current)).then(|| uuid.clone())
        };
        let lapsed: Vec<_> = self.locks().iter().filter_map(lapsed).collect();
        for uuid in lapsed {
            if drive!(session, try_lock(&uuid))? {
                self.locks().insert(uuid, current.clone());
            }
        }
        Ok(())
    }

    /// By the database's clock, since the owner's may differ from ours.
    async fn has_gone_silent(&self, lock: Lock<'_>) -> Result<bool, DbErr> {
        let (condition, value) = match lock {
            Lock::Instance(instance) => ("i.JOB_INSTANCE_ID = ?", values![instance.id]),
            Lock::Job(job) => ("i.ENDING = '' AND i.JOB_NAME = ?", values![job]),
            Lock::Schedule(_) => return Ok(self.is_idle_for_long(lock)),
        };
        let sql = format!(
            "SELECT max(e.LAST_UPDATED), {{now}} FROM BATCH_JOB_INSTANCE i JOIN BATCH_JOB_EXECUTION e \
             ON e.JOB_INSTANCE_ID = i.JOB_INSTANCE_ID WHERE {condition} AND e.STATUS IN ('STARTED', 'STOPPING')"
        );
        let rows = self.fetch(&sql, value).await?;
        let (heard, now): (Option<DateTime<Utc>>, DateTime<Utc>) =
            only(&rows)?.try_get_many_by_index()?;
        Ok(heard.map_or_else(|| self.is_idle_for_long(lock), |heard| now - heard > LEASE))
    }

    /// A holder that froze just before or after its execution has no heartbeat to judge by.
    fn is_idle_for_long(&self, lock: Lock<'_>) -> bool {
        let mut idle = self.idle_locks.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|_, (_, seen)| seen.elapsed() < WATCHED_WITHOUT_GAP);
        let now = Instant::now();
        let (since, seen) = idle.entry(lock.name()).or_insert((now, now));
        *seen = now;
        TimeDelta::from_std(since.elapsed()).is_ok_and(|held| held > LEASE)
    }
}

#[async_trait]
impl Repository for SqlRepository {
    fn database(&self) -> Arc<dyn Database> {
        Arc::new(self.database.clone())
    }

    async fn instance(
        &self,
        job: &str,
        identity: &str,
        generation: i64,
    ) -> Result<Instance, BoxError> {
        let newest = self.newest_instance(job, identity).await?;
        if let Some(instance) = newest.filter(|instance| instance.generation >= generation) {
            return Ok(instance);
        }
        let sql = &format!(
            "INSERT INTO BATCH_JOB_INSTANCE (JOB_NAME, JOB_KEY, INSTANCE_UUID, IDENTITY_KEY, GENERATION) \
             VALUES (?, ?, ?, ?, ?) {} VERSION = BATCH_JOB_INSTANCE.VERSION",
            (self.database.own.address.backend.dialect().on_conflict)("JOB_NAME, JOB_KEY")
        );
        let key =
            if generation == 0 { identity.to_owned() } else { format!("{identity}-{generation}") };
        let row = &values![job, key, uuid::Uuid::new_v4().to_string(), identity, generation];
        // Starting its first execution makes it durable.
        let create = |session: Arc<Session>| async move {
            session.transaction(false, session.change(sql, row.clone())).await
        };
        self.database.own.run(create).await?;
        Ok(self.newest_instance(job, identity).await?.ok_or("the new instance has vanished")?)
    }

    async fn lock(&self, lock: Lock<'_>) -> Result<bool, BoxError> {
        let uuid = &*self.name_of(lock);
        if self.lock_soon(uuid).await? {
            self.idle_locks.lock().unwrap_or_else(PoisonError::into_inner).remove(&lock.name());
            return Ok(true);
        }
        if self.locks().contains_key(uuid) || !self.has_gone_silent(lock).await? {
            return Ok(false);
        }
        self.database.own.run(|session| async move { drive!(session, break_lock(uuid)) }).await?;
        Ok(self.lock_soon(uuid).await?)
    }

    async fn unlock(&self, lock: Lock<'_>) {
        let name = self.name_of(lock);
        let holder = self.locks().remove(&name).and_then(|holder| holder.upgrade());
        if let Some(session) = holder {
            // If this fails, the lock ends with the connection.
            drive!(session, unlock(&name)).ok();
        }
    }

    async fn execution(&self, id: i64) -> Result<Option<Execution>, BoxError> {
        Ok(self.select("WHERE e.JOB_EXECUTION_ID = ?", values![id]).await?.pop())
    }

    async fn executions(
        &self,
        job: Option<&str>,
        offset: u64,
        limit: u32,
    ) -> Result<Vec<Execution>, BoxError> {
        // Given `=`, PostgreSQL may walk back through every other job's executions.
        let filter = if job.is_some() {
            "WHERE OF_JOB BETWEEN ? AND ? ORDER BY OF_JOB DESC,"
        } else {
            "ORDER BY"
        };
        // The index alone passes over the rows before the page.
        let page = format!(
            "SELECT JOB_EXECUTION_ID FROM BATCH_JOB_EXECUTION {filter} JOB_EXECUTION_ID DESC LIMIT {limit} OFFSET {offset}"
        );
        let ids = self.list(&page, job.into_iter().chain(job).map(Value::from).collect()).await?;
        let ids =
            ids.iter().map(|row| row.try_get_by_index::<i64>(0)).collect::<Result<Vec<_>, _>>()?;
        let Some((newest, oldest)) = ids.first().zip(ids.last()) else { return Ok(Vec::new()) };
        let of_job = if job.is_some() { "e.OF_JOB = ? AND" } else { "" };
        let rest = format!(
            "WHERE {of_job} e.JOB_EXECUTION_ID BETWEEN ? AND ? ORDER BY e.JOB_EXECUTION_ID DESC"
        );
        Ok(self
            .select(
                &rest,
                job.map(Value::from).into_iter().chain(values![*oldest, *newest]).collect(),
            )
            .await?)
    }

    async fn count_executions(&self, job: &str) -> Result<u64, BoxError> {
        let rows = self
            .list("SELECT count(*) FROM BATCH_JOB_EXECUTION WHERE OF_JOB = ?", values![job])
            .await?;
        Ok(only(&rows)?.try_get_by_index::<i64>(0)?.unsigned_abs())
    }

    async fn awaited(&self) -> Result<Vec<Execution>, BoxError> {
        let mut awaited = self.select("WHERE e.AWAITED = 1", Vec::new()).await?;
        awaited.sort_by_key(|execution| execution.id);
        Ok(awaited)
    }

    async fn stop_awaiting(&self, id: i64) -> Result<(), BoxError> {
        let clear = |session: Arc<Session>| async move {
            session.transaction(true, session.change(STOP_AWAITING, values![id])).await
        };
        Ok(self.database.own.run(clear).await.map(drop)?)
    }

    async fn request_stop(&self, id: i64) -> Result<bool, BoxError> {
        let sql = "UPDATE BATCH_JOB_EXECUTION SET STATUS = 'STOPPING', VERSION = VERSION + 1 \
                   WHERE JOB_EXECUTION_ID = ? AND STATUS IN ('STARTED', 'STOPPING')";
        let ask = |session: Arc<Session>| async move {
            session.transaction(true, session.change(sql, values![id])).await
        };
        Ok(self.database.own.run(ask).await? > 0)
    }

    async fn last_execution(&self, instance: &Instance) -> Result<Option<Execution>, BoxError> {
        let newest = "WHERE e.JOB_INSTANCE_ID = ? ORDER BY e.JOB_EXECUTION_ID DESC LIMIT 1";
        Ok(self.select(newest, values![instance.id]).await?.pop())
    }

    async fn unfinished(&self, job: &str) -> Result<Vec<Execution>, BoxError> {
        let newest = "WHERE i.ENDING = '' AND i.JOB_NAME = ? AND e.JOB_EXECUTION_ID = \
                      (SELECT max(JOB_EXECUTION_ID) FROM BATCH_JOB_EXECUTION WHERE JOB_INSTANCE_ID = i.JOB_INSTANCE_ID)";
        Ok(self.select(newest, values![job]).await?)
    }

    async fn start(&self, instance: &Instance, launch: &Launch) -> Result<Execution, BoxError> {
        let start = |session: Arc<Session>| async move {
            session.transaction(true, insert_execution(&session, instance, launch)).await
        };
        let id = self.database.own.run(start).await?;
        Ok(self.execution(id).await?.ok_or("the new execution has vanished")?)
    }

    async fn steps(&self, execution: &Execution) -> Result<Vec<StepRecord>, BoxError> {
        let sql = "SELECT s.STATUS, c.SERIALIZED_CONTEXT FROM BATCH_JOB_EXECUTION e \
                   JOIN BATCH_STEP_EXECUTION s ON s.JOB_EXECUTION_ID = e.JOB_EXECUTION_ID \
                   JOIN BATCH_STEP_EXECUTION_CONTEXT c ON c.STEP_EXECUTION_ID = s.STEP_EXECUTION_ID \
                   WHERE e.JOB_INSTANCE_ID = ? AND e.JOB_EXECUTION_ID <= ? \
                   ORDER BY e.JOB_EXECUTION_ID, s.STEP_EXECUTION_ID";
        let rows = self.fetch(sql, values![execution.instance.id, execution.id]).await?;
        let records = rows.iter().map(|row| {
            let (status, context): (String, String) = row.try_get_many_by_index()?;
            Ok(StepRecord { status: from_word(&status)?, ..from_json(&context)? })
        });
        Ok(StepRecord::newest_of_each(records.collect::<Result<Vec<_>, DbErr>>()?))
    }

    async fn report(&self, execution: i64, steps: &[StepRecord]) -> Result<Signal, BoxError> {
        let reports_an_end = steps.iter().any(|step| !step.status.is_running());
        let report = |session: Arc<Session>| async move {
            let signal = session
                .transaction(reports_an_end, store_report(&session, execution, steps))
                .await?;
            if signal != Signal::Superseded {
                self.renew_locks(&session).await?;
            }
            Ok(signal)
        };
        Ok(self.database.own.run(report).await?)
    }

    async fn end(&self, execution: &Execution) -> Result<(), BoxError> {
        let end = |session: Arc<Session>| async move {
            session.transaction(true, store_end(&session, execution)).await
        };
        Ok(self.database.own.run(end).await?)
    }
}

const STOP_AWAITING: &str =
    "UPDATE BATCH_JOB_EXECUTION SET AWAITED = 0 WHERE JOB_EXECUTION_ID = ? AND AWAITED = 1";

const INSTANCE: &str =
    "i.JOB_INSTANCE_ID, i.INSTANCE_UUID, i.JOB_NAME, i.IDENTITY_KEY, i.GENERATION, i.ENDING";

fn instance(row: &QueryResult) -> Result<Instance, DbErr> {
    let (id, uuid, job, identity, generation, ending): (_, _, _, _, _, String) =
        row.try_get_many_by_index()?;
    Ok(Instance {
        id,
        uuid,
        job,
        identity,
        generation,
        ending: (!ending.is_empty()).then(|| from_word(&ending)).transpose()?,
    })
}

fn execution(row: &QueryResult) -> Result<Execution, DbErr> {
    let ExecutionContext { parameters, failure, overrides, replay, trigger, is_exclusive } =
        from_json(&row.try_get_by_index::<String>(13)?)?;
    Ok(Execution {
        instance: instance(row)?,
        id: row.try_get_by_index(6)?,
        status: from_word(&row.try_get_by_index::<String>(7)?)?,
        exit_status: row.try_get_by_index(8)?,
        process: row.try_get_by_index(9)?,
        started: row.try_get_by_index(10)?,
        heartbeat: row.try_get_by_index(11)?,
        ended: row.try_get_by_index(12)?,
        is_awaited: row.try_get_by_index::<i16>(14)? == 1,
        is_exclusive,
        parameters,
        failure,
        overrides,
        replay,
        trigger,
    })
}

fn only(rows: &[QueryResult]) -> Result<&QueryResult, DbErr> {
    rows.first().ok_or_else(|| fatal("a row of the history has been deleted"))
}

fn exit_message(failure: Option<&Failure>) -> Value {
    storable(&failure.map(Failure::to_string).unwrap_or_default())
}

async fn insert_execution(
    session: &Session,
    instance: &Instance,
    launch: &Launch,
) -> Result<i64, DbErr> {
    let sql = "INSERT INTO BATCH_JOB_EXECUTION \
               (JOB_INSTANCE_ID, CREATE_TIME, START_TIME, LAST_UPDATED, STATUS, EXIT_CODE, PROCESS, OF_JOB, AWAITED) \
               VALUES (?, {now}, {now}, {now}, 'STARTED', 'EXECUTING', ?, ?, ?)";
    session
        .change(
            "UPDATE BATCH_JOB_EXECUTION SET AWAITED = 0 WHERE JOB_INSTANCE_ID = ? AND AWAITED = 1",
            values![instance.id],
        )
        .await?;
    let host = whoami::hostname().unwrap_or_else(|_| "an unnamed host".to_owned());
    let process = format!("process {} on {host}", std::process::id());
    let row = format!("BATCH_JOB_EXECUTION WHERE JOB_EXECUTION_ID = {}", session.dialect().last_id);
    let rows = session
        .change_returning(
            sql,
            values![instance.id, process, &instance.job, i16::from(launch.trigger.is_some())],
            "JOB_EXECUTION_ID",
            (&row, Vec::new()),
        )
        .await?;
    let id: i64 = only(&rows)?.try_get_by_index(0)?;
    let Launch { parameters, overrides, replay, trigger, .. } = launch.clone();
    let purpose = (parameters.iter().any(|parameter| parameter.rehearses).then_some("REHEARSAL"))
        .or(replay.as_ref().map(|_| "REPLAY"));
    if let Some(purpose) = purpose {
        session
            .change(
                "UPDATE BATCH_JOB_INSTANCE SET PURPOSE = ? WHERE JOB_INSTANCE_ID = ?",
                values![purpose, instance.id],
            )
            .await?;
    }
    for parameter in &parameters {
        let sql = "INSERT INTO BATCH_JOB_EXECUTION_PARAMS \
                   (JOB_EXECUTION_ID, PARAMETER_NAME, PARAMETER_TYPE, PARAMETER_VALUE, IDENTIFYING) VALUES (?, ?, ?, ?, ?)";
        let value = if parameter.value.is_null() {
            Value::String(None)
        } else {
            storable(&parameter.text())
        };
        let identifying = if parameter.identifying { "Y" } else { "N" };
        session
            .change(sql, values![id, &parameter.name, &parameter.type_name, value, identifying])
            .await?;
    }
    store_context(
        session,
        "JOB",
        id,
        &ExecutionContext {
            parameters,
            failure: None,
            overrides,
            replay,
            trigger,
            is_exclusive: launch.exclusive,
        },
    )
    .await?;
    Ok(id)
}

/// `level` is `JOB` or `STEP`.
async fn store_context(
    session: &Session,
    level: &str,
    id: i64,
    context: &(impl Serialize + Sync),
) -> Result<(), DbErr> {
    let sql = format!(
        "INSERT INTO BATCH_{level}_EXECUTION_CONTEXT ({level}_EXECUTION_ID, SHORT_CONTEXT, SERIALIZED_CONTEXT) \
         VALUES (?, ?, ?) {}",
        session
            .dialect()
            .replacing(&format!("{level}_EXECUTION_ID"), &["SHORT_CONTEXT", "SERIALIZED_CONTEXT"])
    );
    let json = to_json(context)?;
    let short: String = json.chars().take(SHORT_CONTEXT_LENGTH).collect();
    session.change(&sql, values![id, short, json]).await.map(drop)
}

async fn store_report(
    session: &Session,
    execution: i64,
    steps: &[StepRecord],
) -> Result<Signal, DbErr> {
    let running = "WHERE JOB_EXECUTION_ID = ? AND STATUS IN ('STARTED', 'STOPPING')";
    let (sql, row) = (
        format!("UPDATE BATCH_JOB_EXECUTION SET LAST_UPDATED = {{now}} {running}"),
        format!("BATCH_JOB_EXECUTION {running}"),
    );
    let rows = session
        .change_returning(&sql, values![execution], "STATUS", (&row, values![execution]))
        .await?;
    let Some(row) = rows.first() else { return Ok(Signal::Superseded) };
    for step in steps {
        store_step(session, step).await?;
    }
    Ok(Signal::of(from_word(&row.try_get_by_index::<String>(0)?)?))
}

async fn store_step(session: &Session, step: &StepRecord) -> Result<(), DbErr> {
    let share = step.checkpoint.counts.since(&step.earlier);
    let columns: [(&str, Value); 13] = [
        ("STATUS", step.status.to_string().into()),
        ("EXIT_CODE", storable(&step.exit_status())),
        ("EXIT_MESSAGE", exit_message(step.failure.as_ref())),
        ("COMMIT_COUNT", share.commits.into()),
        ("READ_COUNT", share.read.into()),
        ("FILTER_COUNT", share.filtered.into()),
        ("WRITE_COUNT", share.written.into()),
        ("READ_SKIP_COUNT", share.read_skips.into()),
        ("WRITE_SKIP_COUNT", share.write_skips.into()),
        ("PROCESS_SKIP_COUNT", share.process_skips.into()),
        ("SKIP_COUNT", share.skipped().into()),
        ("ROLLBACK_COUNT", share.rollbacks.into()),
        ("RETRY_COUNT", share.retries.into()),
    ];
    let names = columns.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    let sql = format!(
        "INSERT INTO BATCH_STEP_EXECUTION (JOB_EXECUTION_ID, STEP_NAME, CREATE_TIME, START_TIME, LAST_UPDATED, END_TIME, {}) \
         VALUES (?, ?, {{now}}, {{now}}, {{now}}, {}{}) {}, VERSION = BATCH_STEP_EXECUTION.VERSION + 1, \
           END_TIME = coalesce(BATCH_STEP_EXECUTION.END_TIME, {})",
        names.join(", "),
        if step.status.is_running() { "NULL" } else { "{now}" },
        ", ?".repeat(names.len()),
        session
            .dialect()
            .replacing("JOB_EXECUTION_ID, STEP_NAME", &[&names[..], &["LAST_UPDATED"]].concat()),
        (session.dialect().incoming)("END_TIME"),
    );
    let row =
        values![step.execution, &step.name].into_iter().chain(columns.map(|(_, value)| value));
    let stored = (
        "BATCH_STEP_EXECUTION WHERE JOB_EXECUTION_ID = ? AND STEP_NAME = ?",
        values![step.execution, &step.name],
    );
    let id =
        only(&session.change_returning(&sql, row.collect(), "STEP_EXECUTION_ID", stored).await?)?
            .try_get_by_index(0)?;
    store_context(session, "STEP", id, step).await
}

async fn store_end(session: &Session, execution: &Execution) -> Result<(), DbErr> {
    // The last heartbeat is the end of a process that died, and just now for any other.
    let end = |table: &str, condition: &str| {
        format!(
            "UPDATE {table} SET STATUS = ?, EXIT_CODE = ?, EXIT_MESSAGE = ?, VERSION = VERSION + 1, \
             END_TIME = coalesce(END_TIME, LAST_UPDATED) WHERE JOB_EXECUTION_ID = ? {condition}"
        )
    };
    let running = "AND STATUS IN ('STARTED', 'STOPPING')";
    let Execution { id, status, exit_status, failure, instance, .. } = execution;
    let row =
        values![status.to_string(), storable(exit_status), exit_message(failure.as_ref()), *id];
    let condition = if *status == Status::Abandoned { "" } else { running };
    if session.change(&end("BATCH_JOB_EXECUTION", condition), row.clone()).await? == 0 {
        return Ok(());
    }
    if execution.trigger.is_some() && !execution.is_awaited {
        session.change(STOP_AWAITING, values![*id]).await?;
    }
    session.change(&end("BATCH_STEP_EXECUTION", running), row).await?;
    if *status != Status::Completed {
        let Execution { parameters, failure, overrides, replay, trigger, .. } = execution.clone();
        let context = ExecutionContext {
            parameters,
            failure,
            overrides,
            replay,
            trigger,
            is_exclusive: execution.is_exclusive,
        };
        store_context(session, "JOB", *id, &context).await?;
    }
    if status.is_final() {
        let sql = "UPDATE BATCH_JOB_INSTANCE SET ENDING = ?, VERSION = VERSION + 1 WHERE JOB_INSTANCE_ID = ?";
        session.change(sql, values![status.to_string(), instance.id]).await?;
    }
    Ok(())
}
