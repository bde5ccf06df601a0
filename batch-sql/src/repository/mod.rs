//! The history, in tables that Spring Batch's queries can read.

mod locks;
mod store;

use crate::{
    SqlDatabase, Tables,
    error::fatal,
    session::{Session, call_driver, from_json, from_word, values},
};
use async_trait::async_trait;
use batch_core::{
    __private::locked,
    BoxError, Failure, Launch,
    store::{
        Database, Execution, Instance, Lock, Override, Parameter, Replay, Repository, Signal,
        StepRecord, Trigger,
    },
};
use sea_orm::{DbErr, QueryResult, Value};
use serde::{Deserialize, Serialize};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Instant,
};
use store::{insert_execution, store_end, store_report};

/// The job repository in a SQL database. Clones share their connection and locks.
#[derive(Clone)]
pub struct SqlRepository {
    database: SqlDatabase,
    /// The locks that this process holds, by name, each with the connection that holds it.
    locks: Arc<Mutex<HashMap<String, Weak<Session>>>>,
    /// The locks that another process holds while it runs nothing, with the times when we first and last saw that.
    idle_locks: Arc<Mutex<HashMap<String, (Instant, Instant)>>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ExecutionContext {
    pub parameters: Vec<Parameter>,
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

    /// The statements that create the repository's tables in an empty database.
    pub fn ddl(database: SqlDatabase) -> String {
        database.with_history().ddl()
    }

    /// The database that holds the repository.
    pub fn sql_database(&self) -> &SqlDatabase {
        &self.database
    }

    pub(crate) async fn fetch(
        &self,
        sql: &str,
        values: Vec<Value>,
    ) -> Result<Vec<QueryResult>, DbErr> {
        self.database.own.fetch(sql, values).await
    }

    /// Runs a query on a pooled connection, so that a long listing does not delay a heartbeat.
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
        Ok(self.newest_instances(job, &[identity.to_owned()]).await?.pop())
    }

    /// The newest instance for each identity. An instance matches the identity that it was created with, and any
    /// identity that it was given later.
    async fn newest_instances(
        &self,
        job: &str,
        identities: &[String],
    ) -> Result<Vec<Instance>, DbErr> {
        let newest_in = |table: &str| {
            format!(
                "SELECT i.JOB_INSTANCE_ID, i.INSTANCE_UUID, i.JOB_NAME, k.IDENTITY_KEY, k.GENERATION, i.ENDING FROM \
                   (SELECT IDENTITY_KEY, max(GENERATION) AS GENERATION FROM {table} WHERE JOB_NAME = ? AND IDENTITY_KEY IN ({}) GROUP BY IDENTITY_KEY) n \
                 JOIN {table} k ON k.JOB_NAME = ? AND k.IDENTITY_KEY = n.IDENTITY_KEY AND k.GENERATION = n.GENERATION \
                 JOIN BATCH_JOB_INSTANCE i ON i.JOB_INSTANCE_ID = k.JOB_INSTANCE_ID",
                vec!["?"; identities.len()].join(", ")
            )
        };
        let sql = ["BATCH_JOB_INSTANCE", "BATCH_JOB_IDENTITY"].map(newest_in).join(" UNION ALL ");
        let bound: Vec<Value> = [job]
            .into_iter()
            .chain(identities.iter().map(String::as_str))
            .chain([job])
            .map(Value::from)
            .collect();
        let rows = self.fetch(&sql, [&bound[..], &bound].concat()).await?;
        let mut found = rows.iter().map(instance).collect::<Result<Vec<_>, _>>()?;
        found.sort_by(|one, other| {
            (&one.identity, other.generation).cmp(&(&other.identity, one.generation))
        });
        found.dedup_by(|next, newest| next.identity == newest.identity);
        Ok(found)
    }

    /// Decodes an instance's steps from rows of status and context. The rows must be ordered from oldest to newest.
    pub(crate) fn steps_in(rows: &[QueryResult]) -> Result<Vec<StepRecord>, DbErr> {
        let records = rows.iter().map(|row| {
            let (status, context): (String, String) = row.try_get_many_by_index()?;
            let mut step: StepRecord = from_json(&context)?;
            step.status = from_word(&status)?;
            Ok(step)
        });
        Ok(StepRecord::newest_of_each(records.collect::<Result<Vec<_>, DbErr>>()?))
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
        // This commit need not wait for the disk. Starting the first execution makes the instance durable.
        let create = |session: Arc<Session>| async move {
            session.transaction(false, session.change(sql, row.clone())).await
        };
        self.database.own.run(create).await?;
        Ok(self.newest_instance(job, identity).await?.ok_or("the new instance has vanished")?)
    }

    async fn instances(&self, job: &str, identities: &[String]) -> Result<Vec<Instance>, BoxError> {
        Ok(self.newest_instances(job, identities).await?)
    }

    async fn forget_identity(&self, instance: &Instance, identity: &str) -> Result<(), BoxError> {
        let sql = "DELETE FROM BATCH_JOB_IDENTITY WHERE JOB_NAME = ? AND IDENTITY_KEY = ? AND JOB_INSTANCE_ID = ?";
        Ok(self
            .database
            .own
            .change(sql, values![&instance.job, identity, instance.id])
            .await
            .map(drop)?)
    }

    async fn lock(&self, lock: &Lock) -> Result<bool, BoxError> {
        let name = &*self.name_of(lock);
        if self.lock_soon(name).await? {
            locked(&self.idle_locks).remove(&lock.name());
            return Ok(true);
        }
        if self.locks().contains_key(name) || !self.has_gone_silent(lock).await? {
            return Ok(false);
        }
        self.database
            .own
            .run(|session| async move { call_driver!(session, break_lock(name)) })
            .await?;
        Ok(self.lock_soon(name).await?)
    }

    async fn unlock(&self, lock: &Lock) {
        let name = self.name_of(lock);
        let holder = self.locks().remove(&name).and_then(|holder| holder.upgrade());
        if let Some(session) = holder {
            // If unlocking fails, the lock is released when the connection ends.
            call_driver!(session, unlock(&name)).ok();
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
        let (filter, binds) =
            match (job, self.database.own.address.backend.dialect().prefers_ordered_index) {
                (None, _) => ("ORDER BY", 0),
                (Some(_), false) => ("WHERE OF_JOB = ? ORDER BY", 1),
                (Some(_), true) => ("WHERE OF_JOB BETWEEN ? AND ? ORDER BY OF_JOB DESC,", 2),
            };
        // Select only the ids first, so that OFFSET can pass over the earlier rows using the index alone.
        let page = format!(
            "SELECT JOB_EXECUTION_ID FROM BATCH_JOB_EXECUTION {filter} JOB_EXECUTION_ID DESC LIMIT {limit} OFFSET {offset}"
        );
        let ids = self.list(&page, vec![Value::from(job); binds]).await?;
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
        Ok(self.database.own.change(STOP_AWAITING, values![id]).await.map(drop)?)
    }

    async fn request_stop(&self, id: i64) -> Result<bool, BoxError> {
        let sql = "UPDATE BATCH_JOB_EXECUTION SET STATUS = 'STOPPING', VERSION = VERSION + 1 \
                   WHERE JOB_EXECUTION_ID = ? AND STATUS IN ('STARTED', 'STOPPING')";
        Ok(self.database.own.change(sql, values![id]).await? > 0)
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
        Ok(Self::steps_in(&self.fetch(sql, values![execution.instance.id, execution.id]).await?)?)
    }

    async fn heartbeat(&self, execution: i64, steps: &[StepRecord]) -> Result<Signal, BoxError> {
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
    let mut own = Execution::new(row.try_get_by_index(6)?, instance(row)?);
    own.status = from_word(&row.try_get_by_index::<String>(7)?)?;
    (own.exit_status, own.process) = (row.try_get_by_index(8)?, row.try_get_by_index(9)?);
    (own.started, own.heartbeat) = (row.try_get_by_index(10)?, row.try_get_by_index(11)?);
    own.ended = row.try_get_by_index(12)?;
    own.is_awaited = row.try_get_by_index::<i16>(14)? == 1;
    let context: ExecutionContext = from_json(&row.try_get_by_index::<String>(13)?)?;
    (own.parameters, own.overrides) = (context.parameters, context.overrides);
    (own.failure, own.replay, own.trigger) = (context.failure, context.replay, context.trigger);
    own.is_exclusive = context.is_exclusive;
    Ok(own)
}

fn only(rows: &[QueryResult]) -> Result<&QueryResult, DbErr> {
    rows.first().ok_or_else(|| fatal("a row of the history has been deleted"))
}
