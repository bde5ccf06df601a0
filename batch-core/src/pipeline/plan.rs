//! A pipeline with its types erased, together with its rules and listeners.

use super::{
    Grouper, Listeners, State, Tally,
    erased::{DynReader, Items, Role, Stage, Wiring},
};
use crate::{
    fault::Class,
    rules::{RetryPolicy, RetryRule, RetryRules, SkipPolicy, SkipRule, SkipRules},
};
use std::sync::Arc;

/// A pipeline with its rules and listeners. `#[step(..)]` makes one.
#[must_use]
pub struct Plan {
    pub(crate) reader: Box<dyn DynReader>,
    pub(crate) stages: Vec<Stage>,
    /// Where the next stage finds its input.
    pub(crate) tail: Wiring,
    pub(crate) skip: SkipRules,
    pub(crate) retry: RetryRules,
    pub(crate) no_rollback: Vec<Class>,
    pub(crate) listeners: Listeners,
    pub(crate) is_full: Option<IsFull>,
    pub(crate) grouper: Option<Grouper>,
    pub(crate) tallies: Vec<Tally>,
    pub(crate) state: Option<Arc<dyn State>>,
    /// Whether stages share a struct, so that no two may run at once.
    pub(crate) shares_struct: bool,
    /// Whether all of its functions are known to be `Fn + Sync`.
    pub(crate) is_shareable: bool,
    pub(crate) has_async_function: bool,
    pub(crate) is_redacted: bool,
    /// The message for a stage that is in the wrong place in the pipeline, if there is such a stage.
    pub(crate) mistake: Option<&'static str>,
}

pub(crate) type IsFull = Box<dyn FnMut(&dyn Items) -> bool + Send>;

impl Plan {
    pub(super) fn new(reader: Box<dyn DynReader>) -> Self {
        Self {
            reader,
            stages: Vec::new(),
            tail: Wiring::default(),
            skip: SkipRules::default(),
            retry: RetryRules::default(),
            no_rollback: Vec::new(),
            listeners: Listeners::default(),
            is_full: None,
            grouper: None,
            tallies: Vec::new(),
            state: None,
            shares_struct: false,
            is_shareable: false,
            has_async_function: false,
            is_redacted: false,
            mistake: None,
        }
    }

    pub(super) fn add(&mut self, mut stage: Stage) {
        let output = self.stages.len() + 1 + usize::from(self.grouper.is_some());
        stage.wiring = Wiring { output, ..self.tail };
        if matches!(stage.role, Role::Processor(_)) || !stage.passes_input_on {
            self.tail.input = output;
        }
        if !stage.passes_input_on {
            self.tail.store = output;
        }
        self.stages.push(stage);
    }

    /// Why the step cannot run with these settings, if it cannot.
    pub(crate) fn mistake(&self, workers: usize, concurrency: usize) -> Option<&'static str> {
        let mistakes = [
            (
                workers.max(concurrency) > 1 && !self.is_shareable,
                "`workers` and `concurrency` need stages that are known to be `Fn + Sync`; if its `move` closures are, add `workers = 1` to its `#[step]`",
            ),
            (
                concurrency > 1 && !self.has_async_function,
                "`concurrency` is for async functions that take no `&Tx`, and it has none",
            ),
            (
                self.tallies.len() > 1,
                "a step has one `.tally(..)`; keep several totals in a struct",
            ),
            (
                self.grouper.is_some() && self.state.is_some(),
                "grouping reads one record ahead, which a resumable struct would lose; let its `read` return groups",
            ),
        ];
        self.mistake.or(mistakes.into_iter().find_map(|(applies, why)| applies.then_some(why)))
    }

    pub(crate) fn with_each_stage(self, change: fn(Stage) -> Stage) -> Self {
        Self { stages: self.stages.into_iter().map(change).collect(), ..self }
    }

    /// Adds grouping. The groups become output 1, directly after the reader's output 0.
    pub(super) fn group(&mut self, grouper: Grouper) {
        if !self.stages.is_empty() || !self.tallies.is_empty() {
            self.mistake = Some("`.group(..)` must come straight after `read(..)`");
        }
        self.grouper = Some(grouper);
        self.tail = Wiring { input: 1, store: 1, output: 1 };
    }

    /// Stores and shows rejects and failures by their class alone, without records or messages.
    pub fn redact(self) -> Self {
        Self { is_redacted: true, ..self }
    }

    /// Adds a skip rule.
    pub fn skip(mut self, rule: SkipRule) -> Self {
        self.skip.add(rule);
        self
    }

    /// Excludes a class from a wider skip rule.
    pub fn no_skip(mut self, class: Class) -> Self {
        self.skip.except.push(class);
        self
    }

    /// Lets a policy decide on skips, in place of rules.
    pub fn skip_policy(mut self, policy: impl SkipPolicy) -> Self {
        self.skip.policy = Some(Box::new(policy));
        self
    }

    /// Adds a retry rule.
    pub fn retry(mut self, rule: RetryRule) -> Self {
        self.retry.rules.push(rule);
        self
    }

    /// Excludes a class from a wider retry rule.
    pub fn no_retry(mut self, class: Class) -> Self {
        self.retry.except.push(class);
        self
    }

    /// Lets a policy decide on retries, in place of rules.
    pub fn retry_policy(mut self, policy: impl RetryPolicy) -> Self {
        self.retry.policy = Some(Box::new(policy));
        self
    }

    /// When a per-item writer fails with this class, logs the error and counts the item as written.
    pub fn no_rollback(mut self, class: Class) -> Self {
        self.no_rollback.push(class);
        self
    }
}
