//! Decides from the history, and from an operator's overrides, whether a step has to run.

use super::{Job, State};
use crate::{
    BoxError, Failure, Status,
    engine::Halt,
    fault::Refusal,
    job::{StepHead, StepRun, execution::Shared, step_run::StepStart},
    locked,
    store::{Action, Checkpoint, StepRecord},
};
use serde_json::Value;
use std::collections::HashSet;

pub(in crate::job) enum Entered {
    Done(Box<StepRecord>),
    MustRun(Box<StepRun>),
}

impl Job {
    /// The step's name in the history.
    pub(in crate::job) fn name_of(&self, head: &StepHead) -> String {
        let key = head.key.as_ref().map(|key| format!(":{key}")).unwrap_or_default();
        format!("{}{}{key}", self.prefix, head.name)
    }

    pub(in crate::job) async fn enter(
        &self,
        mut head: StepHead,
        is_attempt: bool,
    ) -> Result<Entered, Failure> {
        let State { shared, earlier, replayed, entered, .. } = &*self.state;
        let name = self.name_of(&head);
        let refuse = |failure: Failure| shared.fail(&name, failure);
        if !entered.borrow_mut().insert(name.clone()) {
            return Err(refuse(Failure::new(
                "it has already run in this job; give each run its own `.key(..)`",
            )));
        }
        let arguments = std::mem::replace(&mut head.arguments, Err(String::new()));
        let mut arguments = Value::Object(arguments.map_err(|why| refuse(Failure::new(why)))?);
        arguments.sort_all_objects();

        if shared.execution.replay.as_ref().is_some_and(|replay| replay.step != name) {
            let done = replayed.get(&name).filter(|record| has_outcome(record));
            let unfinished =
                || refuse(Failure::new("it has not completed, so finish the job before replaying"));
            return self.outcome_of(done.ok_or_else(unfinished)?.clone());
        }
        let mut earlier = earlier.get(&name).cloned();
        let has_override = |wanted: Action| {
            shared.execution.overrides.iter().any(|change| change.action == wanted)
        };
        let is_replay = shared.execution.replay.is_some();
        let is_redone = has_override(Action::Redo(name.clone()));
        let starts_over = is_redone
            || (head.starts_if_complete
                && !is_replay
                && earlier.as_ref().is_some_and(|step| step.status == Status::Completed));
        if let Some(record) = earlier
            .as_mut()
            .filter(|record| !has_outcome(record) && has_override(Action::Pass(name.clone())))
        {
            // The history lags behind a process that was killed.
            let stored = self.stored_checkpoint(&head, record).await;
            record.checkpoint = stored.map_err(|error| refuse(error.into()))?;
            let (execution, earlier) = (shared.execution.id, *record.counts());
            *record = StepRecord {
                execution,
                earlier,
                status: Status::Abandoned,
                failure: None,
                ..record.clone()
            };
            shared.post(record.clone());
        }
        let takes_other_arguments = shared.execution.has_changed_parameter();
        if let Some(former) =
            (takes_other_arguments && earlier.is_none() && head.partition_of.is_none())
                .then(|| self.left_behind(&head))
                .flatten()
        {
            let why = format!(
                "the changed parameter has given it another key, so it would repeat the work of {former}"
            );
            return Err(refuse(Refusal(why).into()));
        }
        if let Some(mut done) = earlier.take_if(|record| has_outcome(record) && !starts_over) {
            if *done.arguments != arguments {
                if !takes_other_arguments {
                    return Err(refuse(other_arguments(Some(&done), &arguments).into()));
                }
                done.arguments = arguments.into();
                shared.post(done.clone());
            }
            return self.finish_replay(self.outcome_of(done)).await;
        }
        let starts = earlier.as_ref().map_or(0, |step| step.starts);
        if head.start_limit.is_some_and(|limit| starts >= limit) && !is_redone {
            return Err(refuse(
                Refusal(format!("it has started {starts} time(s), which is its `start_limit`"))
                    .into(),
            ));
        }
        if shared.stop.is_cancelled() {
            return self.leave(Err(Halt::Stopped)).await;
        }
        let StepHead { name: name_in_code, database, partition_of, .. } = head;
        let entry = StepStart {
            name_in_code,
            database,
            partition_of,
            name: name.clone(),
            arguments,
            earlier,
            starts_over,
            is_attempt,
        };
        Ok(Entered::MustRun(Box::new(
            StepRun::start(shared, entry, replayed.get(&name)).map_err(refuse)?,
        )))
    }

    async fn stored_checkpoint(
        &self,
        head: &StepHead,
        record: &StepRecord,
    ) -> Result<Checkpoint, BoxError> {
        let Shared { launcher, execution, .. } = &**self.shared();
        let has_reported_its_end = record.status == Status::Stopped
            || record.failure.as_ref().is_some_and(|failure| failure.step.is_some());
        if has_reported_its_end {
            return Ok(record.checkpoint.clone());
        }
        let own = launcher.database_named(head.database.as_deref())?;
        for database in [&launcher.repository.database(), own] {
            database.prepare().await?;
            if let Some(stored) =
                database.checkpoint(&execution.instance.uuid, &record.stored_as()).await?
            {
                return Ok(stored);
            }
        }
        Ok(record.checkpoint.clone())
    }

    /// Under another name, a partition would start again from its first record.
    pub(in crate::job) fn refuse_renamed(
        &self,
        group: &str,
        names: HashSet<String>,
    ) -> Result<(), Failure> {
        let is_gone = |step: &&StepRecord| {
            step.partition_of.as_deref() == Some(group) && !names.contains(&step.name)
        };
        let Some(former) = self.state.earlier.values().find(is_gone) else { return Ok(()) };
        let why = format!(
            "no partition has the `.key(..)` of {} any more, so its work would be repeated",
            former.name
        );
        Err(self.shared().fail(group, Refusal(why).into()))
    }

    /// An earlier run of this step that the body has not come to.
    fn left_behind(&self, head: &StepHead) -> Option<&str> {
        let (entered, in_name) = (self.state.entered.borrow(), format!("/{}:", head.name));
        let is_left = |step: &&StepRecord| {
            format!("/{}:", step.name).contains(&in_name) && !entered.contains(&step.name)
        };
        self.state.earlier.values().find(is_left).map(|step| &*step.name)
    }

    fn outcome_of(&self, record: StepRecord) -> Result<Entered, Failure> {
        let Some(failure) = record.failure.clone() else { return Ok(Entered::Done(record.into())) };
        locked(&self.shared().board).attempted_in_vain.insert(record.name);
        Err(failure)
    }
}

/// Completed, passed over, or failed in an attempt.
fn has_outcome(record: &StepRecord) -> bool {
    record.status.is_final() || record.failure_is_outcome
}

pub(in crate::job) fn other_arguments(earlier: Option<&StepRecord>, now: &Value) -> Refusal {
    let then =
        earlier.map_or_else(|| "other arguments".to_owned(), |step| step.arguments.to_string());
    Refusal(format!("it has committed work with {then}, and is now given {now}"))
}
