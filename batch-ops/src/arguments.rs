//! Reads the command line. Flags beat the environment, which beats `batch.toml`.

use crate::{
    connections::Places,
    exit::{Exit, Refused},
};
use batch_core::{Arity, JobDefinition, Launch, ParameterDefinition, Settings, StepName};
use batch_sql::{SqlDatabase, redact};
use clap::{Arg, ArgAction, ArgMatches, parser::ValueSource, value_parser};
use std::collections::BTreeMap;

const CONFIGURATION: &str = "batch.toml";

/// Flag, variable, the name of its value, and help.
const PLACES: [[&str; 4]; 3] = [
    [
        "database-url",
        "DATABASE_URL",
        "URL",
        "The database that steps read and write [default: sqlite://batch.db]",
    ],
    [
        "repository-url",
        "BATCH_REPOSITORY_URL",
        "URL",
        "The database for the history of jobs [default: the same]",
    ],
    [
        "table-prefix",
        "BATCH_TABLE_PREFIX",
        "PREFIX",
        "The prefix of batch's own tables [default: BATCH_]",
    ],
];

pub enum Command {
    Jobs,
    Run(Launch),
    History { job: Option<String>, limit: u32 },
    Show(i64),
    Stop(i64),
    Restart(i64),
    Abandon(i64),
    Rejects(i64),
}

pub struct Invocation {
    pub command: Command,
    pub places: Places,
    pub settings: Settings,
    pub json: bool,
    program: String,
    /// The flags that named databases, without passwords.
    place_flags: Vec<String>,
    assignments: Vec<String>,
}

impl Invocation {
    /// A command for the user to type next, on the same databases.
    pub fn suggest(&self, words: &[&str]) -> String {
        let all = std::iter::once(&*self.program)
            .chain(words.iter().copied())
            .chain(self.place_flags.iter().map(String::as_str));
        let is_plain = |word: &str| {
            word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/=@%+,".contains(&byte))
        };
        let quote = |word: &str| {
            if is_plain(word) {
                word.to_owned()
            } else {
                shlex::try_quote(word).unwrap_or_default().into_owned()
            }
        };
        all.map(quote).collect::<Vec<_>>().join(" ")
    }

    /// A `restart` with this run's `--set` options, and one more that may replace one of them.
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

pub fn parse(jobs: &[&'static JobDefinition]) -> Result<Invocation, Refused> {
    let matches = grammar(jobs).try_get_matches().map_err(usage_error)?;
    let levels: Vec<_> =
        std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1)).collect();
    let assignments: Vec<String> = levels
        .iter()
        .flat_map(|level| level.get_many("set").into_iter().flatten().cloned())
        .collect();
    let given = |flag: &str| matches.get_one::<String>(flag).filter(|value| !value.is_empty());
    let typed = PLACES
        .iter()
        .filter(|[flag, ..]| matches.value_source(flag) == Some(ValueSource::CommandLine));
    let place_flags = typed
        .filter_map(|[flag, ..]| Some([format!("--{flag}"), redact(given(flag)?)]))
        .flatten()
        .collect();

    let mut file = configuration()?;
    let [database, repository, prefix] =
        PLACES.map(|[flag, ..]| given(flag).cloned().or(file.remove(flag)));
    let database = database.unwrap_or_else(|| "sqlite://batch.db".to_owned());
    let places = Places {
        repository: repository.unwrap_or_else(|| database.clone()),
        database,
        prefix: prefix.unwrap_or_else(|| SqlDatabase::DEFAULT_PREFIX.to_owned()),
    };
    Ok(Invocation {
        command: command(&matches)?,
        places,
        settings: settings(&assignments)?,
        json: matches.get_flag("json"),
        program: program(),
        place_flags,
        assignments,
    })
}

fn program() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn grammar(jobs: &[&'static JobDefinition]) -> clap::Command {
    // Not global, because clap keeps a global flag's values from one level only.
    let command = |name: &'static str, about: &'static str| {
        let set =
            Arg::new("set").long("set").value_name("STEP.OPTION=VALUE").action(ArgAction::Append);
        let set = set.help(
            "Overrides a step's chunk, skip-limit, separator, encoding, date-order or decimal-mark",
        );
        clap::Command::new(name).about(about).arg(set.help_heading("Global options"))
    };
    let of_execution = |name, about| {
        let id = Arg::new("id").value_name("ID").required(true).value_parser(value_parser!(i64));
        command(name, about).arg(id.help("An execution's id, as `history` shows it"))
    };
    let places = PLACES.map(|[flag, variable, value, help]| {
        Arg::new(flag).long(flag).env(variable).hide_env_values(true).value_name(value).help(help)
    });
    let flag =
        |name: &'static str, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    let globals = places.into_iter().chain([flag("json", "Prints JSON on standard output")]);
    let again = flag("again", "Starts a new instance if the last one is completed or abandoned")
        .global(true);
    let jobs = jobs
        .iter()
        .map(|job| command(job.name, job.about).args(job.parameters.iter().map(parameter)));
    let limit = Arg::new("limit")
        .long("limit")
        .value_name("N")
        .default_value("20")
        .value_parser(value_parser!(u32));
    command("batch", "Runs batch jobs, and resumes them where they were interrupted")
        .name(program())
        .args(globals.map(|global| global.global(true).help_heading("Global options")))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            command("jobs", "Lists the jobs and their parameters"),
            (command("run", "Starts a job, or resumes it").arg(again).subcommands(jobs))
                .subcommand_value_name("JOB")
                .subcommand_help_heading("Jobs")
                .disable_help_subcommand(true)
                .subcommand_required(true),
            command("history", "Lists the newest executions")
                .args([Arg::new("job").value_name("JOB"), limit]),
            of_execution(
                "show",
                "Shows an execution's steps, counts and failure, and what to type next",
            ),
            of_execution("stop", "Stops a running execution after its current chunk"),
            of_execution("restart", "Resumes a failed or stopped execution's instance"),
            of_execution(
                "abandon",
                "Gives up an unfinished instance, so that `run --again` can start afresh",
            ),
            of_execution("rejects", "Lists the records that an execution's instance has skipped"),
        ])
}

fn parameter(definition: &ParameterDefinition) -> Arg {
    let flag = Arg::new(definition.name)
        .long(definition.name)
        .help(definition.help)
        .required(definition.is_required());
    let flag = flag.value_name((definition.type_name)()).allow_negative_numbers(true);
    match definition.arity {
        Arity::One | Arity::Optional => flag,
        Arity::Many => flag.action(ArgAction::Append),
        Arity::Flag => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
    }
}

/// clap quotes what it does not understand, which may be a URL in the wrong place.
fn usage_error(error: clap::Error) -> Refused {
    if !error.use_stderr() {
        error.print().ok();
        return Refused { exit: Exit::Completed, message: String::new() };
    }
    let mut text = error.render().to_string();
    for argument in std::env::args_os().filter_map(|argument| argument.into_string().ok()) {
        let value = argument
            .split_once('=')
            .filter(|_| argument.starts_with("--"))
            .map_or(&*argument, |(_, value)| value);
        text = text.replace(value, &redact(value));
    }
    crate::terminal::remark(text.trim_end());
    Refused::usage("")
}

fn command(matches: &ArgMatches) -> Result<Command, Refused> {
    let (name, own) = matches.subcommand().ok_or_else(|| Refused::usage("name a command"))?;
    let id = || own.get_one("id").copied().unwrap_or_default();
    Ok(match name {
        "run" => {
            let (job, flags) = own.subcommand().ok_or_else(|| Refused::usage("name a job"))?;
            let job = JobDefinition::find(job)?;
            let given = job.parameters.iter().flat_map(|ParameterDefinition { name, .. }| {
                flags
                    .get_many::<String>(name)
                    .into_iter()
                    .flatten()
                    .map(|text| (*name, text.as_str()))
            });
            Command::Run(Launch {
                again: flags.get_flag("again"),
                ..job.bind(&given.collect::<Vec<_>>())?
            })
        }
        "history" => Command::History {
            job: own.get_one("job").cloned(),
            limit: own.get_one("limit").copied().unwrap_or_default(),
        },
        "show" => Command::Show(id()),
        "stop" => Command::Stop(id()),
        "restart" => Command::Restart(id()),
        "abandon" => Command::Abandon(id()),
        "rejects" => Command::Rejects(id()),
        _ => Command::Jobs,
    })
}

fn settings(assignments: &[String]) -> Result<Settings, Refused> {
    let (mut settings, steps) = (Settings::default(), StepName::all());
    for assignment in assignments {
        let refuse = |why: String| Refused::usage(format!("--set {}: {why}", redact(assignment)));
        let step = settings.set(assignment).map_err(refuse)?;
        if !steps.contains(step) {
            return Err(refuse(format!(
                "there is no chunk step `{step}`{}",
                nearest(step, steps.iter().copied())
            )));
        }
    }
    Ok(settings)
}

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let nearest = known.min_by_key(|candidate| strsim::osa_distance(word, candidate));
    nearest.map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default()
}

fn configuration() -> Result<BTreeMap<String, String>, Refused> {
    let text = match std::fs::read_to_string(CONFIGURATION) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        read => {
            read.map_err(|error| Refused::usage(format!("cannot read {CONFIGURATION}: {error}")))?
        }
    };
    // toml's own report quotes the line, which may hold a password.
    let values: BTreeMap<String, String> = toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        Refused::usage(format!("{CONFIGURATION}:{line}: write each setting as `name = \"value\"`"))
    })?;
    let known = || PLACES.iter().map(|[flag, ..]| *flag);
    match values.keys().find(|key| !known().any(|flag| flag == *key)) {
        Some(key) => Err(Refused::usage(format!(
            "{CONFIGURATION} has no setting `{key}`{}",
            nearest(key, known())
        ))),
        None => Ok(values),
    }
}
