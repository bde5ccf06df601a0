//! Keeps a step from loading records that another step has committed without finishing.

use super::StepRun;
use crate::{
    fault::BoxError,
    job::{Shared, lock_guard::LockGuard},
    mutex::locked,
    store::{
        Action, Checkpoint, DataFile, Digest, Execution, Failure, Lock, Notes, Position, Remedy,
        Status, grouped, name_in_code,
    },
};
use serde::{Deserialize, Serialize};
use std::{io::Read, sync::Arc};

/// Two instances do not start at the same time on files whose first bytes, up to this many, are equal.
const HEAD: u64 = 64 << 10;

/// The first part of an input, which some step has committed.
#[derive(Serialize, Deserialize)]
pub struct PartialLoad {
    execution: i64,
    step: String,
    records: u64,
    reader: Position,
    first_records: Vec<(u64, String)>,
    #[serde(skip)]
    is_unfinished: bool,
    /// The key of the note that stores this part, if there is such a note.
    #[serde(skip)]
    note: Option<String>,
}

impl PartialLoad {
    fn by(execution: i64, step: &str, checkpoint: &Checkpoint) -> Option<Self> {
        let reader = checkpoint
            .reader
            .clone()
            .filter(|_| checkpoint.counts.written > 0 && !checkpoint.only_replaces)?;
        Some(Self {
            execution,
            step: step.split('\u{1f}').next().unwrap_or(step).to_owned(),
            records: checkpoint.counts.records(),
            reader,
            first_records: checkpoint.first_records.clone(),
            is_unfinished: false,
            note: None,
        })
    }
}

/// The scope of the notes about the inputs that a job's completed instances have loaded only in part.
fn half_loaded_of(job: &str) -> String {
    format!("half loaded {}", Digest::of(job.as_bytes()))
}

/// Stores a note for each partly loaded step that failed in `job.attempt` or was passed, since no restart finishes such
/// a step once the instance is complete.
pub async fn remember_half_loaded(shared: &Shared) -> Result<(), BoxError> {
    let Shared { execution, launcher, .. } = shared;
    let steps = std::mem::take(&mut locked(&shared.state).half_loaded);
    for step in
        steps.iter().filter(|step| !execution.is_rehearsal() && !step.checkpoint.files.is_empty())
    {
        let Some(loaded) = PartialLoad::by(execution.id, &step.name, &step.checkpoint) else {
            continue;
        };
        let key = format!("{} {}", execution.instance.uuid, Digest::of(step.name.as_bytes()));
        let (database, scope) =
            (launcher.repository.database(), half_loaded_of(&execution.instance.job));
        Notes::of(&*database, &scope).put(&key, &loaded).await?;
    }
    Ok(())
}

impl StepRun {
    /// This step's checkpoints in other instances, and the checkpoints of their other steps that have read only a part
    /// of their input. Each comes with its execution and its step's name.
    pub async fn checkpoints_in<'e>(
        &self,
        others: &'e [Execution],
    ) -> Result<Vec<(&'e Execution, String, Checkpoint)>, BoxError> {
        let instances: Vec<_> = others.iter().map(|other| &*other.instance.uuid).collect();
        let former = self.entry.former_names.iter().map(String::as_str);
        let names: Vec<_> = former.chain([&*self.record.name]).collect();
        let stored = self.checkpoint_database.checkpoints(&instances, &names).await?;
        let with_execution = |(instance, step, checkpoint)| {
            Some((others.iter().find(|other| other.instance.uuid == instance)?, step, checkpoint))
        };
        Ok(stored.into_iter().filter_map(with_execution).collect())
    }

    /// Refuses to begin on an input that `repeats` what another step has committed, or that another instance is
    /// beginning on.
    pub async fn refuse_overlap(
        &mut self,
        input: &str,
        file: Option<&DataFile>,
        targets: &[String],
        repeats: impl Fn(&Position) -> Result<bool, BoxError>,
    ) -> Result<(), BoxError> {
        let shared = self.shared.clone();
        if shared.execution.is_rehearsal() {
            return Ok(());
        }
        // Listed before the lock is taken, so that an instance which completes meanwhile still counts.
        let mut others = shared.other_unfinished().await?;
        if let Some(file) =
            file.filter(|_| !self.accepts_overlap() && self.record.partition_of.is_none())
            && !self.lock_input(file).await?
            && let Some(duplicate) =
                shared.other_unfinished().await?.iter().rfind(|other| other.status.is_running())
        {
            let cause =
                format!("execution {} is loading a file that starts as {input} does", duplicate.id);
            let remedy = Remedy::Overlap {
                execution: duplicate.id,
                is_unfinished: true,
                is_identical: true,
            };
            return Err(Failure::new(cause).with_remedy(remedy).into());
        }
        others.extend(self.refused_for().await?);

        let mut parts = Vec::new();
        for (other, step, checkpoint) in self.checkpoints_in(&others).await? {
            let is_unfinished = !other.status.is_final();
            parts.extend(
                PartialLoad::by(other.id, &step, &checkpoint)
                    .map(|part| PartialLoad { is_unfinished, ..part }),
            );
        }
        // A fallback that writes to another place may well read the same file.
        for step in locked(&shared.state).half_loaded.iter().filter(|step| {
            name_in_code(&step.name) == self.entry.name_in_code
                || step.checkpoint.targets.iter().any(|target| targets.contains(target))
        }) {
            parts.extend(PartialLoad::by(shared.execution.id, &step.name, &step.checkpoint));
        }
        if file.is_some() {
            let (notes, job) =
                (shared.launcher.repository.database(), &shared.execution.instance.job);
            for (key, note) in notes.notes(&half_loaded_of(job)).await? {
                parts.push(PartialLoad { note: Some(key), ..serde_json::from_value(note.value)? });
            }
        }
        for part in &parts {
            if repeats(&part.reader)? {
                self.refuse_part(input, part, true).await?;
            }
        }
        self.input.loaded_parts = parts;
        Ok(())
    }

    /// Refuses a first chunk that contains the sampled records of a partly loaded input.
    /// Only the samples are compared, since a repair may have changed any other bytes of the file.
    pub async fn refuse_repaired_copy(
        &mut self,
        input: &str,
        hashes: impl Iterator<Item = String>,
    ) -> Result<(), BoxError> {
        let parts = std::mem::take(&mut self.input.loaded_parts);
        if parts.is_empty() {
            return Ok(());
        }
        let own: Vec<_> = hashes.collect();
        for part in &parts {
            let mut first = part
                .first_records
                .iter()
                .filter(|(number, _)| *number <= own.len() as u64)
                .peekable();
            if first.peek().is_some() && first.all(|(_, hash)| own.contains(hash)) {
                self.refuse_part(input, part, false).await?;
            }
        }
        Ok(())
    }

    async fn refuse_part(
        &self,
        input: &str,
        part: &PartialLoad,
        is_identical: bool,
    ) -> Result<(), BoxError> {
        let PartialLoad { execution, step, is_unfinished, .. } = part;
        if !self.accepts_overlap() {
            let start = if is_identical {
                "starts with"
            } else {
                "seems to be a repaired copy that starts with"
            };
            let cause = format!(
                "{input} {start} the {} records that {step} has committed in execution {execution}, and they would be loaded twice",
                grouped(part.records)
            );
            let remedy = Remedy::Overlap {
                execution: *execution,
                is_unfinished: *is_unfinished,
                is_identical,
            };
            return Err(Failure::new(cause).with_remedy(remedy).into());
        }
        // The operator has dealt with those records, so they are no reason to refuse again.
        let Some(key) = &part.note else { return Ok(()) };
        let notes = self.shared.launcher.repository.database();
        notes.forget(&half_loaded_of(&self.shared.execution.instance.job), key).await
    }

    fn accepts_overlap(&self) -> bool {
        let mut names = std::iter::once(&self.record.name).chain(&self.record.partition_of);
        names.any(|name| self.shared.execution.has(&Action::AcceptOverlap(name.clone())))
    }

    /// The last execution of the instance that caused this step's previous overlap refusal, if that instance has since
    /// completed. The input still overlaps with what that instance has loaded.
    async fn refused_for(&self) -> Result<Option<Execution>, BoxError> {
        let failure = self.entry.earlier.as_ref().and_then(|earlier| earlier.failure.as_ref());
        let Some(&Remedy::Overlap { execution, .. }) = failure.map(|failure| &failure.remedy)
        else {
            return Ok(None);
        };
        let repository = &self.shared.launcher.repository;
        let Some(other) = repository.execution(execution).await? else { return Ok(None) };
        Ok(repository
            .last_execution(&other.instance)
            .await?
            .filter(|last| last.status == Status::Completed))
    }

    /// Locks the input by a hash of its first bytes. Returns false if another execution has the lock.
    async fn lock_input(&mut self, file: &DataFile) -> Result<bool, BoxError> {
        let (mut head, Shared { launcher, execution, input_locks, .. }) =
            (Digest::default(), &*self.shared);
        head.update_from(crate::storage::read(&file.path)?.take(HEAD))?;
        let name = format!("{} {}", execution.instance.job, head.hash());
        let mut locks = input_locks.lock().await;
        locks.retain(|_, lock| lock.strong_count() > 0);
        self.input.lock = match locks.get(&name).and_then(|shared| shared.upgrade()) {
            Some(shared) => Some(shared),
            None => LockGuard::take(&launcher.repository, Lock::Input(name.clone()))
                .await?
                .map(Arc::new),
        };
        locks.extend(self.input.lock.as_ref().map(|lock| (name, Arc::downgrade(lock))));
        Ok(self.input.lock.is_some())
    }
}
