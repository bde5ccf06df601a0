//! The stages of a chunk step, and the builders that join them.

mod adapters;
mod builder;
pub(crate) mod chunkwise;
mod context;
pub(crate) mod erased;
mod iter;
mod key;
mod listener;
mod participant;
mod plan;
mod processor;
mod reader;
mod scan;
mod scope;
mod shared;
pub(crate) mod sharing;
mod writer;

pub use adapters::{Adapted, Mapped, WriterExt};
pub use builder::{Pipeline, Sink, Source, read};
pub use context::{Context, Handle, WriteCount};
pub use iter::{StreamReader, iter, try_iter, try_stream};
pub use key::{IdempotencyKey, ItemId};
pub use listener::{Event, ExitStatus, Hooks, Listener, Moment};
pub use participant::{Commit, FinishedChunk, Participant, Reversible};
pub use plan::Plan;
pub use processor::{Processor, Stateless, Timing};
pub use reader::{Parser, Reader, Record, Resumes};
pub use scope::Replaying;
pub use shared::Resume;
pub use sharing::SharedProcessor;
pub use writer::{Destination, IntoWriter, Reach, Returning, Writer};

// For the attributes and our other crates.
pub use {listener::Handler, listener::Outcome, shared::StepStruct};

pub(crate) use {
    chunkwise::{Grouper, Tally},
    context::ReaderStart,
    listener::Listeners,
    plan::IsFull,
    scope::StepScope,
    shared::State,
    writer::Capabilities,
};
