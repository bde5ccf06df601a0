#![doc = include_str!("../README.md")]

extern crate self as batch;

pub use batch_core::{
    Adapted, Always, Attempt, Attempted, Attempts, Backoff, BoxError, ChunkStep, Class, Commit,
    Context, Counts, Destination, DynError, Execution, Exhausted, ExitStatus, Failure, Fault,
    FinishedChunk, IdempotencyKey, IntoWriter, ItemId, Job, JobDefinition, JobError, JobHandle,
    JobResult, Launch, LaunchError, Launcher, Limit, Listener, Mapped, MemoryRetryCache, Never,
    ParameterType, Participant, Partitioned, PartitionedOutcome, Partitioner, Phase, Pipeline,
    Plan, Position, Progress, Reach, Reader, Record, Recover, Reject, RejectPages, Repeat,
    Repeated, RepeatingTasklet, Report, Resources, Resume, Resumes, Retry, RetryCache, RetryPolicy,
    RetryRule, Reversible, Sink, SkipPolicy, SkipRule, Source, StatefulRetry, Status, Step,
    StepOutcome, StepRecord, Stopper, StreamReader, Tasklet, WriteCount, Writer, WriterExt,
    async_trait, iter, read, storage::InputFile, tokio, try_iter, try_stream,
};
pub use batch_io::{
    Chore, DateOrder, DecimalMark, FileReader, FileWriter, Files, Fixed, FixedWidth, Format,
    LineFormat, Lines, Place, ReadError, RecordsFrom, Slice, Slices, Text, Trailer, WriteError,
    chrono, delete_old_files, files, fixed_width, lines, move_file, run_program, rust_decimal,
    to_fixed_width, to_lines,
};
pub use batch_macros::{
    Fault, FixedWidth, job, listener, retry, retry_listener, skip_listener, step, tasklet,
};

#[cfg(feature = "http")]
pub use batch_io::http;
#[cfg(feature = "kafka")]
pub use batch_io::kafka;
#[cfg(feature = "csv")]
pub use batch_io::{Csv, CsvFormat, Quoting, csv, to_csv};
#[cfg(feature = "json")]
pub use batch_io::{
    InputFormat, JsonArray, JsonArrayFormat, JsonLines, Tabular, json, json_lines, tabular,
    to_json, to_json_lines,
};
#[cfg(feature = "parquet")]
pub use batch_io::{ParquetFormat, parquet, to_parquet};
#[cfg(feature = "xml")]
pub use batch_io::{Xml, XmlFormat, to_xml, xml};
#[cfg(feature = "serve")]
pub use batch_ops::serve;
#[cfg(feature = "cli")]
pub use batch_ops::{App, main};
#[cfg(feature = "testing")]
pub use batch_sql::TestKit;
#[cfg(feature = "sqlite")]
pub use {
    batch_macros::Fields,
    batch_sql::{
        Execute, Fields, KeyRange, Lookup, PoolOptions, Pruned, Query, QueryError, Ranges,
        Rounding, Selects, SqlDatabase, SqlRepository, TableWriter, Tables, Tx, delete, execute,
        insert, query, run_sql, sea_orm, sql, table, update, upsert,
    },
};

/// Errors, and the classes by which rules name them.
pub mod fault {
    pub use batch_core::fault::{
        BadItem, BoxError, CheckViolation, Class, ConnectionLost, ConstraintViolation, Deadlock,
        DynError, Fatal, Fault, ForeignKeyViolation, InvalidValue, LockTimeout, NeedsSetting,
        NotNullViolation, ParseError, RateLimited, Refusal, Rejected, RetryAfter,
        SerializationFailure, StaleWrite, Timeout, Transient, Unavailable, UniqueViolation,
        describe, find, is, links,
    };
}

/// Rows whose columns are known at run time, which an input format of your own fills.
pub mod row {
    pub use batch_core::row::{Cell, Column, Kind, Row, Rows, Schema};
}

/// The history of jobs, and what an instance records of its data.
pub mod store {
    pub use batch_core::storage::Stamp;
    pub use batch_core::store::{
        Action, DataFile, DataQuery, DatabaseId, ExportFormat, FileRole, Instance,
        MemoryRepository, Override, Parameter, Reason, Replay, Repository, Trigger,
    };
}

/// All that the attributes expand to. It may change in any version.
#[doc(hidden)]
pub mod __private {
    pub use batch_core::{__private::*, *};
    pub use batch_io::{__private::*, FixedWidth, WriteError};
    #[cfg(feature = "sqlite")]
    pub use batch_sql::{__private::*, Fields};
}

/// What a file of jobs needs.
pub mod prelude {
    #[cfg(feature = "http")]
    pub use crate::http::Api;
    #[cfg(feature = "kafka")]
    pub use crate::kafka::{Kafka, Message};
    pub use crate::{
        Attempt, BoxError, Counts, DynError, Execution, Exhausted, ExitStatus, Fault, FixedWidth,
        IdempotencyKey, Job, JobResult, Pipeline, Progress, Reject, Repeated, Report, Resume,
        Slice, StepOutcome, StepRecord, Trailer, WriteCount, WriterExt,
        chrono::{DateTime, NaiveDate, NaiveDateTime, Utc},
        delete_old_files,
        fault::{
            BadItem, CheckViolation, ConnectionLost, ConstraintViolation, Deadlock,
            ForeignKeyViolation, InvalidValue, LockTimeout, NotNullViolation, ParseError,
            RateLimited, Rejected, SerializationFailure, StaleWrite, Timeout, Transient,
            Unavailable, UniqueViolation,
        },
        files, fixed_width, iter, job, lines, listener, move_file, read, retry, retry_listener,
        run_program,
        rust_decimal::Decimal,
        skip_listener, step, tasklet, to_fixed_width, to_lines, try_iter, try_stream,
    };
    #[cfg(feature = "sqlite")]
    pub use crate::{
        Fields, KeyRange, Lookup, Rounding, Tx, delete, execute, insert, query, run_sql,
        sea_orm::{
            self, ActiveModelTrait, ColumnTrait, ConnectionTrait, DbErr, EntityTrait,
            FromQueryResult, IntoActiveModel, NotSet, PaginatorTrait, QueryFilter, QueryOrder,
            QuerySelect, Set,
        },
        sql, table, update, upsert,
    };
    #[cfg(feature = "csv")]
    pub use crate::{csv, to_csv};
    #[cfg(feature = "json")]
    pub use crate::{json, json_lines, to_json, to_json_lines};
    #[cfg(feature = "parquet")]
    pub use crate::{parquet, to_parquet};
    #[cfg(feature = "xml")]
    pub use crate::{to_xml, xml};
    pub use std::{
        ops::ControlFlow,
        path::{Path, PathBuf},
        process::ExitCode,
    };
}

/// For declaring sea-orm entities without a dependency on sea-orm.
#[cfg(feature = "sqlite")]
pub mod entity {
    /// What a module with an entity needs.
    pub mod prelude {
        pub use crate::{
            chrono::NaiveDate,
            sea_orm::{self, entity::prelude::*},
        };
    }
}

/// The manual's code is compiled and run with the tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../../docs/own-readers-and-writers.md")]
    struct OwnReadersAndWriters;
    #[doc = include_str!("../../docs/jobs-and-steps.md")]
    struct JobsAndSteps;
    #[doc = include_str!("../../docs/skip-and-retry.md")]
    struct SkipAndRetry;
    #[doc = include_str!("../../docs/flows.md")]
    struct Flows;
    #[doc = include_str!("../../docs/deployments.md")]
    struct Deployments;
    #[doc = include_str!("../../docs/embedding-and-testing.md")]
    struct EmbeddingAndTesting;
    #[doc = include_str!("../../docs/reading-files.md")]
    struct ReadingFiles;
    #[doc = include_str!("../../docs/writing-files.md")]
    struct WritingFiles;
    #[doc = include_str!("../../docs/record-files.md")]
    struct RecordFiles;
    #[doc = include_str!("../../docs/databases.md")]
    struct Databases;
    #[doc = include_str!("../../docs/values.md")]
    struct Values;
    #[doc = include_str!("../../docs/scaling.md")]
    struct Scaling;
    #[cfg(feature = "serve")]
    #[doc = include_str!("../../docs/service.md")]
    struct Service;
    #[cfg(feature = "kafka")]
    #[doc = include_str!("../../docs/kafka.md")]
    struct Kafka;
    #[cfg(feature = "http")]
    #[doc = include_str!("../../docs/http.md")]
    struct Http;
}
