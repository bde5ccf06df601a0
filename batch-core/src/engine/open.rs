//! Opens the reader and writers at the checkpoint, unless going on would double records.

use super::{Engine, Halt, bookmark::Bookmark, front::Front};
use crate::{
    Context, Destination, Failure, Resumes,
    fault::Refusal,
    pipeline::erased::Role,
    store::{Checkpoint, DataFile, DataQuery, FileRole, Milestone, Remedy},
};

impl Engine<'_> {
    /// Returns the files that the reader has opened.
    pub(super) async fn open_reader(&mut self, front: &mut Front) -> Result<Vec<DataFile>, Halt> {
        let counts = self.progress.counts;
        if let (records @ 1.., Resumes::Never { advice }) =
            (counts.records(), self.faults.origin.resumes)
        {
            let problem = "records are committed, and the reader cannot tell where they end";
            return Err(Refusal(format!("{records} {problem}\n{advice}")).into());
        }
        if let Some(source) = &self.faults.origin.bookmark {
            front.bookmark = self.bookmark.insert(Bookmark::of(self.step, source).await?).start();
        }
        front.files_read = self.step.files(&self.progress).await?;
        let opened = front.open(&self.progress, self.step.tickets().await?).await;
        // Another query explains whatever its rows were refused for.
        self.adopt_query(front.query())?;
        opened?;
        let files = front.files()?;
        self.progress.add_files(files.clone());
        if self.bookmark.is_some() && self.back.has(Role::Writer(Destination::Broker)) {
            self.refuse_to_overtake().await?;
        }
        Ok(files)
    }

    /// Once the writers are open, refuses to begin on records that another step has committed.
    pub(super) async fn refuse_overlap(
        &mut self,
        front: &Front,
        files: &[DataFile],
    ) -> Result<(), Halt> {
        self.progress.targets = self.back.writers().filter_map(|writer| writer.target()).collect();
        self.progress.targets.sort();
        self.progress.targets.dedup();
        self.progress.only_replaces = self.progress.targets.is_empty()
            && !self.writes_to_database
            && !self.back.tells_others();
        if self.progress.counts.records() > 0
            || self.progress.only_replaces
            || self.faults.scope.replaying.is_some()
        {
            return Ok(());
        }
        let (name, file) =
            (&self.faults.origin.name, files.iter().rfind(|file| file.role == FileRole::Read));
        Ok(self
            .step
            .refuse_overlap(name, file, &self.progress.targets, |other| front.repeats(other))
            .await?)
    }

    /// Rows of one query after those of another would be a mix of the two.
    fn adopt_query(&mut self, now: Option<DataQuery>) -> Result<(), Failure> {
        let Some(mut now) = now else { return Ok(()) };
        if self.faults.is_redacted {
            now.text.clear();
        }
        let scope = &self.faults.scope;
        let own = self.progress.query.as_ref().filter(|_| self.progress.has_work());
        let change = own.and_then(|own| own.change_in(&now)).or_else(|| {
            let so_far = crate::locked(&scope.data().so_far);
            let (step, database) = so_far.database_like(&now.database).filter(|_| own.is_none())?;
            (!database.is_still(&now.database))
                .then(|| format!("its query goes to another database than that of {step} did"))
        });
        match change.filter(|_| !scope.context(&self.progress.counts).accepts_changed_query()) {
            Some(change) => Err(Failure::new(change).with_remedy(Remedy::ChangedQuery)),
            None => Ok(_ = self.progress.query.insert(now)),
        }
    }

    /// Gives each `.scan(..)` its committed state. A state or total that begins half-way would be wrong.
    pub(super) fn restore_scans(&mut self) -> Result<(), Halt> {
        let Checkpoint { scans, tally, counts, .. } = &self.progress;
        let stages: Vec<_> = self.back.scans().collect();
        if counts.records() > 0
            && (scans.len() != stages.len() || (tally.is_none() && self.back.tally.is_some()))
        {
            let problem = "the step has another `.scan(..)` or `.tally(..)` than when its last chunk was committed, so their state is unknown";
            return Err(Refusal(problem.to_owned()).into());
        }
        let states = if counts.records() > 0 { scans } else { &self.initial_scans };
        Ok(stages.iter().zip(states).try_for_each(|(stage, state)| stage.restore(state))?)
    }

    /// A broker may have a chunk that the bookmark does not cover, which only its own instance can tell.
    async fn refuse_to_overtake(&self) -> Result<(), Halt> {
        let others = self.step.other_unfinished().await?;
        let is_under_way = |(_, step, other): &(_, String, Checkpoint)| {
            *step == self.faults.scope.step
                && other.reader.is_some()
                && other.milestone == Milestone::Reading
        };
        let checkpoints = self.step.checkpoints_in(&others).await?;
        let Some(execution) =
            checkpoints.into_iter().find(is_under_way).map(|(other, ..)| other.id)
        else {
            return Ok(());
        };
        let cause = format!(
            "execution {execution} has not finished with {}, and its last chunk could be sent twice",
            self.faults.origin.name
        );
        Err(Failure::new(cause).with_remedy(Remedy::FinishOther(execution)).into())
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
