//! A repository that lives as long as the process.

use super::*;
use crate::{
    fault::{BoxError, Fatal},
    mutex::locked,
    store::Launch,
};
use async_trait::async_trait;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

/// Keeps history, checkpoints and rejects in memory, for tests. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryRepository {
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    instances: Vec<Instance>,
    /// A copy of an instance for each of its additional identities, with that identity and its generation.
    further_identities: Vec<Instance>,
    locks: HashSet<String>,
    executions: Vec<Execution>,
    steps: Vec<StepRecord>,
    progress: HashMap<(String, String), Progress>,
}

#[derive(Default)]
struct Progress {
    owner: i64,
    checkpoint: Checkpoint,
    rejects: Vec<Reject>,
}

impl MemoryRepository {
    /// Forgets everything.
    pub fn clear(&self) {
        *locked(&self.contents) = Contents::default();
    }
}

impl Contents {
    fn newest(&self, job: &str, identity: &str) -> Option<&Instance> {
        let all = self.instances.iter().chain(&self.further_identities);
        all.filter(|old| old.job == job && old.identity == identity)
            .max_by_key(|old| old.generation)
    }

    fn last_execution(&self, instance: &Instance) -> Option<&Execution> {
        self.executions.iter().rfind(|execution| execution.instance.id == instance.id)
    }

    fn execution(&mut self, id: i64) -> Result<&mut Execution, BoxError> {
        let found = self.executions.iter_mut().rfind(|execution| execution.id == id);
        found.ok_or_else(|| format!("there is no execution {id}").into())
    }

    fn owned(&mut self, owner: &Owner) -> Result<&mut Progress, BoxError> {
        let progress = self.progress.get_mut(&(owner.instance.clone(), owner.step.clone()));
        let owned = progress.filter(|progress| progress.owner <= owner.execution);
        owned.ok_or_else(|| Fatal("a later execution has taken over this step".to_owned()).into())
    }
}

#[async_trait]
impl Repository for MemoryRepository {
    fn database(&self) -> Arc<dyn Database> {
        Arc::new(self.clone())
    }

    async fn instance(
        &self,
        job: &str,
        identity: &str,
        generation: i64,
    ) -> Result<Instance, BoxError> {
        let mut contents = locked(&self.contents);
        if let Some(instance) =
            contents.newest(job, identity).filter(|old| old.generation >= generation)
        {
            return Ok(instance.clone());
        }
        let instances = &mut contents.instances;
        let instance = Instance {
            id: instances.len() as i64 + 1,
            uuid: uuid::Uuid::new_v4().to_string(),
            job: job.to_owned(),
            identity: identity.to_owned(),
            generation,
            ending: None,
        };
        instances.push(instance.clone());
        Ok(instance)
    }

    async fn instances(&self, job: &str, identities: &[String]) -> Result<Vec<Instance>, BoxError> {
        let contents = locked(&self.contents);
        Ok(identities
            .iter()
            .filter_map(|identity| contents.newest(job, identity))
            .cloned()
            .collect())
    }

    async fn forget_identity(&self, instance: &Instance, identity: &str) -> Result<(), BoxError> {
        let further = &mut locked(&self.contents).further_identities;
        further.retain(|known| known.id != instance.id || known.identity != identity);
        Ok(())
    }

    async fn lock(&self, lock: &Lock) -> Result<bool, BoxError> {
        Ok(locked(&self.contents).locks.insert(lock.name()))
    }

    async fn unlock(&self, lock: &Lock) {
        locked(&self.contents).locks.remove(&lock.name());
    }

    async fn execution(&self, id: i64) -> Result<Option<Execution>, BoxError> {
        Ok(locked(&self.contents).execution(id).ok().cloned())
    }

    async fn executions(
        &self,
        job: Option<&str>,
        offset: u64,
        limit: u32,
    ) -> Result<Vec<Execution>, BoxError> {
        let contents = locked(&self.contents);
        let of_job = |execution: &&Execution| job.is_none_or(|job| execution.instance.job == job);
        Ok(contents
            .executions
            .iter()
            .rev()
            .filter(of_job)
            .skip(offset as usize)
            .take(limit as usize)
            .cloned()
            .collect())
    }

    async fn count_executions(&self, job: &str) -> Result<u64, BoxError> {
        Ok(locked(&self.contents)
            .executions
            .iter()
            .filter(|execution| execution.instance.job == job)
            .count() as u64)
    }

    async fn awaited(&self) -> Result<Vec<Execution>, BoxError> {
        let contents = locked(&self.contents);
        let is_awaited = |execution: &&Execution| {
            execution.is_awaited && contents.last_execution(&execution.instance) == Some(execution)
        };
        Ok(contents.executions.iter().filter(is_awaited).cloned().collect())
    }

    async fn stop_awaiting(&self, id: i64) -> Result<(), BoxError> {
        locked(&self.contents).execution(id).into_iter().for_each(|found| found.is_awaited = false);
        Ok(())
    }

    async fn request_stop(&self, id: i64) -> Result<bool, BoxError> {
        let mut contents = locked(&self.contents);
        let running = contents.execution(id).ok().filter(|execution| execution.status.is_running());
        Ok(running.map(|execution| execution.status = Status::Stopping).is_some())
    }

    async fn last_execution(&self, instance: &Instance) -> Result<Option<Execution>, BoxError> {
        Ok(locked(&self.contents).last_execution(instance).cloned())
    }

    async fn unfinished(&self, job: &str) -> Result<Vec<Execution>, BoxError> {
        let contents = locked(&self.contents);
        let instances = contents.instances.iter().filter(|instance| instance.job == job);
        let last = instances.filter_map(|instance| contents.last_execution(instance));
        Ok(last.filter(|execution| !execution.status.is_final()).cloned().collect())
    }

    async fn start(&self, instance: &Instance, launch: &Launch) -> Result<Execution, BoxError> {
        let mut contents = locked(&self.contents);
        if let Some((identity, generation)) = launch.further_identity.clone() {
            contents.further_identities.push(Instance { identity, generation, ..instance.clone() });
        }
        let executions = &mut contents.executions;
        let execution = Execution {
            parameters: launch.parameters.clone(),
            overrides: launch.overrides.clone(),
            replay: launch.replay.clone(),
            trigger: launch.trigger.clone(),
            is_awaited: launch.trigger.is_some(),
            is_exclusive: launch.exclusive,
            ..Execution::new(executions.len() as i64 + 1, instance.clone())
        };
        executions.push(execution.clone());
        Ok(execution)
    }

    async fn steps(&self, execution: &Execution) -> Result<Vec<StepRecord>, BoxError> {
        let contents = locked(&self.contents);
        let so_far = contents.executions.iter().filter(|other| other.id <= execution.id);
        let same_instance = so_far.filter(|other| other.instance.id == execution.instance.id);
        let ids: HashSet<i64> = same_instance.map(|other| other.id).collect();
        let records = contents.steps.iter().filter(|step| ids.contains(&step.execution));
        Ok(StepRecord::newest_of_each(records.cloned()))
    }

    async fn heartbeat(&self, execution: i64, steps: &[StepRecord]) -> Result<Signal, BoxError> {
        let mut contents = locked(&self.contents);
        let signal = Signal::of(contents.execution(execution)?.status);
        for step in steps.iter().filter(|_| signal != Signal::Superseded) {
            let same =
                |old: &&mut StepRecord| old.execution == step.execution && old.name == step.name;
            match contents.steps.iter_mut().rfind(same) {
                Some(old) => *old = step.clone(),
                None => contents.steps.push(step.clone()),
            }
        }
        Ok(signal)
    }

    async fn end(&self, execution: &Execution) -> Result<(), BoxError> {
        let mut contents = locked(&self.contents);
        let stored = contents.execution(execution.id)?;
        if stored.status.is_running() || execution.status == Status::Abandoned {
            *stored = execution.clone();
            let steps = contents.steps.iter_mut().filter(|step| step.execution == execution.id);
            steps
                .filter(|step| step.status.is_running())
                .for_each(|step| step.status = execution.status);
        }
        Ok(())
    }
}

#[async_trait]
impl Database for MemoryRepository {
    async fn claim(
        &self,
        owner: &Owner,
        fresh: &Checkpoint,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), BoxError> {
        let mut contents = locked(&self.contents);
        let key = (owner.instance.clone(), owner.step.clone());
        let unstarted = Progress { owner: 0, checkpoint: fresh.clone(), rejects: Vec::new() };
        contents.progress.entry(key).or_insert(unstarted);
        let progress = contents.owned(owner)?;
        progress.owner = owner.execution;
        let tx = MemoryTx {
            repository: self.clone(),
            owner: owner.clone(),
            pending: Mutex::default(),
            bookmark: Mutex::default(),
            notes: Mutex::default(),
        };
        Ok((Box::new(tx), progress.checkpoint.clone()))
    }

    async fn note(
        &self,
        instance: &str,
        key: &str,
        value: serde_json::Value,
    ) -> Result<i64, BoxError> {
        let mut contents = locked(&self.contents);
        let note = contents.progress.entry((instance.to_owned(), key.to_owned())).or_default();
        (note.checkpoint.value, note.owner) = (value, note.owner + 1);
        Ok(note.owner)
    }

    async fn notes(&self, instance: &str) -> Result<Vec<(String, Checkpoint)>, BoxError> {
        let contents = locked(&self.contents);
        let rows = contents.progress.iter().filter(|((own, _), _)| own == instance);
        Ok(rows.map(|((_, key), row)| (key.clone(), row.checkpoint.clone())).collect())
    }

    async fn forget(&self, instance: &str, key: &str) -> Result<(), BoxError> {
        locked(&self.contents).progress.remove(&(instance.to_owned(), key.to_owned()));
        Ok(())
    }

    async fn checkpoints(
        &self,
        instances: &[&str],
        steps: &[&str],
    ) -> Result<Vec<(String, String, Checkpoint)>, BoxError> {
        let contents = locked(&self.contents);
        let found =
            contents.progress.iter().filter(|((instance, step), Progress { checkpoint, .. })| {
                let is_half_way =
                    checkpoint.milestone == Milestone::Reading && checkpoint.reader.is_some();
                instances.contains(&&**instance) && (is_half_way || steps.contains(&&**step))
            });
        Ok(found
            .map(|((instance, step), row)| (instance.clone(), step.clone(), row.checkpoint.clone()))
            .collect())
    }

    async fn checkpoint(&self, instance: &str, step: &str) -> Result<Option<Checkpoint>, BoxError> {
        let key = (instance.to_owned(), step.to_owned());
        Ok(locked(&self.contents).progress.get(&key).map(|progress| progress.checkpoint.clone()))
    }

    async fn rejects(
        &self,
        instance: &str,
        step: &str,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Reject>, BoxError> {
        let contents = locked(&self.contents);
        let progress = contents.progress.get(&(instance.to_owned(), step.to_owned()));
        let rejects = progress.into_iter().flat_map(|progress| &progress.rejects);
        Ok(rejects.filter(|reject| reject.number > after).take(limit as usize).cloned().collect())
    }
}

/// A replay, and the number of the reject that it resolves.
type Resolution = (Replay, u64);

/// A [`MemoryRepository`]'s transaction. It holds none of the data that the step writes.
struct MemoryTx {
    repository: MemoryRepository,
    owner: Owner,
    /// Rejects to store, and rejects to resolve.
    pending: Mutex<(Vec<Reject>, Vec<Resolution>)>,
    bookmark: Mutex<Option<(String, Checkpoint)>>,
    notes: Mutex<Vec<(String, serde_json::Value)>>,
}

#[async_trait]
impl Transaction for MemoryTx {
    async fn begin(&self, _durable: bool) -> Result<(), BoxError> {
        Ok(())
    }

    async fn savepoint(&self) -> Result<(), BoxError> {
        Ok(())
    }

    async fn release(&self) -> Result<(), BoxError> {
        Ok(())
    }

    async fn rollback_to_savepoint(&self) -> Result<(), BoxError> {
        Ok(())
    }

    async fn check_constraints(&self) -> Result<(), BoxError> {
        Ok(())
    }

    async fn store(&self, rejects: &[Reject]) -> Result<(), BoxError> {
        locked(&self.pending).0.extend_from_slice(rejects);
        Ok(())
    }

    async fn resolve(&self, replay: &Replay, numbers: &[u64]) -> Result<(), BoxError> {
        locked(&self.pending).1.extend(numbers.iter().map(|&number| (replay.clone(), number)));
        Ok(())
    }

    async fn note(&self, key: &str, value: serde_json::Value) -> Result<(), BoxError> {
        locked(&self.notes).push((key.to_owned(), value));
        Ok(())
    }

    async fn move_bookmark(
        &self,
        name: &str,
        from: Option<&Position>,
        to: &Position,
    ) -> Result<bool, BoxError> {
        *locked(&self.bookmark) = Some((name.to_owned(), Checkpoint::of_bookmark(to)));
        let stored = self.repository.checkpoint(Checkpoint::BOOKMARKS, name).await?;
        Ok(stored.and_then(|stored| stored.reader).as_ref() == from)
    }

    async fn commit(&self, checkpoint: &Checkpoint, _more: bool) -> Result<(), BoxError> {
        let (rejects, resolved) = std::mem::take(&mut *locked(&self.pending));
        let mut contents = locked(&self.repository.contents);
        let progress = contents.owned(&self.owner)?;
        progress.checkpoint = checkpoint.clone();
        progress.rejects.extend(rejects);
        if let Some((name, moved)) = locked(&self.bookmark).take() {
            contents
                .progress
                .entry((Checkpoint::BOOKMARKS.to_owned(), name))
                .or_default()
                .checkpoint = moved;
        }
        for (key, value) in locked(&self.notes).drain(..) {
            let note = contents.progress.entry((self.owner.instance.clone(), key)).or_default();
            note.checkpoint.value = value;
        }
        for (replay, number) in resolved {
            let replayed = contents.progress.get_mut(&(replay.instance, replay.stored_as));
            let rejects = replayed.into_iter().flat_map(|progress| &mut progress.rejects);
            rejects
                .filter(|reject| reject.number == number)
                .for_each(|reject| reject.is_resolved = true);
        }
        Ok(())
    }

    async fn rollback(&self) {
        *locked(&self.pending) = Default::default();
        *locked(&self.bookmark) = None;
        locked(&self.notes).clear();
    }

    fn lost(&self) -> Option<BoxError> {
        None
    }

    async fn close(&self) {}
}
