//! Deletes old history.

use crate::{
    SqlDatabase, SqlRepository,
    repository::ExecutionContext,
    session::{Session, from_json, to_json, values},
    tx::store_note,
};
use batch_core::{
    __private::PrunedInstance,
    BoxError,
    store::{Checkpoint, Database},
};
use chrono::{DateTime, Utc};
use sea_orm::{DbErr, QueryResult, Value};
use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

const INSTANCES_AT_ONCE: i64 = 500;

/// What [`SqlRepository::prune`] has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Instances whose executions, checkpoints and rejects are gone.
    pub instances: u64,
    /// Instances that are old enough, but were kept because they may have unresolved rejects.
    pub kept_for_rejects: u64,
}

struct Candidate {
    id: i64,
    uuid: String,
    /// Whether the instance is a completed, ordinary run that skipped records. The rejects of rehearsals, replays and
    /// abandoned instances need not be resolved, so they are not kept.
    has_rejects_to_keep: bool,
    /// Whether the instance is a completed, ordinary run, which a later launch may find to be already complete.
    is_completed_work: bool,
}

impl SqlRepository {
    /// Deletes the history of instances that ended before `cutoff`, and their checkpoints and rejects in `databases`.
    ///
    /// An instance is kept if it is running, can be resumed, or has completed with unresolved rejects. For a pruned
    /// instance, the repository still remembers that it has ended and which inputs it has read.
    pub async fn prune(
        &self,
        cutoff: DateTime<Utc>,
        job: Option<&str>,
        databases: &[SqlDatabase],
    ) -> Result<Pruned, BoxError> {
        let databases: Vec<_> = databases.iter().chain([self.sql_database()]).collect();
        let (mut pruned, mut after) = (Pruned::default(), 0);
        loop {
            let (last, mut candidates) = self.candidates(after, cutoff, job).await?;
            let Some(last) = last else { return Ok(pruned) };
            after = last;
            let uuids = |candidates: &[Candidate]| {
                candidates.iter().map(|candidate| Value::from(&candidate.uuid)).collect::<Vec<_>>()
            };
            let (mut unresolved, mut seen) = (HashSet::new(), HashSet::new());
            for database in &databases {
                let sql = "SELECT INSTANCE_UUID, count(*) - count(RESOLVED_BY) FROM BATCH_REJECT WHERE INSTANCE_UUID IN {list} GROUP BY 1";
                for row in run_on_list(database, &[sql], &uuids(&candidates), false).await? {
                    let (uuid, open): (String, i64) = row.try_get_many_by_index()?;
                    if open > 0 { &mut unresolved } else { &mut seen }.insert(uuid);
                }
            }
            // If an instance's rejects are in none of these databases, they are in a database that we were not given.
            // They may be unresolved, so keep the instance.
            let before = candidates.len();
            candidates.retain(|one| {
                !one.has_rejects_to_keep
                    || (seen.contains(&one.uuid) && !unresolved.contains(&one.uuid))
            });
            pruned.kept_for_rejects += (before - candidates.len()) as u64;
            pruned.instances += candidates.len() as u64;

            self.remember(&candidates, &databases).await?;
            // Delete the history first. If we crash afterwards, the leftover checkpoints and rejects only waste space.
            let ids: Vec<_> = candidates.iter().map(|candidate| candidate.id.into()).collect();
            run_on_list(self.sql_database(), &HISTORY, &ids, true).await?;
            for database in &databases {
                let leftovers = [
                    "DELETE FROM BATCH_REJECT WHERE INSTANCE_UUID IN {list}",
                    "DELETE FROM BATCH_CHECKPOINT WHERE INSTANCE_UUID IN {list}",
                ];
                run_on_list(database, &leftovers, &uuids(&candidates), true).await?;
            }
        }
    }

    /// Stores a note for each completed instance, so that a later launch can tell a repeated run from new input.
    async fn remember(
        &self,
        candidates: &[Candidate],
        databases: &[&SqlDatabase],
    ) -> Result<(), BoxError> {
        let completed: Vec<_> =
            candidates.iter().filter(|candidate| candidate.is_completed_work).collect();
        let ids: Vec<_> = completed.iter().map(|candidate| candidate.id.into()).collect();
        let by_instance = async |sql: &str| {
            let mut rows: HashMap<i64, Vec<QueryResult>> = HashMap::new();
            for row in run_on_list(self.sql_database(), &[sql], &ids, false).await? {
                rows.entry(row.try_get_by("instance")?).or_default().push(row);
            }
            Ok::<_, DbErr>(rows)
        };
        let (steps, contexts) = (by_instance(STEPS).await?, by_instance(CONTEXTS).await?);
        let homes: Vec<_> = databases
            .iter()
            .map(|&database| Arc::new(database.clone()) as Arc<dyn Database>)
            .collect();
        let mut notes = Vec::new();
        for Candidate { id, uuid, .. } in completed {
            let Some(last) = contexts.get(id).and_then(|rows| rows.last()) else { continue };
            let ExecutionContext { parameters, .. } =
                from_json(&last.try_get_by_index::<String>(0)?)?;
            let steps = Self::steps_in(steps.get(id).map_or(&[], Vec::as_slice))?;
            if let Some(remembered) = PrunedInstance::of(uuid, parameters, &steps, &homes).await? {
                let state = to_json(&Checkpoint::of_note(serde_json::to_value(remembered)?))?;
                notes.push(values![PrunedInstance::NOTES, uuid, 0_i64, state]);
            }
        }
        let (own, notes) = (&self.sql_database().own, &notes);
        let sql = &store_note(own.address.backend.dialect());
        let store = |session: Arc<Session>| async move {
            let each = async {
                for note in notes {
                    session.change(sql, note.clone()).await?;
                }
                Ok(())
            };
            session.transaction(true, each).await
        };
        Ok(own.run(store).await?)
    }

    /// Reads the next page of instances. Returns the page's last id, and the instances that are old enough to prune.
    async fn candidates(
        &self,
        after: i64,
        cutoff: DateTime<Utc>,
        job: Option<&str>,
    ) -> Result<(Option<i64>, Vec<Candidate>), DbErr> {
        let sql = "SELECT i.JOB_INSTANCE_ID, i.INSTANCE_UUID, i.JOB_NAME, i.ENDING, i.PURPOSE, \
                     (SELECT max(e.LAST_UPDATED) FROM BATCH_JOB_EXECUTION e WHERE e.JOB_INSTANCE_ID = i.JOB_INSTANCE_ID), \
                     (SELECT max(s.SKIP_COUNT) FROM BATCH_JOB_EXECUTION e JOIN BATCH_STEP_EXECUTION s \
                      ON s.JOB_EXECUTION_ID = e.JOB_EXECUTION_ID WHERE e.JOB_INSTANCE_ID = i.JOB_INSTANCE_ID), \
                     (SELECT count(*) FROM BATCH_JOB_EXECUTION e WHERE e.JOB_INSTANCE_ID = i.JOB_INSTANCE_ID AND e.END_TIME IS NULL) \
                   FROM BATCH_JOB_INSTANCE i WHERE i.JOB_INSTANCE_ID > ? ORDER BY 1 LIMIT ?";
        let rows = self.fetch(sql, values![after, INSTANCES_AT_ONCE]).await?;
        let (mut last, mut candidates) = (None, Vec::new());
        for row in rows {
            let (id, uuid, name, ending, purpose, heard, skips, running): (
                _,
                _,
                String,
                String,
                String,
                Option<DateTime<Utc>>,
                Option<i64>,
                i64,
            ) = row.try_get_many_by_index()?;
            last = Some(id);
            let has_ended = !ending.is_empty() || (purpose == "REHEARSAL" && running == 0);
            if has_ended
                && heard.is_some_and(|heard| heard < cutoff)
                && job.is_none_or(|job| job == name)
            {
                let is_completed_work = purpose == "WORK" && ending == "COMPLETED";
                let has_rejects_to_keep = skips > Some(0) && is_completed_work;
                candidates.push(Candidate { id, uuid, has_rejects_to_keep, is_completed_work });
            }
        }
        Ok((last, candidates))
    }
}

const STEPS: &str = "SELECT s.STATUS, c.SERIALIZED_CONTEXT, e.JOB_INSTANCE_ID AS instance FROM BATCH_JOB_EXECUTION e \
    JOIN BATCH_STEP_EXECUTION s ON s.JOB_EXECUTION_ID = e.JOB_EXECUTION_ID \
    JOIN BATCH_STEP_EXECUTION_CONTEXT c ON c.STEP_EXECUTION_ID = s.STEP_EXECUTION_ID \
    WHERE e.JOB_INSTANCE_ID IN {list} ORDER BY e.JOB_EXECUTION_ID, s.STEP_EXECUTION_ID";

const CONTEXTS: &str = "SELECT c.SERIALIZED_CONTEXT, e.JOB_INSTANCE_ID AS instance FROM BATCH_JOB_EXECUTION e \
    JOIN BATCH_JOB_EXECUTION_CONTEXT c ON c.JOB_EXECUTION_ID = e.JOB_EXECUTION_ID \
    WHERE e.JOB_INSTANCE_ID IN {list} ORDER BY e.JOB_EXECUTION_ID";

macro_rules! of_executions {
    ($table:literal) => {
        concat!("DELETE FROM ", $table, " WHERE JOB_EXECUTION_ID IN (SELECT JOB_EXECUTION_ID FROM BATCH_JOB_EXECUTION WHERE JOB_INSTANCE_ID IN {list})")
    };
}

const HISTORY: [&str; 6] = [
    "DELETE FROM BATCH_STEP_EXECUTION_CONTEXT WHERE STEP_EXECUTION_ID IN (SELECT s.STEP_EXECUTION_ID FROM BATCH_JOB_EXECUTION e \
     JOIN BATCH_STEP_EXECUTION s ON s.JOB_EXECUTION_ID = e.JOB_EXECUTION_ID WHERE e.JOB_INSTANCE_ID IN {list})",
    of_executions!("BATCH_STEP_EXECUTION"),
    of_executions!("BATCH_JOB_EXECUTION_PARAMS"),
    of_executions!("BATCH_JOB_EXECUTION_CONTEXT"),
    "DELETE FROM BATCH_JOB_EXECUTION WHERE JOB_INSTANCE_ID IN {list}",
    "DELETE FROM BATCH_JOB_INSTANCE WHERE PURPOSE = 'REHEARSAL' AND JOB_INSTANCE_ID IN {list}",
];

/// Runs each statement with the values of `list` in place of `{list}`, and returns the last statement's rows.
async fn run_on_list(
    database: &SqlDatabase,
    statements: &[&str],
    list: &[Value],
    writes: bool,
) -> Result<Vec<QueryResult>, DbErr> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    let placeholders = &format!("({})", vec!["?"; list.len()].join(", "));
    let run = |session: Arc<Session>| async move {
        let all = async {
            let mut rows = Vec::new();
            for statement in statements {
                rows = session
                    .fetch(&statement.replace("{list}", placeholders), list.to_vec())
                    .await?;
            }
            Ok(rows)
        };
        if writes { session.transaction(true, all).await } else { all.await }
    };
    database.own.run(run).await
}
