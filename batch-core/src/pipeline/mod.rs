//! The stages of a chunk step, and the builders that join them.

mod builder;
mod context;
pub(crate) mod erased;
mod iter;
mod listener;
mod plan;
mod processor;
mod reader;
mod writer;

pub use builder::{Pipeline, Sink, Source, read};
pub use context::{Context, Handle};
pub use iter::{Adapter, iter, try_iter, try_stream};
pub use listener::{Event, Handler, Hooks, Listener, Moment, Outcome};
pub use plan::Plan;
pub use processor::{Processor, Timing};
pub use reader::{Reader, Record, Resumes};
pub use writer::{Destination, IntoWriter, Writer};

pub(crate) use listener::Listeners;
