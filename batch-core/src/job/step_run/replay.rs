//! Runs a step on a file of its own rejects.
//! A filter leaves out the rejects that are already resolved, and a participant resolves the rest.

use super::{
    StepRun,
    reject_states::{RejectStates, State},
};
use crate::{
    engine::{Chunk, Describer, RecordFilter},
    fault::{BoxError, Refusal},
    job::RejectPages,
    mutex::locked,
    pipeline::{Commit, FinishedChunk, Participant, erased::Records},
    store::{Failure, Position, Replay},
};
use async_trait::async_trait;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

const INCOMPLETE: &str = "the step groups its records, so the file must hold each open reject once, \
    in the order of the export; export them all, and leave a record that you cannot repair as it is";

const NO_ID: &str = "it has no `batch_reject` of this step; start from a file that `rejects --export` wrote, and keep those";

/// For each record that is read and not yet committed, by its number: the number of the reject that it repairs.
type Repairs = Arc<Mutex<BTreeMap<u64, u64>>>;

pub async fn attach(
    step: &StepRun,
    replay: &Replay,
    is_grouped: bool,
) -> Result<(RejectFilter, RejectResolver), BoxError> {
    if step.checkpoint_database.checkpoint(&replay.instance, &replay.stored_as).await?.is_none() {
        let problem = "the rejects are not in the database that the step now writes to";
        return Err(Refusal(problem.to_owned()).into());
    }
    let mut states = RejectStates::default();
    let mut pages = RejectPages::new(
        Some(step.checkpoint_database.clone()),
        &replay.instance,
        &replay.stored_as,
    );
    while let Some(page) = pages.next().await? {
        for reject in page {
            states
                .push(reject.number, if reject.is_resolved { State::Resolved } else { State::Open })
                .map_err(cannot_keep_list)?;
        }
    }
    let repairs = Repairs::default();
    let filter =
        RejectFilter { replay: replay.clone(), is_grouped, states, repairs: repairs.clone() };
    Ok((filter, RejectResolver { replay: replay.clone(), repairs, skipped_again: BTreeSet::new() }))
}

/// Finds out which reject each record stands for.
pub struct RejectFilter {
    replay: Replay,
    is_grouped: bool,
    states: RejectStates,
    repairs: Repairs,
}

impl RejectFilter {
    fn reject_of(&self, records: &Records, record: usize) -> Option<u64> {
        self.replay.number_of(records.reject_id(record)?)
    }

    /// Whether a record is to be replayed for this reject, as opposed to left out.
    fn take(&mut self, reject: u64, record: &[u8]) -> Result<bool, String> {
        let taken = State::taken(record);
        let is_next =
            !self.is_grouped || self.states.first_open().map_err(cannot_keep_list)? == Some(reject);
        let problem = match self.states.find(reject).map_err(cannot_keep_list)? {
            Some((_, State::Resolved)) => return Ok(false),
            _ if !is_next => INCOMPLETE,
            Some((index, State::Open)) => {
                return self.states.set(index, taken).map(|()| true).map_err(cannot_keep_list);
            }
            Some((_, earlier)) if earlier == taken => return Ok(false),
            Some(_) => {
                "an earlier record has the same `batch_reject`; a reject is replayed as one record"
            }
            None => NO_ID,
        };
        Err(problem.to_owned())
    }
}

fn cannot_keep_list(error: std::io::Error) -> String {
    format!(
        "cannot keep the list of rejects in {}: {error}; set TMPDIR to a folder with room",
        std::env::temp_dir().display()
    )
}

impl RecordFilter for RejectFilter {
    /// Rejects that were not adjacent in the original input do not form a group, even if they are adjacent in the file.
    fn starts_group(&self, records: &Records, record: usize) -> bool {
        let before = record.checked_sub(1).and_then(|before| self.reject_of(records, before));
        before
            .zip(self.reject_of(records, record))
            .is_some_and(|(before, own)| before.checked_add(1) != Some(own))
    }

    fn left_out(&mut self, chunk: &Chunk, describer: Describer<'_>) -> Result<Vec<usize>, Failure> {
        let (mut left_out, mut repairs) = (Vec::new(), Vec::new());
        for record in 0..chunk.len() {
            let fail = |problem: String| Failure::new(problem).at(describer.record(record));
            let reject =
                self.reject_of(&chunk.records, record).ok_or_else(|| fail(NO_ID.to_owned()))?;
            match self.take(reject, &chunk.records.raw(record)).map_err(fail)? {
                true => repairs.push((record, reject)),
                false => left_out.push(chunk.leader_of(record)),
            }
        }
        if chunk.reaches.is_some()
            && self.is_grouped
            && self
                .states
                .first_open()
                .map_err(|error| Failure::new(cannot_keep_list(error)))?
                .is_some()
        {
            return Err(Failure::new(INCOMPLETE));
        }
        left_out.dedup();
        repairs.retain(|(record, _)| left_out.binary_search(&chunk.leader_of(*record)).is_err());
        locked(&self.repairs)
            .extend(repairs.into_iter().map(|(record, reject)| (chunk.number(record), reject)));
        Ok(left_out)
    }
}

/// Marks a reject as resolved in the transaction that writes its record.
pub struct RejectResolver {
    replay: Replay,
    repairs: Repairs,
    /// The numbers of the uncommitted records that have failed again.
    skipped_again: BTreeSet<u64>,
}

#[async_trait(?Send)]
impl Participant for RejectResolver {
    async fn flush(&mut self, chunk: &FinishedChunk<'_>) -> Result<Position, BoxError> {
        // An earlier attempt at this chunk may have skipped other records.
        self.skipped_again.split_off(&chunk.records.start);
        self.skipped_again.extend(chunk.rejects.iter().map(|reject| reject.number));
        Ok(Position::default())
    }

    async fn commit(&mut self, commit: &Commit<'_>) -> Result<(), BoxError> {
        let records = commit.records();
        self.skipped_again = self.skipped_again.split_off(&records.start);
        let resolved: Vec<_> = {
            let mut repairs = locked(&self.repairs);
            *repairs = repairs.split_off(&records.start);
            let written =
                repairs.range(records).filter(|(record, _)| !self.skipped_again.contains(record));
            written.map(|(_, reject)| *reject).collect()
        };
        commit.tx.resolve(&self.replay, &resolved).await
    }
}
