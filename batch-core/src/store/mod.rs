//! What the engine stores, and the traits behind which it is stored.
//!
//! A step's [`Checkpoint`] lives in the [`Database`] that the step writes to, and is the source of truth.
//! The [`Repository`] holds the history, which is updated from the checkpoints.

pub(crate) mod checkpoint;
mod data;
mod database;
mod digest;
mod export;
mod failure;
mod file_pages;

mod history;
mod instance_data;
mod intervention;
mod launch;
mod memory;
mod notes;
mod outcome;

pub(crate) mod record;
mod repository;

pub use checkpoint::{Checkpoint, Counts, Milestone, Phase, Position, Reason, Reject};
pub use data::{DataFile, DataQuery, DatabaseId, FileRole};
pub use database::{Database, Owner, Transaction};
pub use digest::Digest;
pub use export::ExportFormat;
pub use failure::{Failure, Remedy};
pub use history::{Execution, Instance, Lineage, Parameter, Seconds, Status, StepRecord, Trigger};
pub use intervention::{Action, Override, Replay};
pub use launch::Launch;
pub use memory::MemoryRepository;
pub use notes::Notes;
pub use outcome::{Progress, Report, StepOutcome};
pub use record::{DataRecord, FileUse};
pub use repository::{Lock, Repository, Signal};

pub(crate) use failure::{calling_policy, catching};
pub(crate) use instance_data::{InstanceData, accepted_files, changed_file};

pub(crate) use checkpoint::grouped;
pub(crate) use record::name_in_code;
