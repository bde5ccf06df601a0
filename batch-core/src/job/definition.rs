//! The jobs that can be launched by name, and how their parameters are bound.

use super::{Arguments, Job, JobResult, Launch, LaunchError, ParameterDefinition};
use crate::{passwords::without_passwords, store::Parameter};
use futures_util::future::LocalBoxFuture;

/// Calls a job's function with its arguments.
pub type JobBody = for<'a> fn(&'a Job, Arguments<'a>) -> LocalBoxFuture<'a, JobResult>;

/// A job that can be launched by name. `#[job]` submits one to `inventory`.
#[derive(Debug)]
pub struct JobDefinition {
    /// The job's name on the command line.
    pub name: &'static str,
    /// The job's doc comment.
    pub about: &'static str,
    /// Whether an unfinished instance may run again.
    pub restartable: bool,
    /// Whether a launch starts a new instance once the last has ended.
    pub repeatable: bool,
    /// Whether only one of its instances runs at a time.
    pub exclusive: bool,
    /// The cron expression by which `serve` launches it.
    pub schedule: Option<&'static str>,
    /// That expression's time zone, if it is not UTC.
    pub zone: Option<&'static str>,
    /// The job's parameters.
    pub parameters: &'static [ParameterDefinition],
    /// The job's function.
    pub body: JobBody,
}

inventory::collect!(JobDefinition);

impl JobDefinition {
    /// Every job in the program, sorted by name. Two jobs with the same name are an error.
    pub fn all() -> Result<Vec<&'static Self>, LaunchError> {
        let mut jobs: Vec<_> = inventory::iter::<Self>().collect();
        jobs.sort_by_key(|job| job.name);
        match jobs.windows(2).find(|pair| pair[0].name == pair[1].name) {
            Some(pair) => Err(LaunchError::Usage(format!(
                "two jobs are named {}; rename one with `#[job(name = \"..\")]`",
                pair[0].name
            ))),
            None => Ok(jobs),
        }
    }

    /// The job of this name.
    pub fn find(name: &str) -> Result<&'static Self, LaunchError> {
        let found = Self::all()?.into_iter().find(|job| job.name == name);
        found.ok_or_else(|| LaunchError::Usage(format!("this program has no job named {name}")))
    }

    /// Parses and validates `(flag, text)` pairs, as the command line gives them.
    pub fn bind(&self, flags: &[(&str, &str)]) -> Result<Launch, LaunchError> {
        let known = |flag: &str| self.parameters.iter().any(|parameter| parameter.name == flag);
        if let Some((flag, _)) = flags.iter().find(|(flag, _)| !known(flag)) {
            return Err(LaunchError::Usage(format!("{} has no parameter --{flag}", self.name)));
        }
        let parameters = self.parameters.iter().map(|parameter| {
            let given = flags.iter().filter(|(flag, _)| *flag == parameter.name);
            parameter.bind(&given.map(|(_, text)| *text).collect::<Vec<_>>())
        });
        let parameters = parameters.collect::<Result<_, _>>().map_err(LaunchError::Usage)?;
        Ok(self.launch(parameters))
    }

    /// A launch with these parameters, and with the defaults of those that the job has gained since they were stored.
    pub(super) fn launch(&self, mut parameters: Vec<Parameter>) -> Launch {
        let mut defaulted = Vec::new();
        for definition in self.parameters {
            let Ok(default) = (ParameterDefinition { validate: None, ..*definition }).bind(&[])
            else {
                continue;
            };
            match parameters.iter_mut().find(|own| own.name == default.name) {
                Some(own) if own.value.is_null() => own.value = default.value,
                Some(own) if own.value != default.value => continue,
                Some(_) => {}
                None => parameters.push(default),
            }
            defaulted.push(definition.name.to_owned());
        }
        Launch {
            parameters,
            defaulted,
            again: self.repeatable,
            restartable: self.restartable,
            exclusive: self.exclusive,
            ..Launch::new(self.name)
        }
    }

    /// Gives a parameter a new value for `--param`, and returns whether more than a password has changed.
    /// An identifying parameter can change only if it is a path, since any other change would mean another instance.
    pub(super) fn replace(
        &self,
        parameters: &mut Vec<Parameter>,
        name: &str,
        text: &str,
    ) -> Result<bool, LaunchError> {
        let usage = |why: &str| LaunchError::Usage(format!("--param {name}: {why}"));
        let definition = self.parameters.iter().find(|parameter| parameter.name == name);
        let definition = definition.ok_or_else(|| usage("the job has no such parameter"))?;
        let new = definition.bind(&[text]).map_err(LaunchError::Usage)?;
        let is_same =
            |old: &Parameter| without_passwords(&old.value) == without_passwords(&new.value);
        let differs = !parameters.iter().any(|old| old.name == name && is_same(old));
        let is_fixed =
            definition.identifying && (definition.type_name)() != "PathBuf" || definition.rehearsal;
        if differs && is_fixed {
            return Err(usage(
                "only a path, or a parameter with `identity = false`, can change within an instance",
            ));
        }
        parameters.retain(|parameter| parameter.name != name);
        parameters.push(new);
        Ok(differs)
    }
}
