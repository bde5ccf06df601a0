//! Decides from the history, and from an operator's overrides, whether a step has to run.

use super::{Job, State};
use crate::{
    engine::Halt,
    fault::Refusal,
    job::{
        StepHead, StepRun,
        arguments::{are_compatible, other_arguments},
        data,
        step_run::StepStart,
    },
    mutex::locked,
    passwords::{hide_passwords, texts_in, without_passwords},
    storage::resolve,
    store::{
        Action, DataFile, DataRecord, Digest, Failure, FileRole, Lineage, Milestone, Remedy,
        Seconds, Status, StepRecord, name_in_code,
    },
};
use futures_util::FutureExt;
use serde_json::Value;
use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

pub(in crate::job) enum Entered {
    Done(Box<StepRecord>),
    MustRun(Box<StepRun>),
}

impl Job {
    /// The step's name in the history.
    pub(in crate::job) fn name_of(&self, head: &StepHead) -> String {
        self.full_name(&head.name, head)
    }

    fn full_name(&self, in_code: &str, head: &StepHead) -> String {
        let key =
            head.key.as_ref().map(|key| format!(":{}", hide_passwords(key))).unwrap_or_default();
        format!("{}{in_code}{key}", self.prefix)
    }

    /// The step's name in the history, followed by its former names from the code and from `--rename`.
    pub(in crate::job) fn names_of(&self, head: &StepHead) -> Vec<String> {
        let mut names = vec![self.name_of(head)];
        names.extend(head.former_names.iter().map(|former| self.full_name(former, head)));
        for change in self.shared().execution.overrides.iter().rev() {
            match &change.action {
                Action::Rename { from, to } if *to == head.name => {
                    names.push(self.full_name(from, head))
                }
                Action::Rename { from, to } if names.contains(to) => names.push(from.clone()),
                _ => {}
            }
        }
        names
    }

    /// The step's last record from earlier executions, under whichever of its names.
    pub(in crate::job) fn earlier_of(&self, head: &StepHead) -> Option<&StepRecord> {
        find(&self.state.earlier, &self.names_of(head))
    }

    pub(in crate::job) async fn enter(
        &self,
        head: StepHead,
        is_attempt: bool,
    ) -> Result<Entered, Failure> {
        let name = self.name_of(&head);
        let entered = self
            .decide(head, is_attempt)
            .boxed_local()
            .await
            .map_err(|failure| self.shared().fail(&name, failure))?;
        let Entered::Done(record) = entered else { return Ok(entered) };
        let is_replayed = self
            .shared()
            .execution
            .replay
            .as_ref()
            .is_some_and(|replay| replay.step == record.name);
        let outcome = match record.failure.clone() {
            None => Ok(Entered::Done(record)),
            Some(failure) => {
                locked(&self.shared().state).failed_attempts.insert(name.clone());
                Err(Failure { step: Some(name), ..failure })
            }
        };
        if is_replayed { self.finish_replay(outcome).await } else { outcome }
    }

    async fn decide(&self, mut head: StepHead, is_attempt: bool) -> Result<Entered, Failure> {
        let State { shared, replayed, entered, redone, order, .. } = &*self.state;
        let (execution, names) = (&shared.execution, self.names_of(&head));
        let name = names[0].clone();
        if !entered.borrow_mut().insert(name.clone()) {
            return Err(Failure::new(
                "it has already run in this job; give each run its own `.key(..)`",
            ));
        }
        head.unrecorded.take().map_or(Ok(()), |why| Err(Failure::new(why)))?;
        let mut arguments = without_passwords(&Value::Object(std::mem::take(&mut head.arguments)));
        arguments.sort_all_objects();

        if execution.replay.as_ref().is_some_and(|replay| !names.contains(&replay.step)) {
            let done = find(replayed, &names).filter(|record| record.has_outcome());
            let unfinished =
                || Failure::new("it has not completed, so finish the job before replaying");
            return Ok(Entered::Done(done.ok_or_else(unfinished)?.clone().into()));
        }
        let mut earlier = self.earlier_of(&head).cloned();
        entered.borrow_mut().extend(earlier.iter().map(|record| record.name.clone()));
        let has_override = |action: fn(String) -> Action| {
            names.iter().any(|name| execution.has(&action(name.clone())))
        };
        let is_redone = names.iter().any(|name| redone.contains(name));
        let is_retried = !is_redone && has_override(Action::Retry);
        let starts_over = is_redone
            || match earlier
                .as_ref()
                .filter(|_| head.starts_if_complete && execution.replay.is_none())
            {
                Some(record) if record.status == Status::Completed => {
                    self.may_start_again(record).await?
                }
                _ => false,
            };
        let lineage = self.lineage(&name, &head, earlier.as_ref(), &arguments);
        match earlier.as_mut().filter(|_| !starts_over) {
            None if starts_over => {}
            None => self.refuse_unknown(&name, &head, &arguments).await?,
            Some(record) => {
                order.reach(record);
                if is_retried && record.status != Status::Completed {
                    (record.status, record.failure_is_outcome) = (Status::Failed, false);
                } else if !record.has_outcome() && has_override(Action::Pass) {
                    *record = self.passed(record);
                    shared.queue_record(record.clone());
                }
                if record.checkpoint.milestone > Milestone::Reading && !head.is_input_checked {
                    self.refuse_changed_input(record).await?;
                }
                if record.has_outcome() {
                    let done =
                        self.carried_over(record.clone(), name, &head, lineage, arguments).await?;
                    shared.note_outcome(&done).await?;
                    return Ok(Entered::Done(done.into()));
                }
            }
        }
        let starts = earlier.as_ref().map_or(0, |step| step.starts);
        if head.start_limit.is_some_and(|limit| starts >= limit) && !is_redone && !is_retried {
            let cause = format!("it has started {starts} time(s), which is its `start_limit`");
            return Err(Failure::new(cause).with_remedy(Remedy::StartLimit));
        }
        if shared.stop.is_cancelled() {
            return self.leave(Err(Halt::Stopped)).await;
        }
        let original = find(replayed, &names);
        let StepHead { name: name_in_code, database, partition_of, start_limit, .. } = head;
        let entry = StepStart {
            name_in_code,
            database,
            partition_of,
            name,
            former_names: names[1..].to_vec(),
            lineage,
            arguments,
            earlier,
            starts_over,
            is_last_start: start_limit.is_some_and(|limit| starts + 1 >= limit),
            is_attempt,
        };
        Ok(Entered::MustRun(Box::new(StepRun::start(shared, entry, original)?)))
    }

    fn lineage(
        &self,
        name: &str,
        head: &StepHead,
        earlier: Option<&StepRecord>,
        arguments: &Value,
    ) -> Lineage {
        let Some(earlier) = earlier else {
            // A renamed step may still be stored under this name, and the new step then needs a different stored name.
            let is_taken = self.state.former_names.contains(name);
            let stored_name = is_taken.then(|| format!("{name}\u{1f}new {}", self.execution_id()));
            return Lineage { stored_name, arguments: Vec::new(), code: head.code.clone() };
        };
        let mut good = earlier.lineage.arguments.clone();
        if !are_compatible(&earlier.arguments, arguments) {
            good.clear();
        } else if *earlier.arguments != *arguments {
            good.push(Digest::of(earlier.arguments.to_string().as_bytes()));
        }
        let stored_name = Some(earlier.stored_name().to_owned()).filter(|stored| stored != name);
        Lineage { stored_name, arguments: good, code: head.code.clone() }
    }

    /// The record of a step that an operator passes, as this execution stores it.
    pub(super) fn passed(&self, record: &StepRecord) -> StepRecord {
        StepRecord {
            status: Status::Abandoned,
            failure: None,
            ..self.in_this_execution(record.clone())
        }
    }

    fn in_this_execution(&self, record: StepRecord) -> StepRecord {
        StepRecord {
            execution: self.execution_id(),
            earlier: *record.counts(),
            spent: Seconds::default(),
            ..record
        }
    }

    /// The record of a step with an outcome, under the name and with the arguments that the step has now.
    async fn carried_over(
        &self,
        mut done: StepRecord,
        name: String,
        head: &StepHead,
        lineage: Lineage,
        arguments: Value,
    ) -> Result<StepRecord, Failure> {
        let shared = self.shared();
        if done.name == name && *done.arguments == arguments {
            return Ok(done);
        }
        if !are_compatible(&done.arguments, &arguments) {
            if !shared.execution.has_changed_parameter() {
                return Err(other_arguments(Some(&done), &arguments).into());
            }
            let mut own = DataRecord::default();
            own.add(
                &done.name,
                self.files_of(&done).await?.into_iter().filter(|_| !head.is_input_checked),
            );
            for (before, now) in data::changed_texts(&done.arguments, &arguments) {
                if let (Ok(before), Ok(now)) = (resolve(before.as_ref()), resolve(now.as_ref())) {
                    done.checkpoint.files.extend(data::relocated(&own, &before, &now)?);
                }
            }
        }
        if done.name != name {
            done = StepRecord {
                name,
                partition_of: head.partition_of.clone(),
                ..self.in_this_execution(done)
            };
        }
        let done = StepRecord { arguments: arguments.into(), lineage, ..done };
        shared.queue_record(done.clone());
        Ok(done)
    }

    async fn files_of(&self, step: &StepRecord) -> Result<Vec<DataFile>, Failure> {
        let shared = self.shared();
        Ok(data::files_of(&shared.execution.instance.uuid, step, &shared.launcher.databases())
            .await?)
    }

    /// Whether a completed step with `allow_start_if_complete` may run again.
    /// If later steps have read its output, it must not read a new delivery, which those steps would miss.
    async fn may_start_again(&self, step: &StepRecord) -> Result<bool, Failure> {
        if !self.state.touched.has_read_output_of(&step.name) {
            return Ok(true);
        }
        self.refuse_changed_input(step).await?;
        Ok(!self.files_of(step).await?.iter().any(|file| self.shared().data.is_left(&file.path)))
    }

    /// Refuses to continue if an input that the step has read to its end has changed.
    /// The instance would otherwise complete as if it had loaded the new content.
    async fn refuse_changed_input(&self, step: &StepRecord) -> Result<(), Failure> {
        let State { shared, touched, verified, .. } = &*self.state;
        for file in self.files_of(step).await? {
            let path = &file.path;
            if file.role != FileRole::Read
                || file.hash.is_none()
                || !touched.is_input(path)
                || shared.data.is_left(path)
                || shared.execution.replay.is_some()
                || !verified.borrow_mut().insert(path.clone())
                || !touched.has_other_content(path)?
                || self.is_filled_for_each_turn(path)
                || DataFile::at(path, FileRole::Read)?
                    .is_none_or(|now| shared.data.is_accepted(&now))
            {
                continue;
            }
            return Err(crate::store::changed_file(&crate::store::FileUse {
                step: step.name.clone(),
                file,
            }));
        }
        Ok(())
    }

    /// Whether the instance was interrupted in a loop whose iterations share this path, and so may have written the
    /// file again.
    fn is_filled_for_each_turn(&self, path: &Path) -> bool {
        let names_it = |step: &&StepRecord| {
            texts_in(&step.arguments)
                .into_iter()
                .any(|text| resolve(text.as_ref()).is_ok_and(|own| own == path))
        };
        let (finished, unfinished): (Vec<_>, Vec<_>) = self
            .state
            .earlier
            .values()
            .filter(|step| step.partition_of.is_none())
            .filter(names_it)
            .partition(|step| step.has_outcome());
        unfinished.iter().any(|turn| {
            finished.iter().any(|earlier| name_in_code(&earlier.name) == name_in_code(&turn.name))
        })
    }

    /// Refuses to continue if a partition with committed work has lost its name.
    /// Under a new name, the partition would start again from its first record.
    pub(in crate::job) fn refuse_renamed(
        &self,
        group: &[String],
        names: &HashSet<String>,
    ) -> Result<(), Failure> {
        let is_gone = |step: &&StepRecord| {
            step.partition_of.as_ref().is_some_and(|own| group.contains(own))
                && step.checkpoint.has_work()
                && !names.contains(&step.name)
                && !self.state.redone.contains(&step.name)
        };
        let Some(former) = self.state.earlier.values().find(is_gone) else { return Ok(()) };
        let why = format!(
            "no partition has the `.key(..)` of {} any more, so its work would be repeated",
            former.name
        );
        Err(self.shared().fail(&group[0], Refusal(why).into()))
    }

    /// Whether an operator has asked to run the step again from its first record.
    pub(in crate::job) fn redoes(&self, step: &StepRecord) -> bool {
        self.state.redone.contains(&step.name)
    }
}

/// The record under the first of these names that has committed work or an outcome, or else under the first name that
/// has a record.
fn find<'r>(records: &'r HashMap<String, StepRecord>, names: &[String]) -> Option<&'r StepRecord> {
    let mut found = names.iter().filter_map(|name| records.get(name));
    found
        .clone()
        .find(|record| record.checkpoint.has_work() || record.has_outcome())
        .or_else(|| found.next())
}
