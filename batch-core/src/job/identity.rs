//! Finds the instance that a launch refers to, and checks whether a completed instance has read the launch's input.

use super::{Launch, LaunchError, Launcher, data::changed_paths};
use crate::{
    fault::BoxError,
    passwords::without_passwords,
    store::{
        Action, DataFile, DataRecord, Database, Digest, Execution, FileRole, Instance, Notes,
        Parameter, Replay, Status, StepRecord,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};

/// A launch also looks for its instance with each subset of its defaulted parameters left out.
/// This limits the number of subsets.
const MOST_EARLIER_FORMS: usize = 512;

/// What is kept of a completed instance when its history is pruned.
#[derive(Default, Serialize, Deserialize)]
pub struct PrunedInstance {
    parameters: Vec<Parameter>,
    inputs: DataRecord,
}

impl PrunedInstance {
    /// The scope of these notes, used in place of an instance's UUID. Each note's key is its instance's UUID.
    pub const NOTES: &str = "pruned";

    /// What to keep of an instance. `None` if the instance has neither parameters nor inputs.
    pub async fn of(
        instance: &str,
        parameters: Vec<Parameter>,
        steps: &[StepRecord],
        databases: &[Arc<dyn Database>],
    ) -> Result<Option<Self>, BoxError> {
        let inputs = super::data::load(instance, steps, databases).await?.inputs();
        let is_needed = !inputs.is_empty() || !parameters.is_empty();
        Ok(is_needed.then(|| Self { parameters: super::overrides::as_stored(&parameters), inputs }))
    }
}

/// Whether a parameter counts for the identity.
/// A parameter that was left out does not count, so a job can gain optional parameters.
fn is_identifying(parameter: &&Parameter) -> bool {
    parameter.identifying
        && !matches!(parameter.value, Value::Null | Value::Bool(false))
        && parameter.value.as_array().is_none_or(|list| !list.is_empty())
}

fn hash_of<'p>(
    parameters: impl Iterator<Item = &'p Parameter>,
    stored: fn(&Value) -> Value,
) -> String {
    let sorted: BTreeMap<_, _> =
        parameters.filter(is_identifying).map(|own| (&own.name, stored(&own.value))).collect();
    let pairs = sorted.iter().map(|(name, value)| format!("{name}={value}\n"));
    Digest::of(pairs.collect::<String>().as_bytes())
}

impl Launch {
    /// Whether the parameters identify the instance. They do not in a replay or a rehearsal.
    fn is_known_by_parameters(&self) -> bool {
        self.replay.is_none() && self.parameters.iter().all(|parameter| !parameter.rehearses)
    }

    pub(super) fn identity(&self) -> String {
        match &self.replay {
            Some(Replay { instance, stored_as, .. }) => {
                Digest::of(format!("replay {instance} {stored_as}").as_bytes())
            }
            None if self.is_known_by_parameters() => {
                hash_of(self.parameters.iter(), without_passwords)
            }
            None => uuid::Uuid::new_v4().simple().to_string(),
        }
    }

    /// The identities that earlier versions of the program may have given this launch, each with the parameters that it
    /// lacks.
    fn earlier_identities(&self) -> Vec<(String, Vec<&str>)> {
        let defaulted = self.parameters.iter().filter(is_identifying).map(|own| &*own.name);
        let defaulted: Vec<_> =
            defaulted.filter(|name| self.defaulted.iter().any(|own| own == name)).collect();
        // The smallest sets come first. Among sets of one size, the sets with the last parameters come first.
        let (mut sets, mut next) = (vec![(defaulted.len(), Vec::new())], 0);
        while let Some((before, set)) =
            sets.get(next).cloned().filter(|_| sets.len() < MOST_EARLIER_FORMS)
        {
            sets.extend(
                (0..before).rev().map(|index| (index, [&set[..], &[defaulted[index]]].concat())),
            );
            next += 1;
        }
        // Version 1 of the history has the passwords in its identities.
        let forms: [fn(&Value) -> Value; 2] = [without_passwords, Value::clone];
        let mut identities = Vec::new();
        for (_, lacking) in sets {
            let rest = self.parameters.iter().filter(|own| !lacking.contains(&&*own.name));
            identities.extend(forms.map(|stored| (hash_of(rest.clone(), stored), lacking.clone())));
        }
        identities.dedup();
        identities
    }
}

impl Launcher {
    /// The instance that a launch starts or resumes.
    pub(super) async fn instance(&self, launch: &Launch) -> Result<Instance, BoxError> {
        let identity = launch.identity();
        let newest = match self.earlier_instance(launch).await? {
            Some(earlier) => earlier,
            None => self.repository.instance(&launch.job, &identity, 0).await?,
        };
        if launch.again && self.ending_of(&newest).await?.is_some() {
            return self.repository.instance(&launch.job, &identity, newest.generation + 1).await;
        }
        Ok(newest)
    }

    async fn ending_of(&self, instance: &Instance) -> Result<Option<Status>, BoxError> {
        if instance.ending.is_some() {
            return Ok(instance.ending);
        }
        let last = self.repository.last_execution(instance).await?;
        Ok(last.map(|last| last.status).filter(|status| status.is_final()))
    }

    /// The newest instance that was stored with these parameters, or without some parameters that have their default
    /// values in this launch.
    async fn earlier_instance(&self, launch: &Launch) -> Result<Option<Instance>, BoxError> {
        let forms = launch.earlier_identities();
        if forms.len() == 1 || !launch.is_known_by_parameters() {
            return Ok(None);
        }
        let identities: Vec<_> = forms.iter().map(|(identity, _)| identity.clone()).collect();
        let mut found = self.repository.instances(&launch.job, &identities).await?;
        // `again` gives the next instance the current identity and a higher generation, so the highest generation is
        // the newest.
        found.sort_by_key(|instance| {
            (-instance.generation, identities.iter().position(|own| *own == instance.identity))
        });
        for instance in found {
            let lacking =
                forms.iter().filter(|(own, _)| *own == instance.identity).flat_map(|form| &form.1);
            // The instance may have had the missing parameter after all: as a switch that was off, or with another
            // default.
            let stored = self.parameters_of(&instance).await?;
            let had_other_value = |name: &&str| {
                let value_in = |all: &[Parameter]| {
                    all.iter()
                        .find(|own| own.name == *name)
                        .map(|own| without_passwords(&own.value))
                };
                value_in(&stored).is_some_and(|then| {
                    !then.is_null() && Some(then) != value_in(&launch.parameters)
                })
            };
            if !{ lacking }.any(had_other_value) {
                return Ok(Some(instance));
            }
        }
        Ok(None)
    }

    async fn parameters_of(&self, instance: &Instance) -> Result<Vec<Parameter>, BoxError> {
        match self.repository.last_execution(instance).await? {
            Some(last) => Ok(last.parameters),
            None => Ok(self.remembered(instance).await?.parameters),
        }
    }

    async fn remembered(&self, instance: &Instance) -> Result<PrunedInstance, BoxError> {
        let database = self.repository.database();
        Ok(Notes::of(&*database, PrunedInstance::NOTES)
            .get(&instance.uuid)
            .await?
            .unwrap_or_default())
    }

    /// Turns "already complete" into a refusal where the instance has not read what the launch would.
    pub(super) async fn judge_completed(
        &self,
        launch: &Launch,
        complete: LaunchError,
    ) -> LaunchError {
        let new_input = async {
            let PrunedInstance { parameters, inputs } = match &complete {
                LaunchError::AlreadyComplete(last) => {
                    let steps = self.repository.steps(last).await?;
                    if let Some(failure) = self.work_elsewhere(&last.instance, &steps).await? {
                        return Err(LaunchError::CompleteElsewhere {
                            job: launch.job.clone(),
                            cause: failure.into(),
                        });
                    }
                    let mut inputs = self.data_of(&last.instance, &steps).await?;
                    crate::store::accepted_files(last)
                        .for_each(|file| inputs.add("", [file.clone()]));
                    PrunedInstance { parameters: last.parameters.clone(), inputs }
                }
                LaunchError::Pruned(instance) if instance.ending == Some(Status::Completed) => {
                    self.remembered(instance).await?
                }
                _ => return Ok(Vec::new()),
            };
            let mut paths = inputs.new_input()?;
            // Through `restart --param`, the instance may be found by a path that it has never read.
            for (read, given) in changed_paths(&parameters, &launch.parameters) {
                if inputs.is_input(read)
                    && inputs.uses_of(given).is_empty()
                    && DataFile::at(given, FileRole::Read)?
                        .is_some_and(|now| !inputs.knows(read, &now))
                {
                    paths.push(given.to_owned());
                }
            }
            Ok(paths)
        };
        match new_input.await {
            Ok(paths) if paths.is_empty() => complete,
            Ok(paths) => LaunchError::NewInput { job: launch.job.clone(), paths },
            Err(error) => error,
        }
    }

    /// The additional identity and generation that let the launch's parameters find this instance in future.
    /// `None` if no additional identity is needed.
    pub(super) async fn further_identity(
        &self,
        instance: &Instance,
        launch: &Launch,
        last: Option<&Execution>,
    ) -> Result<Option<(String, i64)>, LaunchError> {
        let identity = launch.identity();
        let last = match last {
            _ if !launch.is_known_by_parameters() => return Ok(None),
            None => return Ok(self.identity_without_defaults(instance, launch).await?),
            Some(_) if identity == instance.identity => return Ok(None),
            Some(last) => last,
        };
        let found = match self.earlier_instance(launch).await? {
            Some(found) => Some(found),
            None => self
                .repository
                .instances(&launch.job, std::slice::from_ref(&identity))
                .await?
                .into_iter()
                .next(),
        };
        let Some(other) = found else { return Ok(Some((identity, instance.generation))) };
        if other.id == instance.id {
            return Ok(None);
        }
        self.supersede(&other, launch, last).await?;
        Ok(Some((identity, other.generation + 1)))
    }

    /// Lets a version of the program that lacks some of the defaulted parameters find a new instance.
    async fn identity_without_defaults(
        &self,
        instance: &Instance,
        launch: &Launch,
    ) -> Result<Option<(String, i64)>, BoxError> {
        let given = launch.parameters.iter().filter(|own| !launch.defaulted.contains(&own.name));
        let identity = hash_of(given, without_passwords);
        if identity == instance.identity {
            return Ok(None);
        }
        let newest =
            self.repository.instances(&launch.job, std::slice::from_ref(&identity)).await?;
        let next = newest.first().map_or(0, |newest| newest.generation + 1);
        Ok(Some((identity, next.max(instance.generation))))
    }

    /// Lets this instance take over the parameters of `other`, and abandons `other` if it is unfinished and has loaded
    /// nothing. Refuses if both instances would load the same input.
    async fn supersede(
        &self,
        other: &Instance,
        launch: &Launch,
        own: &Execution,
    ) -> Result<(), LaunchError> {
        let Some(last) = self.repository.last_execution(other).await? else { return Ok(()) };
        let steps = self.with_checkpoints(other, self.repository.steps(&last).await?).await?;
        let has_loaded =
            steps.iter().any(|step| step.counts().records() > 0 && !step.checkpoint.only_replaces);
        let refusal =
            LaunchError::SameParameters { last: own.clone().into(), other: last.clone().into() };
        let is_accepted =
            launch.overrides.iter().any(|change| matches!(change.action, Action::AcceptOverlap(_)));
        match last.status {
            Status::Abandoned => Ok(()),
            _ if has_loaded && is_accepted => Ok(()),
            Status::Completed if launch.again || !has_loaded => Ok(()),
            Status::Completed => match self.data_of(other, &steps).await?.new_input()?.is_empty() {
                true => Err(refusal),
                false => Ok(()),
            },
            _ if has_loaded => Err(refusal),
            _ => {
                let user = launch.overrides.first().map_or("batch", |change| &change.user);
                let reason = "another instance was restarted with its parameters".to_owned();
                self.abandon(other, user, Some(reason)).await.map(drop)
            }
        }
    }
}
