//! Checks an operator's overrides against an instance's history, before anything is stored.

use super::{Launch, LaunchError, Launcher, data, data::changed_paths};
use crate::{
    passwords::{
        Passwords, hide_passwords, lacks_password, password_variable, texts_in, without_passwords,
    },
    store::{Action, Execution, Override, Parameter, Status, StepRecord},
};
use std::collections::{HashMap, HashSet};

/// The steps with committed work or an outcome that ran after the named step, and so may depend on what it did.
pub fn later_steps<'s>(steps: &'s [StepRecord], name: &str) -> Vec<&'s StepRecord> {
    let mut rest = steps.iter().skip_while(|step| step.name != name);
    let Some(own) = rest.next().filter(|own| own.has_outcome() || own.round > 0) else {
        return Vec::new();
    };
    let ran_beside = |step: &StepRecord| {
        (own.partition_of.is_some() && step.partition_of == own.partition_of)
            || (step.execution == own.execution
                && own.ended.is_some_and(|ended| step.started < ended))
    };
    rest.filter(|step| (step.checkpoint.has_work() || step.has_outcome()) && !ran_beside(step))
        .collect()
}

/// The steps that these overrides run again from their first record.
pub(super) fn redone(overrides: &[Override]) -> HashSet<String> {
    let names = overrides.iter().filter_map(|change| match &change.action {
        Action::Redo(step) => Some(step.clone()),
        _ => None,
    });
    names.collect()
}

/// The overrides that outlast their execution.
fn still_in_force(last: &Execution, steps: &[StepRecord]) -> Vec<Override> {
    let by_name: HashMap<_, _> = steps.iter().map(|step| (&*step.name, step)).collect();
    let lasts = |change: &&Override| match &change.action {
        Action::Parameter { .. } | Action::AcceptFile(_) | Action::LeaveFile(_) => true,
        Action::Rename { .. } | Action::NewStep(_) => true,
        // These overrides last until the step has begun.
        Action::Redo(name) | Action::Retry(name) => {
            by_name.get(&**name).is_some_and(|step| step.execution != last.id)
        }
        // For a step that already has an outcome, `--pass` says that the program no longer has the step, so the
        // override lasts.
        Action::Pass(name) => by_name
            .get(&**name)
            .is_some_and(|step| step.has_outcome() && step.status != Status::Abandoned),
        _ => false,
    };
    last.overrides.iter().filter(lasts).cloned().collect()
}

/// All the overrides of the next execution: the lasting overrides, the new overrides, and the redos that `--later redo`
/// adds.
pub(super) fn settle(
    new: &[Override],
    last: Option<&Execution>,
    steps: &[StepRecord],
) -> Result<Vec<Override>, LaunchError> {
    let known: HashSet<_> = steps.iter().map(|step| &*step.name).collect();
    if let Some(unknown) =
        new.iter().filter_map(|change| change.action.step()).find(|step| !known.contains(step))
    {
        let known: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
        return Err(LaunchError::Usage(format!(
            "no step `{unknown}` has run in this instance, only {}",
            known.join(", ")
        )));
    }
    let is_passed_again = |old: &Override| matches!(&old.action, Action::Pass(step) if new.iter().any(|change| change.action.reopens() == Some(step)));
    let mut all = last.map(|last| still_in_force(last, steps)).unwrap_or_default();
    all.retain(|old| !is_passed_again(old));
    all.extend(new.iter().map(without_password));

    let mut settled = redone(&all);
    let (mut later, mut undecided) = (Vec::new(), Vec::new());
    for name in new.iter().filter_map(|change| change.action.reopens()) {
        let names = later_steps(steps, name).into_iter().map(|step| step.name.clone());
        later.extend(names.filter(|name| settled.insert(name.clone())));
    }
    match new.iter().find(|change| matches!(change.action, Action::RedoLater | Action::KeepLater)) {
        Some(choice) if choice.action == Action::RedoLater => {
            all.extend(
                later
                    .into_iter()
                    .map(|step| Override { action: Action::Redo(step), ..choice.clone() }),
            );
        }
        None => undecided = later,
        Some(_) => {}
    }
    let redone = redone(&all);
    let kept =
        steps.iter().filter(|step| !redone.contains(&step.name) && step.checkpoint.has_work());
    match kept.filter_map(|step| step.partition_of.as_ref()).find(|keys| redone.contains(*keys)) {
        Some(keys) => Err(LaunchError::Usage(format!(
            "the partitions of {keys} have begun, so other keys would lose or double records; redo them too with --later redo, or abandon the instance"
        ))),
        None if !undecided.is_empty() => Err(LaunchError::LaterSteps(undecided)),
        None => Ok(all),
    }
}

fn without_password(change: &Override) -> Override {
    let mut change = change.clone();
    if let Action::Parameter { text, .. } = &mut change.action {
        *text = hide_passwords(text);
    }
    change
}

/// The parameters without their passwords.
pub(super) fn as_stored(parameters: &[Parameter]) -> Vec<Parameter> {
    parameters
        .iter()
        .map(|own| Parameter { value: without_passwords(&own.value), ..own.clone() })
        .collect()
}

/// The passwords in these parameters, and in the environment's variables for them.
pub(super) fn passwords_for(parameters: &[Parameter]) -> Result<Passwords, String> {
    let mut passwords = Passwords::default();
    for Parameter { name, value, .. } in parameters {
        let variable = password_variable(name);
        texts_in(value).into_iter().for_each(|text| passwords.learn(text));
        passwords.learn(&std::env::var(&variable).unwrap_or_default());
        if let Some(url) =
            texts_in(&passwords.restore(value)).into_iter().find(|text| lacks_password(text))
        {
            return Err(format!(
                "the password in --{name} {url} is not stored; give the whole value again, \
                 in the environment as {variable}, or to `restart` as --param {name}=VALUE"
            ));
        }
    }
    Ok(passwords)
}

impl Launcher {
    /// Refuses another path in place of an input that a step has read to its end, unless it has the same content.
    pub(super) async fn refuse_other_input(
        &self,
        launch: &Launch,
        last: &Execution,
        steps: &[StepRecord],
    ) -> Result<(), LaunchError> {
        let changed = changed_paths(&last.parameters, &launch.parameters);
        if changed.is_empty() {
            return Ok(());
        }
        // A partition has read only its own part of the input, so the partitioner checks the input of unfinished
        // partitions.
        let redone = redone(&launch.overrides);
        let unfinished: HashSet<_> = steps
            .iter()
            .filter(|step| !step.has_outcome())
            .filter_map(|step| step.partition_of.as_ref())
            .collect();
        let kept = steps.iter().filter(|step| {
            !redone.contains(&step.name)
                && step.partition_of.as_ref().is_none_or(|group| !unfinished.contains(group))
        });
        let record = data::load(&last.instance.uuid, kept, &self.databases()).await?;
        for (before, now) in changed {
            data::relocated(&record, before, now).map_err(|cause| LaunchError::OtherInput {
                last: last.clone().into(),
                parameters: launch.parameters.clone(),
                cause: cause.into(),
            })?;
        }
        Ok(())
    }
}
