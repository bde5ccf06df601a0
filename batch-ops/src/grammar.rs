//! The commands and flags, and their help.

use batch_core::{
    __private::{Arity, ParameterDefinition},
    JobDefinition,
};
use clap::{Arg, ArgAction, value_parser};
use std::{num::NonZeroUsize, path::PathBuf};

/// Each global option's flag, environment variable, value name and help text.
pub const GLOBALS: [[&str; 4]; 11] = [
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
        "The database for the history of jobs, or `memory` [default: the same]",
    ],
    [
        "table-prefix",
        "BATCH_TABLE_PREFIX",
        "PREFIX",
        "The prefix of batch's own tables [default: BATCH_]",
    ],
    [
        "auto-migrate",
        "BATCH_AUTO_MIGRATE",
        "true|false",
        "Whether batch creates and migrates its own tables on first use [default: true]",
    ],
    [
        "partitions-on",
        "BATCH_PARTITIONS_ON",
        "local|temporal|kubernetes",
        "Where partitions run [default: local]",
    ],
    [
        "pool-size",
        "BATCH_POOL_SIZE",
        "N",
        "The most read-only connections to a database [default: 10]",
    ],
    [
        "pool-min-idle",
        "BATCH_POOL_MIN_IDLE",
        "N",
        "How many of those stay open when not needed [default: 1]",
    ],
    ["pool-timeout", "BATCH_POOL_TIMEOUT", "TIME", "How long a query waits for one [default: 30s]"],
    [
        "log-format",
        "BATCH_LOG_FORMAT",
        "text|json",
        "How the log is written to standard error [default: text]",
    ],
    [
        "log-level",
        "BATCH_LOG_LEVEL",
        "LEVEL",
        "error, warn, info or debug [default: warn; info for serve and for JSON]",
    ],
    [
        "push-gateway",
        "BATCH_PUSH_GATEWAY",
        "URL",
        "A Prometheus push gateway, which gets the metrics when a run ends",
    ],
];

pub fn program() -> String {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn grammar(jobs: &[&'static JobDefinition]) -> clap::Command {
    // Each command declares `--set` itself. For a global flag, clap would keep the values from only one level of
    // subcommand.
    let command = |name: &'static str, about: &'static str| {
        let set =
            Arg::new("set").long("set").value_name("STEP.OPTION=VALUE").action(ArgAction::Append);
        let set = set.help(
            "Overrides a step's chunk, skip-limit, workers, concurrency, parallel or grid, or how it reads a file: separator, encoding, date-order, decimal-mark and others",
        );
        clap::Command::new(name).about(about).arg(set.help_heading("Global options"))
    };
    let of_execution = |name, about| {
        let id = Arg::new("id").value_name("ID").required(true).value_parser(value_parser!(i64));
        command(name, about).arg(id.help("An execution's id, as `history` shows it"))
    };
    let places = GLOBALS.map(|[flag, variable, value, help]| {
        Arg::new(flag).long(flag).env(variable).hide_env_values(true).value_name(value).help(help)
    });
    let flag =
        |name: &'static str, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    let value = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name).long(name).value_name(value).help(help)
    };
    let globals = places.into_iter().chain([
        flag("json", "Prints JSON on standard output"),
        value("reason", "TEXT", "Why you override or abandon; it is recorded with your user name"),
    ]);
    let overrides = [
        value(
            "param",
            "NAME=VALUE",
            "Gives a path another value, such as a repaired copy of the input; or a URL its password again",
        ),
        value(
            "skip-record",
            "STEP=LINE",
            "Skips one record: by its number where messages give one, else by its line",
        ),
        value(
            "pass",
            "STEP",
            "Leaves an unfinished or removed step as it is, and goes on without it",
        ),
        value(
            "redo",
            "STEP",
            "Runs a step again from its first record; undo what it has written first",
        ),
        value(
            "retry",
            "STEP",
            "Resumes a step that the job went on without, or that has used up its start_limit",
        ),
        value(
            "later",
            "redo|keep",
            "What becomes of the steps that ran after one that is redone or retried",
        )
        .value_parser(["redo", "keep"]),
        value(
            "leave-file",
            "FILE",
            "Finishes the instance without the new content of a file that it has read",
        ),
        value(
            "accept-file",
            "FILE",
            "Takes a changed file as the instance's own, such as one that you have repaired",
        ),
        value(
            "accept-query",
            "STEP",
            "Goes on after the step's last key, although its query or its rows have changed",
        ),
        value("accept-overlap", "STEP", "Loads records although another step has committed them"),
        value("rename", "OLD=NEW", "Has a step go on with the work that it did under another name"),
        value(
            "new-step",
            "STEP",
            "Runs a step that was added to the job before steps that have run",
        ),
    ];
    let path = |name, help| value(name, "FILE", help).value_parser(value_parser!(PathBuf));
    let of_rejects = [
        value("step", "STEP", "Only this step's"),
        value("phase", "PHASE", "Only those of this phase").value_parser(["read", "process", "write"]),
        value("class", "CLASS", "Only those of this class"),
        value("search", "TEXT", "Only those with this in their record or message"),
flag("all", "Also those that a replay has resolved"),
        path("export", "Writes them to a new file, in the input's own format"),
        path("replay", "Runs a repaired export through the step; without a file, the records as they are stored").num_args(0..=1).conflicts_with("export"),
    ];
    let age = value("older-than", "AGE", "Such as 90d")
        .required(true)
        .value_parser(humantime::parse_duration);
    let parallel = |help| value("parallel", "N", help).value_parser(value_parser!(NonZeroUsize));
    let partitioned = || value("step", "STEP", "The partitioned step, if the job has several");
    let of_worker = [
        parallel("How many partitions it takes from Temporal at once [default: one for each core]"),
        value("execution", "ID", "Runs one partition of this execution, as a pod does")
            .value_parser(value_parser!(i64))
            .requires("index"),
        partitioned().requires("execution"),
        value("index", "N", "Which partition that is, from 0")
            .env("JOB_COMPLETION_INDEX")
            .value_parser(value_parser!(usize)),
    ];
    let of_manifest = [
        value("image", "IMAGE", "An image whose entry point is this very build").required(true),
        value("secret", "NAME", "The Secret with the pods' environment, such as DATABASE_URL")
            .default_value("batch"),
        parallel("How many pods run at once").default_value("10"),
        partitioned(),
    ];
    let job = || Arg::new("job").value_name("JOB");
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
            command("history", "Lists the newest executions").args([job(), limit]),
            of_execution(
                "show",
                "Shows an execution's steps, counts and failure, and what to type next",
            ),
            of_execution("stop", "Stops a running execution after its current chunk"),
            of_execution("restart", "Resumes a failed or stopped execution's instance")
                .args(overrides.map(|flag| flag.action(ArgAction::Append))),
            of_execution(
                "abandon",
                "Gives up an unfinished instance, so that `run --again` can start afresh",
            ),
            of_execution(
                "rejects",
                "Lists, exports or replays the records that an execution's instance has skipped",
            )
            .args(of_rejects),
            command(
                "serve",
                "Runs the scheduler, the REST API and the dashboard; the token is BATCH_TOKEN",
            )
            .args([
                value("listen", "ADDRESS", "Where it listens")
                    .env("BATCH_LISTEN")
                    .default_value("127.0.0.1:8080"),
                parallel("How many jobs run at once [default: 16]"),
            ]),
            command("worker", "Runs partitions for a job elsewhere").args(of_worker),
            of_execution("manifest", "Prints a Kubernetes Job that runs an execution's partitions")
                .args(of_manifest),
            command("schema", "Prints the statements that create batch's own tables"),
            command("migrate", "Creates or migrates batch's own tables"),
            command(
                "prune",
                "Deletes the history of instances that have ended and have no unresolved rejects",
            )
            .args([job(), age]),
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
