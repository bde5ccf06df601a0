//! The stages of a chunk step, and the builders that join them.

mod adapters;
mod builder;
pub(crate) mod chunkwise;
mod context;
pub(crate) mod erased;
mod event;
mod into_writer;
mod items;
mod iter;
mod key;
mod listener;
mod participant;
mod plan;
mod processor;
mod reader;
mod scan;
mod scope;
mod shared_plan;
pub(crate) mod sharing;
mod state;
mod step_struct;
mod writer;

pub use adapters::{Adapted, Mapped, WriterExt};
pub use builder::{Pipeline, Sink, Source, read};
pub use context::{Context, Handle, WriteCount};
pub use event::{Event, ExitStatus, Moment};
pub use into_writer::IntoWriter;
pub use iter::{StreamReader, iter, try_iter, try_stream};
pub use key::{IdempotencyKey, ItemId};
pub use listener::{Hooks, Listener};
pub use participant::{Commit, FinishedChunk, Participant, Reversible};
pub use plan::Plan;
pub use processor::{Processor, SharedProcessor, Stateless, Timing};
pub use reader::{Parser, Reader, Record, Resumes};
pub use scope::Replaying;
pub use state::Resume;
pub use writer::{Destination, Reach, Returning, Writer};

// For the attributes and our other crates.
pub use listener::{Handler, Outcome};
pub use shared_plan::Shares;
pub use step_struct::StepStruct;

pub(crate) use chunkwise::{Grouper, Tally};
pub(crate) use context::ReaderStart;
pub(crate) use event::Listeners;
pub(crate) use plan::IsFull;
pub(crate) use scope::StepScope;

pub(crate) use state::State;
pub(crate) use writer::Capabilities;
