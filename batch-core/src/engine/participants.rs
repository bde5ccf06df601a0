//! Calls each method of the [`Participant`] protocol on everything that joins a commit.

use super::{env::StepEnv, error::Halt};
use crate::{
    fault::BoxError,
    pipeline::{Commit, FinishedChunk, Participant, Reversible, erased::Stage},
    store::{DataFile, Position, StepOutcome},
};

#[derive(Default)]
pub struct Participants<'a> {
    /// The participants that the host has attached.
    pub attached: &'a mut [Box<dyn Participant>],
    pub writers: Vec<Box<dyn Reversible + 'a>>,
}

impl<'a> Participants<'a> {
    /// Every participant. The writers come last, since a writer's commit may deliver data that cannot be taken back.
    fn all(&mut self) -> impl Iterator<Item = &mut (dyn Participant + 'a)> {
        let attached = self.attached.iter_mut().map(|own| &mut **own as &mut dyn Participant);
        attached.chain(self.writers.iter_mut().map(|own| &mut **own as &mut dyn Participant))
    }

    /// Returns each writer's position.
    pub async fn flush(&mut self, chunk: &FinishedChunk<'_>) -> Result<Vec<Position>, BoxError> {
        let mut positions = Vec::new();
        for participant in self.all() {
            positions.push(participant.flush(chunk).await?);
        }
        Ok(positions.split_off(self.attached.len()))
    }

    pub async fn sync(&mut self) -> Result<(), BoxError> {
        for participant in self.all() {
            participant.sync().await?;
        }
        Ok(())
    }

    pub async fn commit(&mut self, commit: &Commit<'_>) -> Result<(), BoxError> {
        for participant in self.all() {
            participant.commit(commit).await?;
        }
        Ok(())
    }

    pub async fn seal(&mut self, outcome: &StepOutcome) -> Result<Vec<DataFile>, BoxError> {
        let mut files = Vec::new();
        for participant in self.all() {
            files.extend(participant.seal(outcome).await?);
        }
        Ok(files)
    }

    pub async fn publish(&mut self) -> Result<(), BoxError> {
        for participant in self.all() {
            participant.publish().await?;
        }
        Ok(())
    }
}

/// What a rollback goes back to outside the database: each writer's mark, and each stage's state.
pub struct Marks {
    writers: Vec<u64>,
    scans: Vec<Position>,
    step_struct: Option<Position>,
}

impl Marks {
    pub fn of(stages: &mut [Stage], env: &StepEnv) -> Result<Self, Halt> {
        // If no stage will run again, a rollback must leave the struct as the other stages have left it.
        let step_struct = if stages.is_empty() { None } else { env.capture_state()? };
        let scans = stages.iter().filter_map(|stage| Some(stage.state.as_ref()?.capture()));
        Ok(Self {
            scans: scans.collect::<Result<_, _>>()?,
            writers: stages
                .iter_mut()
                .filter_map(Stage::writer)
                .map(|writer| writer.participant().mark())
                .collect(),
            step_struct,
        })
    }

    pub async fn rewind(&self, stages: &mut [Stage], env: &StepEnv) -> Result<(), Halt> {
        let mut scans = stages.iter().filter_map(|stage| stage.state.as_ref()).zip(&self.scans);
        scans.try_for_each(|(scan, state)| scan.restore(state))?;
        for (writer, &mark) in stages.iter_mut().filter_map(Stage::writer).zip(&self.writers) {
            writer.participant().rewind(mark).await?;
        }
        Ok(env.restore_state(self.step_struct.as_ref())?)
    }
}
