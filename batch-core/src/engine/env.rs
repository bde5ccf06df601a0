//! What all of a step's threads share.

use super::{chunk::Chunk, throttle::Throttle};
use crate::{
    fault::{BoxError, Class},
    pipeline::{
        Listeners, Moment, State, StepScope,
        chunkwise::Member,
        erased::{Items, ReaderInfo},
    },
    rules::{RetryRules, SkipRules},
    store::Position,
};
use serde::{Deserialize, Serialize};
use std::{collections::HashSet, sync::Arc, time::Duration};

/// How a step is cut into chunks, and how much of it runs at once.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Chunking {
    pub size: usize,
    pub timeout: Option<Duration>,
    pub is_one_transaction: bool,
    pub workers: usize,
    pub concurrency: usize,
    pub between_calls: Option<Duration>,
}

/// What the engine needs to know of a step besides its plan.
pub(crate) struct StepSetup {
    pub scope: StepScope,
    pub reader: ReaderInfo,
    pub chunking: Chunking,
    pub listeners: Arc<Listeners>,
    pub throttle: Arc<Throttle>,
    /// The records to skip whatever the rules say: by line, or else by number.
    pub forced_skips: HashSet<u64>,
    /// Rules out [`CommitMode::Deferred`](super::CommitMode::Deferred).
    pub commits_every_chunk: bool,
}

pub(crate) struct StepEnv {
    pub setup: StepSetup,
    pub skip: SkipRules,
    pub retry: RetryRules,
    pub no_rollback: Vec<Class>,
    /// The constructors of the empty outputs: for the reader, for the groups if there are any, and for each stage.
    pub outputs: Vec<fn() -> Box<dyn Items>>,
    /// The state of a step that is a struct with `Resume`.
    pub state: Option<Arc<dyn State>>,
    /// Whether the stages share a struct, so that no two may run at once.
    pub shares_struct: bool,
    pub is_redacted: bool,
    /// Set if the step groups its records.
    pub member: Option<Member>,
}

impl std::ops::Deref for StepEnv {
    type Target = StepSetup;

    fn deref(&self) -> &StepSetup {
        &self.setup
    }
}

impl StepEnv {
    pub fn new_chunk(&self) -> Chunk {
        Chunk::new(&self.outputs)
    }

    pub fn capture_state(&self) -> Result<Option<Position>, BoxError> {
        self.state.as_ref().map(|state| state.capture()).transpose()
    }

    pub fn restore_state(&self, saved: Option<&Position>) -> Result<(), BoxError> {
        self.state.as_ref().zip(saved).map_or(Ok(()), |(state, saved)| state.restore(saved))
    }

    pub fn has_skip_listener_for(&self, chunk: &Chunk) -> bool {
        chunk.skips.iter().any(|skip| self.listeners.listen_for(Moment::Skip(skip.phase)))
    }
}
