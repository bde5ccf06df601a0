//! What the engine stores, and the traits behind which it is stored.
//!
//! A step's [`Checkpoint`] lives in the [`Database`] that the step writes to, and is the truth.
//! The [`Repository`] holds the history, which follows it.

pub(crate) mod checkpoint;
mod database;
mod export;
mod file;
mod history;
mod intervention;
mod memory;

pub use checkpoint::{Checkpoint, Counts, Milestone, Phase, Position, Reason, Reject, grouped};
pub use database::{Database, Owner, Transaction};
pub use export::{ExportFormat, guard_formulas};
pub use file::{Digest, InputFile, open_locked};
pub use history::{
    Execution, Failure, Instance, Lock, Parameter, Remedy, Repository, Signal, Spent, Status,
    StepRecord, Trigger,
};
pub use intervention::{Action, Override, Replay};
pub use memory::MemoryRepository;
