//! A bookmark: how far all of a job's instances have read in a source, such as a topic.
//! The bookmark moves in each chunk's own transaction.

use super::StepRun;
use crate::{
    fault::{BoxError, Fatal},
    job::StepDefinition,
    pipeline::{Commit, Participant},
    store::{Action, Checkpoint, Failure, Milestone, Position, Remedy, name_in_code},
};
use async_trait::async_trait;

pub struct Bookmark {
    name: String,
    /// The bookmark's position in the database when the reader was opened.
    stored: Option<Position>,
    /// The position in the step's own checkpoint when the reader was opened.
    opened_at: Option<Position>,
}

impl Bookmark {
    /// The step's bookmark in a source, and the position from which a new instance goes on.
    pub async fn find(
        step: &StepRun,
        source: &str,
        progress: &Checkpoint,
    ) -> Result<(Self, Option<Position>), BoxError> {
        let name = name_of(step, &step.record.name, source);
        let stored = step
            .checkpoint_database
            .checkpoint(Checkpoint::BOOKMARKS, &name)
            .await?
            .and_then(|stored| stored.reader);
        let start = match &stored {
            Some(stored) => Some(stored.clone()),
            None => under_former_name(step, source).await?,
        };
        Ok((Self { name, stored, opened_at: progress.reader.clone() }, start))
    }
}

#[async_trait(?Send)]
impl Participant for Bookmark {
    async fn commit(&mut self, commit: &Commit<'_>) -> Result<(), BoxError> {
        let saved = &commit.saved.reader;
        let Some(next) = commit.input().filter(|next| Some(*next) != saved.as_ref()) else {
            return Ok(());
        };
        // Once the step has committed a chunk, the bookmark is where that chunk has left it.
        let from = if *saved == self.opened_at { &self.stored } else { saved };
        if commit.tx.move_bookmark(&self.name, from.as_ref(), next).await? {
            return Ok(());
        }
        let problem = "another instance of this job has moved the saved read position; wait for it to finish, then restart this instance";
        Err(Fatal(problem.to_owned()).into())
    }
}

fn name_of(step: &StepRun, step_name: &str, source: &str) -> String {
    format!("{}/{step_name}/{source}", step.shared.execution.instance.job)
}

/// Looks for the bookmark under the step's former names.
/// Refuses what looks like an undeclared rename, since the step would then read the source from its start.
async fn under_former_name(step: &StepRun, source: &str) -> Result<Option<Position>, BoxError> {
    let (all, execution) =
        (step.checkpoint_database.notes(Checkpoint::BOOKMARKS).await?, &step.shared.execution);
    for former in &step.entry.former_names {
        if let Some((_, stored)) =
            all.iter().find(|(name, _)| *name == name_of(step, former, source))
        {
            return Ok(stored.reader.clone());
        }
    }
    let (job, known) = (format!("{}/", execution.instance.job), StepDefinition::names());
    let mut readers = all
        .iter()
        .filter_map(|(name, _)| name.strip_prefix(&job)?.strip_suffix(&format!("/{source}")));
    let is_gone = |other: &&str| {
        name_in_code(other) != step.entry.name_in_code && !known.contains(name_in_code(other))
    };
    match readers
        .find(is_gone)
        .filter(|_| !execution.has(&Action::NewStep(step.record.name.clone())))
    {
        Some(former) => {
            let cause = format!(
                "it would read {source} from its start, which the former step {former} has been reading"
            );
            Err(Failure::new(cause).with_remedy(Remedy::UnknownStep(former.to_owned())).into())
        }
        None => Ok(None),
    }
}

/// Refuses to read while this step is unfinished in another instance. A writer with its own commits may have delivered
/// a chunk that the bookmark does not cover, and only that other instance can detect this.
pub async fn refuse_to_overtake(step: &StepRun, input: &str) -> Result<(), BoxError> {
    let others = step.shared.other_unfinished().await?;
    for (other, name, stored) in step.checkpoints_in(&others).await? {
        if name == step.record.name
            && stored.reader.is_some()
            && stored.milestone == Milestone::Reading
        {
            let cause = format!(
                "execution {} has not finished with {input}, and its last chunk could be sent twice",
                other.id
            );
            return Err(Failure::new(cause).with_remedy(Remedy::FinishOther(other.id)).into());
        }
    }
    Ok(())
}
