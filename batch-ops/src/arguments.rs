//! Parses the command line. Flags override the environment, which overrides `batch.toml`.

use crate::{
    Schedule,
    commands::{Manifest, PartitionsOn, RejectFilter, RejectsCommand, WorkerCommand},
    configuration::Configuration,
    connections::DatabaseSettings,
    exit::{CommandError, Exit},
    grammar::{GLOBALS, grammar, program},
    terminal::Logging,
};
use batch_core::{
    __private::{ParameterDefinition, hide_passwords, without_passwords},
    JobDefinition, Launch, Settings,
    storage::resolve,
    store::{Action, DataFile, FileRole, Override, Parameter},
};
use batch_sql::{__private::redact_url, PoolOptions, Tables};
use clap::{ArgMatches, parser::ValueSource};
use serde_json::Value;
use std::{collections::BTreeMap, num::NonZeroUsize, str::FromStr, time::Duration};
use tracing::level_filters::LevelFilter;

pub enum Command {
    Jobs,
    Run(Launch),
    History {
        job: Option<String>,
        limit: u32,
    },
    Show(i64),
    Stop(i64),
    Restart(i64, Vec<Action>),
    Abandon(i64),
    Rejects(RejectsCommand),
    #[cfg_attr(not(feature = "serve"), expect(dead_code))]
    Serve {
        listen: String,
        most_running: Option<usize>,
    },
    Worker(WorkerCommand),
    Manifest(Manifest),
    Schema,
    Migrate,
    Prune {
        age: Duration,
        job: Option<String>,
    },
}

pub struct Invocation {
    pub command: Command,
    pub places: DatabaseSettings,
    pub settings: Settings,
    pub engine: PartitionsOn,
    pub logging: Logging,
    #[cfg_attr(not(feature = "serve"), expect(dead_code))]
    pub schedules: BTreeMap<String, Schedule>,
    pub push_gateway: Option<String>,
    pub json: bool,
    pub reason: Option<String>,
    program: String,
    /// The global flags that were typed, such as `--database-url`, without passwords. Suggested commands repeat them.
    place_flags: Vec<String>,
    assignments: Vec<String>,
}

impl Invocation {
    /// The overrides to record: one for each `--set`, followed by `actions`.
    pub fn overrides(&self, actions: Vec<Action>) -> Vec<Override> {
        let actions = self.assignments.iter().cloned().map(Action::Set).chain(actions);
        actions
            .map(|action| Override { action, user: user(), reason: self.reason.clone() })
            .collect()
    }

    /// The steps that `--set` names.
    pub fn steps_set(&self) -> impl Iterator<Item = &str> {
        self.assignments
            .iter()
            .filter_map(|assignment| Some(assignment.split_once('=')?.0.rsplit_once('.')?.0))
    }

    /// A command for the user to type next, on the same databases.
    pub fn suggest(&self, words: &[&str]) -> String {
        let all = std::iter::once(&*self.program)
            .chain(words.iter().copied())
            .chain(self.place_flags.iter().map(String::as_str));
        all.map(for_a_shell).collect::<Vec<_>>().join(" ")
    }

    /// The `run` command that starts a new instance with these parameters.
    pub fn suggest_run_again(&self, job: &str, parameters: &[Parameter]) -> String {
        self.suggest_run(job, parameters, &["--again"])
    }

    /// A `run` command with these parameters, the extra arguments in `more`, and this run's `--set` options.
    pub fn suggest_run(&self, job: &str, parameters: &[Parameter], more: &[&str]) -> String {
        let declared = JobDefinition::find(job).map_or(&[][..], |job| job.parameters);
        let flags = flags(
            parameters.iter().filter(|own| declared.iter().any(|known| known.name == own.name)),
            declared,
        );
        let sets = self.assignments.iter().flat_map(|assignment| ["--set", assignment]);
        self.suggest(
            &["run", job]
                .into_iter()
                .chain(flags.iter().map(String::as_str))
                .chain(more.iter().copied())
                .chain(sets)
                .collect::<Vec<_>>(),
        )
    }

    /// A `restart` with this run's `--set` options, these overrides and a reason for them.
    pub fn suggest_override(&self, execution: i64, overrides: &[&str], reason: &str) -> String {
        let words = overrides.iter().copied().chain(["--reason", reason]).map(for_a_shell);
        format!("{} {}", self.suggest_restart(execution, None), words.collect::<Vec<_>>().join(" "))
    }

    /// A `restart` command with this run's `--set` options. `assignment` is added, and replaces any earlier value of
    /// the same option.
    pub fn suggest_restart(&self, execution: i64, assignment: Option<&str>) -> String {
        let option = |assignment: &str| assignment.split('=').next().map(str::to_owned);
        let kept = self
            .assignments
            .iter()
            .map(String::as_str)
            .filter(|old| option(old) != assignment.and_then(option));
        let id = execution.to_string();
        let sets = kept.chain(assignment).flat_map(|assignment| ["--set", assignment]);
        self.suggest(&["restart", &id].into_iter().chain(sets).collect::<Vec<_>>())
    }
}

pub fn for_a_shell(word: &str) -> String {
    let is_plain =
        word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/=@%+,".contains(&byte));
    if is_plain && !word.is_empty() {
        word.to_owned()
    } else {
        shlex::try_quote(word).unwrap_or_default().into_owned()
    }
}

/// The command that was typed, without passwords, and with the arguments in `more` appended.
pub fn typed_again(more: &[&str]) -> String {
    let typed = std::env::args_os().skip(1).map(|word| hide_passwords(&word.to_string_lossy()));
    let words = std::iter::once(program()).chain(typed).chain(more.iter().map(ToString::to_string));
    words.map(|word| for_a_shell(&word)).collect::<Vec<_>>().join(" ")
}

pub fn user() -> String {
    whoami::username().unwrap_or_else(|_| "an unnamed user".to_owned())
}

pub fn parse(
    jobs: &[&'static JobDefinition],
    named: Vec<(String, String)>,
) -> Result<Invocation, CommandError> {
    let matches = grammar(jobs).try_get_matches().map_err(usage_error)?;
    let levels: Vec<_> =
        std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1)).collect();
    let assignments: Vec<String> = levels
        .iter()
        .flat_map(|level| level.get_many("set").into_iter().flatten().cloned())
        .collect();
    let given = |flag: &str| matches.get_one::<String>(flag);
    let typed = GLOBALS
        .iter()
        .filter(|[flag, ..]| matches.value_source(flag) == Some(ValueSource::CommandLine));
    let place_flags = typed
        .filter_map(|[flag, ..]| Some([format!("--{flag}"), redact_url(given(flag)?)]))
        .flatten()
        .collect();

    let mut file = Configuration::read()?;
    let mut globals = Globals(std::mem::take(&mut file.globals));
    globals.0.extend(
        GLOBALS.iter().filter_map(|[flag, ..]| Some(((*flag).to_owned(), given(flag)?.clone()))),
    );
    // An unset variable in a script must not send the job to the default database.
    if let Some([flag, variable, ..]) =
        GLOBALS.iter().find(|[flag, ..]| globals.text(flag).is_some_and(|value| value.is_empty()))
    {
        return Err(CommandError::usage(format!(
            "--{flag} or {variable} is empty; give it a value, or leave it out"
        )));
    }
    let (command, reason) = (command(&matches)?, given("reason").cloned());
    let places = globals.places(named, matches!(command, Command::Migrate))?;
    let gives_password = |action: &Action| matches!(action, Action::Parameter { text, .. } if hide_passwords(text) != *text);
    if matches!(&command, Command::Restart(_, actions) if !actions.iter().all(gives_password))
        && reason.is_none()
    {
        return Err(CommandError::usage(
            "this is recorded for whoever audits the run; say why with --reason",
        ));
    }
    Ok(Invocation {
        logging: globals.logging(&command)?,
        command,
        reason,
        places,
        settings: file.settings(&assignments)?,
        engine: globals
            .text("partitions-on")
            .map_or(Ok(PartitionsOn::Local), |name| name.parse())?,
        schedules: file.schedules,
        push_gateway: globals.text("push-gateway"),
        json: matches.get_flag("json"),
        program: program(),
        place_flags,
        assignments,
    })
}

/// The values of the global options, keyed by flag name.
struct Globals(BTreeMap<String, String>);

impl Globals {
    fn text(&self, flag: &str) -> Option<String> {
        self.0.get(flag).cloned()
    }

    fn parse<T: FromStr>(&self, flag: &str, takes: &str) -> Result<Option<T>, CommandError> {
        self.0
            .get(flag)
            .map(|text| {
                text.parse().map_err(|_| CommandError::usage(format!("--{flag} takes {takes}")))
            })
            .transpose()
    }

    fn places(
        &self,
        named: Vec<(String, String)>,
        must_migrate: bool,
    ) -> Result<DatabaseSettings, CommandError> {
        let tables = Tables {
            prefix: self.text("table-prefix").unwrap_or(Tables::default().prefix),
            migrate: self.parse("auto-migrate", "true or false")?.unwrap_or(true) || must_migrate,
        };
        let mut pool = PoolOptions::default();
        pool.size =
            self.parse("pool-size", "a number from 1")?.map_or(pool.size, NonZeroUsize::get);
        pool.min_idle = self.parse("pool-min-idle", "a number")?.unwrap_or(pool.min_idle);
        let timeout = self.parse::<humantime::Duration>("pool-timeout", "a time such as 30s")?;
        pool.timeout = timeout.map_or(pool.timeout, Into::into);
        let database = self.text("database-url").unwrap_or_else(|| "sqlite://batch.db".to_owned());
        Ok(DatabaseSettings {
            repository: self.text("repository-url").unwrap_or_else(|| database.clone()),
            database,
            tables,
            pool,
            named,
        })
    }

    fn logging(&self, command: &Command) -> Result<Logging, CommandError> {
        let is_json = match self.text("log-format").as_deref() {
            None | Some("text") => false,
            Some("json") => true,
            Some(_) => return Err(CommandError::usage("--log-format takes text or json")),
        };
        let default = if is_json || matches!(command, Command::Serve { .. }) {
            LevelFilter::INFO
        } else {
            LevelFilter::WARN
        };
        Ok(Logging {
            is_json,
            level: self.parse("log-level", "error, warn, info or debug")?.unwrap_or(default),
        })
    }
}

/// Prints clap's error with passwords hidden. clap quotes the argument that it does not understand, which may be a
/// misplaced URL.
fn usage_error(error: clap::Error) -> CommandError {
    if !error.use_stderr() {
        error.print().ok();
        return CommandError { exit: Exit::Completed, message: String::new() };
    }
    let mut text = error.render().to_string();
    for argument in std::env::args_os().filter_map(|argument| argument.into_string().ok()) {
        let value = argument
            .split_once('=')
            .filter(|_| argument.starts_with("--"))
            .map_or(&*argument, |(_, value)| value);
        text = text.replace(value, &redact_url(value));
    }
    crate::terminal::remark(text.trim_end());
    CommandError::usage("")
}

fn command(matches: &ArgMatches) -> Result<Command, CommandError> {
    let (name, own) = matches.subcommand().ok_or_else(|| CommandError::usage("name a command"))?;
    let id = || own.get_one("id").copied().unwrap_or_default();
    let text = |flag: &str| own.get_one::<String>(flag).cloned();
    let parallel = || own.get_one::<NonZeroUsize>("parallel").map(|count| count.get());
    Ok(match name {
        "run" => {
            let (job, flags) = own.subcommand().ok_or_else(|| CommandError::usage("name a job"))?;
            let job = JobDefinition::find(job)?;
            let given = job.parameters.iter().flat_map(|ParameterDefinition { name, .. }| {
                flags
                    .get_many::<String>(name)
                    .into_iter()
                    .flatten()
                    .map(|text| (*name, text.as_str()))
            });
            let launch = job.bind(&given.collect::<Vec<_>>())?;
            Command::Run(Launch { again: launch.again || flags.get_flag("again"), ..launch })
        }
        "history" => Command::History {
            job: text("job"),
            limit: own.get_one("limit").copied().unwrap_or_default(),
        },
        "show" => Command::Show(id()),
        "stop" => Command::Stop(id()),
        "restart" => Command::Restart(id(), actions(own)?),
        "abandon" => Command::Abandon(id()),
        "rejects" => Command::Rejects(RejectsCommand {
            id: id(),
            filter: RejectFilter {
                step: text("step"),
                phase: text("phase"),
                class: text("class"),
                search: text("search"),
            },
            all: own.get_flag("all"),
            export: own.get_one("export").cloned(),
            replay: own.contains_id("replay").then(|| own.get_one("replay").cloned()),
        }),
        "serve" => {
            Command::Serve { listen: text("listen").unwrap_or_default(), most_running: parallel() }
        }
        "worker" => Command::Worker(match own.get_one("execution").zip(own.get_one("index")) {
            Some((&execution, &index)) => {
                WorkerCommand::One { execution, step: text("step"), index }
            }
            None => WorkerCommand::Queue { parallel: parallel() },
        }),
        "manifest" => Command::Manifest(Manifest {
            execution: id(),
            step: text("step"),
            image: text("image").unwrap_or_default(),
            secret: text("secret").unwrap_or_default(),
            parallel: parallel().unwrap_or(1),
        }),
        "schema" => Command::Schema,
        "migrate" => Command::Migrate,
        "prune" => Command::Prune {
            age: own.get_one("older-than").copied().unwrap_or(Duration::MAX),
            job: text("job"),
        },
        _ => Command::Jobs,
    })
}

fn actions(restart: &ArgMatches) -> Result<Vec<Action>, CommandError> {
    let given = |flag: &str| restart.get_many::<String>(flag).into_iter().flatten().cloned();
    let parameters = given("param").map(|pair| {
        let (name, text) =
            pair.split_once('=').ok_or_else(|| CommandError::usage("write --param NAME=VALUE"))?;
        Ok(Action::Parameter { name: name.to_owned(), text: text.to_owned() })
    });
    let records = given("skip-record").map(|pair| {
        let parsed = pair
            .rsplit_once('=')
            .and_then(|(step, place)| Some((step.to_owned(), place.parse().ok()?)));
        let (step, place) =
            parsed.ok_or_else(|| CommandError::usage("write --skip-record STEP=LINE"))?;
        Ok(Action::SkipRecord { step, place })
    });
    let renames = given("rename").map(|pair| {
        let (from, to) =
            pair.split_once('=').ok_or_else(|| CommandError::usage("write --rename OLD=NEW"))?;
        Ok(Action::Rename { from: from.to_owned(), to: to.to_owned() })
    });
    let accepted = given("accept-file").map(|path| {
        let missing =
            || CommandError::usage(format!("--accept-file {path}: there is no such file"));
        let file =
            DataFile::at(path.as_ref(), FileRole::Read)?.or(DataFile::of_pattern(path.as_ref())?);
        Ok(Action::AcceptFile(file.ok_or_else(missing)?))
    });
    let left = given("leave-file").map(|path| Ok(Action::LeaveFile(resolve(path.as_ref())?)));
    let of_steps = [
        ("pass", Action::Pass as fn(String) -> Action),
        ("redo", Action::Redo),
        ("retry", Action::Retry),
        ("later", |choice| if choice == "redo" { Action::RedoLater } else { Action::KeepLater }),
        ("accept-query", Action::AcceptQuery),
        ("accept-overlap", Action::AcceptOverlap),
        ("new-step", Action::NewStep),
    ];
    let of_steps = of_steps.into_iter().flat_map(|(flag, action)| given(flag).map(action)).map(Ok);
    parameters.chain(records).chain(renames).chain(accepted).chain(left).chain(of_steps).collect()
}

/// The command-line arguments that give these parameters, without passwords. `declared` shows which switches have a
/// default, and so need an explicit `=false`.
pub fn flags<'p>(
    parameters: impl Iterator<Item = &'p Parameter>,
    declared: &[ParameterDefinition],
) -> Vec<String> {
    let mut words = Vec::new();
    for Parameter { name, value, .. } in parameters {
        let (flag, value) = (format!("--{name}"), without_passwords(value));
        let has_default = declared.iter().any(|own| own.name == name && own.default.is_some());
        for value in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            match value {
                Value::Bool(false) if has_default => words.push(format!("{flag}=false")),
                Value::Null | Value::Bool(false) => {}
                Value::Bool(true) => words.push(flag.clone()),
                Value::String(text) => words.extend([flag.clone(), text.clone()]),
                other => words.extend([flag.clone(), other.to_string()]),
            }
        }
    }
    words
}
