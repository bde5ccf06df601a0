//! Opens the reader and writers at the checkpoint, unless going on would double records.

use super::{Engine, Halt, bookmark::Bookmark, front::Front};
use crate::{
    Context, Destination, Failure, Resumes,
    fault::Refusal,
    pipeline::erased::Role,
    store::{Checkpoint, Milestone, Remedy, grouped},
};

impl Engine<'_> {
    pub(super) async fn open_reader(&mut self, front: &mut Front) -> Result<(), Halt> {
        let counts = self.progress.counts;
        if let (records @ 1.., Resumes::Never { advice }) =
            (counts.records(), self.faults.origin.resumes)
        {
            let problem = "records are committed, and the reader cannot tell where they end";
            return Err(Refusal(format!("{records} {problem}\n{advice}")).into());
        }
        if let Some(source) = &self.faults.origin.bookmark {
            front.bookmark =
                self.bookmark.insert(Bookmark::of(self.step, source).await?).position.clone();
        }
        front.open(&self.progress, self.step.tickets().await?).await?;
        let can_be_doubled = self.writes_to_database || self.back.tells_others();
        if self.bookmark.is_some() && self.back.has(Role::Writer(Destination::Broker)) {
            self.refuse_to_overtake().await?;
        }
        if counts.records() == 0 && can_be_doubled && self.faults.scope.replaying.is_none() {
            self.refuse_to_load_twice(front).await?;
        }
        Ok(())
    }

    /// A broker may have a chunk that the bookmark does not cover, which only its own instance can tell.
    async fn refuse_to_overtake(&self) -> Result<(), Halt> {
        let mut others = self.step.unfinished_elsewhere().await?.into_iter();
        let is_under_way =
            |other: &Checkpoint| other.reader.is_some() && other.milestone == Milestone::Reading;
        let Some((execution, _)) = others.find(|(_, other)| is_under_way(other)) else {
            return Ok(());
        };
        let cause = format!(
            "execution {execution} has not finished with {}, and its last chunk could be sent twice",
            self.faults.origin.name
        );
        Err(Failure::new(cause).with_remedy(Remedy::FinishOther(execution)).into())
    }

    async fn refuse_to_load_twice(&self, front: &Front) -> Result<(), Halt> {
        for (execution, other) in self.step.unfinished_elsewhere().await? {
            let Some(position) = other.reader.filter(|_| other.counts.written > 0) else {
                continue;
            };
            if front.repeats(&position)? {
                let cause = format!(
                    "{} starts with the {} records that execution {execution} has committed, \
                     and they would be loaded twice",
                    self.faults.origin.name,
                    grouped(other.counts.records()),
                );
                return Err(Failure::new(cause).with_remedy(Remedy::FinishOther(execution)).into());
            }
        }
        Ok(())
    }

    pub(super) async fn open_writers(&mut self, is_chosen: fn(Role) -> bool) -> Result<(), Halt> {
        let positions = &self.progress.writers;
        if !positions.is_empty() && positions.len() != self.back.writers().count() {
            let problem = "the step has other writers than when its last chunk was committed";
            return Err(Refusal(problem.to_owned()).into());
        }
        let tx = self.writes_to_database.then_some(&*self.tx.inner);
        let context = Context {
            tx,
            input: self.faults.origin.path.as_deref(),
            ..self.faults.scope.context(&self.progress.counts)
        };
        let stages = self.back.transactional.iter_mut().chain(&mut self.back.external);
        let writers = stages.filter_map(|stage| Some((stage.role, stage.writer()?)));
        for (index, (_, writer)) in writers.enumerate().filter(|(_, (role, _))| is_chosen(*role)) {
            writer.open(positions.get(index), &context).await?;
        }
        Ok(())
    }
}
