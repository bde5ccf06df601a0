//! Notices that the program's steps have changed under an unfinished instance.
//!
//! A job's flow is code, so it is known only as it runs. The sign of a change is that a step without history is about
//! to run, while the body has not reached an earlier step with committed work.

use super::{Job, State};
use crate::{
    job::StepHead,
    store::{Action, Failure, Remedy, Status, StepRecord, grouped, name_in_code},
};
use chrono::{DateTime, Utc};
use serde_json::Value;
use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

/// How many checks, `POLL_INTERVAL` apart, a branch of the body that runs no step is given to reach its next step.
const IDLE_POLLS: u32 = 50;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Order {
    /// The steps with committed work that the body has not reached yet, in the order in which they first ran.
    awaited: RefCell<Vec<String>>,
    /// The latest end time among the steps from earlier executions that the body has reached.
    reached: Cell<Option<DateTime<Utc>>>,
    running: Cell<usize>,
    /// How many of the running steps are waiting in `refuse_unknown`.
    waiting: Cell<usize>,
}

/// A guard that adds 1 to a counter until it is dropped.
pub struct Counted<'c>(&'c Cell<usize>);

impl<'c> Counted<'c> {
    fn new(count: &'c Cell<usize>) -> Self {
        count.set(count.get() + 1);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

fn end_of(step: &StepRecord) -> DateTime<Utc> {
    step.ended.unwrap_or(DateTime::<Utc>::MAX_UTC)
}

impl Order {
    pub fn after(earlier: &[StepRecord]) -> Self {
        let worked = earlier
            .iter()
            .filter(|step| step.checkpoint.has_work() && step.status != Status::Abandoned);
        let awaited = RefCell::new(worked.map(|step| step.name.clone()).collect());
        Self {
            awaited,
            reached: Cell::default(),
            running: Cell::default(),
            waiting: Cell::default(),
        }
    }

    pub fn run_one(&self) -> Counted<'_> {
        Counted::new(&self.running)
    }

    pub fn reach(&self, step: &StepRecord) {
        self.reached.set(self.reached.get().max(Some(end_of(step))));
    }
}

impl Job {
    /// Refuses a step without history that may repeat an earlier step's work, or may run before that step by mistake.
    pub(super) async fn refuse_unknown(
        &self,
        name: &str,
        head: &StepHead,
        arguments: &Value,
    ) -> Result<(), Failure> {
        let State { shared, order, .. } = &*self.state;
        if head.partition_of.is_some() || shared.execution.has(&Action::NewStep(name.to_owned())) {
            return Ok(());
        }
        // Another branch of the body may still be on its way to the earlier step.
        let (_waiting, mut idle_looks) = (Counted::new(&order.waiting), 0);
        while let Some(former) = self.suspect(head, arguments) {
            if idle_looks == IDLE_POLLS {
                return Err(unknown(name, former));
            }
            let is_idle = order.running.get() <= order.waiting.get();
            idle_looks = if is_idle { idle_looks + 1 } else { 0 };
            match is_idle && shared.launcher.skips_waits {
                true => tokio::task::yield_now().await,
                false => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
        Ok(())
    }

    /// The earlier steps with committed work that the body has not reached, and that no operator has passed or redone.
    fn left_behind(&self) -> Vec<&StepRecord> {
        let State { shared, earlier, entered, redone, order, .. } = &*self.state;
        let (entered, mut awaited) = (entered.borrow(), order.awaited.borrow_mut());
        awaited.retain(|name| {
            !entered.contains(name)
                && !redone.contains(name)
                && !shared.execution.has(&Action::Pass(name.clone()))
        });
        awaited.iter().filter_map(|name| earlier.get(name)).collect()
    }

    fn suspect(&self, head: &StepHead, arguments: &Value) -> Option<&StepRecord> {
        let State { shared, order, .. } = &*self.state;
        let looks_renamed = |step: &StepRecord| {
            let is_same_kind = step.checkpoint.reader.is_none() == head.is_tasklet;
            let has_arguments = arguments.as_object().is_some_and(|all| !all.is_empty());
            let has_its_arguments =
                *step.arguments == *arguments && (has_arguments || step.lineage.code.is_none());
            let has_its_code = head.code.is_some() && step.lineage.code == head.code;
            is_same_kind && (has_its_arguments || has_its_code)
        };
        let is_suspect = |step: &&StepRecord| {
            if name_in_code(&step.name) == name_in_code(&head.name) {
                // The same step with other arguments is another iteration of a loop, unless an operator has changed a
                // parameter.
                return !step.has_outcome()
                    || *step.arguments == *arguments
                    || shared.execution.has_changed_parameter();
            }
            // If the body has gone past a finished step, that step was removed or was moved to a later place.
            let is_gone_past = step.has_outcome() && Some(end_of(step)) < order.reached.get();
            !is_gone_past || looks_renamed(step)
        };
        let mut suspects = self.left_behind();
        suspects.retain(|step| is_suspect(step) && step.partition_of.is_none());
        suspects.iter().find(|step| looks_renamed(step)).or(suspects.first()).copied()
    }

    /// After the body has ended, handles the unfinished steps that it did not reach. A step is passed if an operator
    /// has said so. Otherwise a step with committed work fails the job with a refusal.
    pub(in crate::job) fn settle_left_behind(&self) {
        let State { shared, earlier, entered, .. } = &*self.state;
        for step in earlier
            .values()
            .filter(|step| !step.has_outcome() && !entered.borrow().contains(&step.name))
        {
            let mut names = std::iter::once(&step.name).chain(&step.partition_of);
            if names.any(|name| shared.execution.has(&Action::Pass(name.clone()))) {
                shared.queue_record(self.passed(step));
                entered.borrow_mut().insert(step.name.clone());
            }
        }
        if let Some(step) = self.left_behind().into_iter().find(|step| !step.has_outcome()) {
            let cause = format!("the job no longer runs this step, which {}", progress_of(step));
            shared.fail(&step.name, Failure::new(cause).with_remedy(Remedy::StepLeftBehind));
        }
    }
}

fn progress_of(step: &StepRecord) -> String {
    match step.counts().records() {
        _ if step.status == Status::Completed => "has completed".to_owned(),
        0 => "has committed a part of its work".to_owned(),
        records => format!("has committed {} record(s) and not finished", grouped(records)),
    }
}

fn unknown(name: &str, former: &StepRecord) -> Failure {
    let what = match name_in_code(name) == name_in_code(&former.name) {
        true => "it has another key than before",
        false => "this instance has never run it",
    };
    let cause = format!(
        "{what}, and the job has not yet reached {}, which {}",
        former.name,
        progress_of(former)
    );
    Failure::new(cause).with_remedy(Remedy::UnknownStep(former.name.clone()))
}
