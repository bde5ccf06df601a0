//! Reads `batch.toml`, and merges the steps' options from that file, the environment and `--set`.

use crate::{Schedule, exit::CommandError, grammar::GLOBALS, schedule::text_of, spelling::nearest};
use batch_core::{__private::StepDefinition, Settings};
use batch_sql::__private::redact_url;
use serde::Deserialize;
use std::collections::BTreeMap;
use toml::Value;

const FILE: &str = "batch.toml";
const STEP_VARIABLE: &str = "BATCH_SET_";

#[derive(Default)]
pub struct Configuration {
    /// The values of the global options, keyed by flag name.
    pub globals: BTreeMap<String, String>,
    /// The steps' options, each as `STEP.OPTION=VALUE`.
    assignments: Vec<String>,
    pub schedules: BTreeMap<String, Schedule>,
}

fn mistake(why: impl std::fmt::Display) -> CommandError {
    CommandError::usage(format!("{FILE}: {why}"))
}

fn sections(key: &str, value: Value) -> Result<Vec<(String, toml::Table)>, CommandError> {
    let sections = BTreeMap::<String, toml::Table>::deserialize(value).map(Vec::from_iter);
    sections.map_err(|_| mistake(format!("write a section [{key}.NAME] for each")))
}

impl Configuration {
    pub fn read() -> Result<Self, CommandError> {
        let text = match std::fs::read_to_string(FILE) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok(Self::default());
            }
            read => {
                read.map_err(|error| CommandError::usage(format!("cannot read {FILE}: {error}")))?
            }
        };
        // Do not show the toml crate's error, since it quotes the line, which may hold a password.
        let table: toml::Table = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            CommandError::usage(format!(
                "{FILE}:{line}: write each setting once, as `name = \"value\"`"
            ))
        })?;
        let mut read = Self::default();
        table.into_iter().try_for_each(|(key, value)| read.take(key, value)).map(|()| read)
    }

    fn take(&mut self, key: String, value: Value) -> Result<(), CommandError> {
        let text = |key: &str, value: &Value| {
            text_of(value).ok_or_else(|| mistake(format!("write the value of `{key}` in quotes")))
        };
        let known = || GLOBALS.iter().map(|[flag, ..]| *flag);
        match &*key {
            "steps" => {
                for (step, options) in sections(&key, value)? {
                    for (option, value) in &options {
                        self.assignments.push(format!("{step}.{option}={}", text(option, value)?));
                    }
                }
            }
            "schedules" => {
                for (name, options) in sections(&key, value)? {
                    let schedule = Schedule::from_table(&name, options)
                        .map_err(|why| mistake(format!("[schedules.{name}]: {why}")))?;
                    self.schedules.insert(name, schedule);
                }
            }
            _ if known().any(|flag| flag == key) => {
                _ = self.globals.insert(key.clone(), text(&key, &value)?)
            }
            _ => {
                let suggestion = nearest(&key, known().chain(["steps", "schedules"]));
                return Err(CommandError::usage(format!(
                    "{FILE} has no setting `{key}`{suggestion}"
                )));
            }
        }
        Ok(())
    }

    /// Merges the steps' options. The environment overrides the file, and the `--set` options in `flags` override both.
    pub fn settings(&self, flags: &[String]) -> Result<Settings, CommandError> {
        let in_file =
            self.assignments.iter().map(|assignment| (FILE.to_owned(), assignment.clone()));
        let typed = flags.iter().map(|assignment| ("--set".to_owned(), assignment.clone()));
        let mut settings = Settings::default();
        for (origin, assignment) in in_file.chain(in_environment()?).chain(typed) {
            set(&mut settings, &assignment).map_err(|why| {
                CommandError::usage(format!("{origin} {}: {why}", redact_url(&assignment)))
            })?;
        }
        Ok(settings)
    }
}

/// Applies `STEP.OPTION=VALUE` to the settings. Fails if the program has no such step or option.
pub fn set(settings: &mut Settings, assignment: &str) -> Result<(), String> {
    let option = assignment.split_once('=').and_then(|(key, _)| Some(key.rsplit_once('.')?.1));
    if let Some(option) = option.filter(|option| Settings::options().all(|known| known != *option))
    {
        return Err(format!(
            "a step has no option `{option}`{}\nthe options are {}",
            nearest(option, Settings::options()),
            Settings::options().collect::<Vec<_>>().join(", ")
        ));
    }
    let (step, steps) = (settings.set(assignment)?, StepDefinition::names());
    match steps.contains(step) {
        true => Ok(()),
        false => {
            Err(format!("there is no chunk step `{step}`{}", nearest(step, steps.iter().copied())))
        }
    }
}

/// Reads the steps' options from the environment. `BATCH_SET_LOAD_TRADES_CHUNK=500` means `load-trades.chunk=500`.
fn in_environment() -> Result<Vec<(String, String)>, CommandError> {
    let texts = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let given = texts.filter(|(name, _)| name.starts_with(STEP_VARIABLE)).map(|(name, value)| {
        let keys = StepDefinition::names()
            .into_iter()
            .flat_map(|step| Settings::options().map(move |option| format!("{step}.{option}")));
        let known: BTreeMap<_, _> = keys
            .map(|key| {
                (format!("{STEP_VARIABLE}{}", key.to_uppercase().replace(['-', '.'], "_")), key)
            })
            .collect();
        let unknown = || {
            CommandError::usage(format!(
                "{name} names no step's option{}",
                nearest(&name, known.keys().map(String::as_str))
            ))
        };
        Ok((name.clone(), format!("{}={value}", known.get(&name).ok_or_else(unknown)?)))
    });
    given.collect()
}
