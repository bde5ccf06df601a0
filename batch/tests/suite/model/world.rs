//! A database, a file and a repository in memory, to which accidents happen.

use super::case::{Case, Failing, Stage};
use async_trait::async_trait;
use batch::{
    __private::{Handle, store::*},
    BoxError, Context, Launch, Reject,
    fault::{ConnectionLost, Fatal},
};
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
};

#[derive(Clone, Copy, Debug)]
pub struct Accident {
    /// If not, only the step's connection is lost.
    kills_process: bool,
    /// Whether all that was not synced is lost.
    pub cuts_power: bool,
}

impl Accident {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self { kills_process: random.bool(), cuts_power: random.bool() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub items: Vec<u32>,
    pub side: Vec<u32>,
    /// The state of the scan at each item in the table.
    pub scanned: Vec<u32>,
    pub audit: Vec<u64>,
}

/// What a replay finds in the database.
#[derive(Clone, Default)]
pub struct Start {
    pub rows: Rows,
    pub rejects: Vec<Reject>,
    pub replay: Option<Replay>,
}

#[derive(Clone, Default)]
pub struct Tables {
    pub rows: Rows,
    pub rejects: Vec<Reject>,
    pub resolved: Vec<u64>,
    pub checkpoint: Checkpoint,
    /// The violation that the next check will report.
    pub deferred: Option<Failing>,
}

#[derive(Default)]
pub struct State {
    accident: Option<(usize, Accident)>,
    pub durable_steps: usize,
    is_dead: bool,
    committed: Option<Tables>,
    on_disk: Option<Tables>,
    pub part: Vec<u32>,
    pub synced: usize,
    pub published: Option<Vec<u32>>,
    pub topic: Vec<u32>,
    /// How many records the topic has had.
    pub in_topic: u64,
    pub sent: HashSet<u32>,
    hiccuped: HashSet<u64>,
    pub hiccups: u64,
    processed: HashMap<(Stage, u64, u32), u32>,
}

impl State {
    pub fn stored(&self) -> &Tables {
        self.committed.as_ref().unwrap()
    }

    pub fn cut_power(&mut self) {
        self.committed = self.on_disk.clone();
        self.part.truncate(self.synced);
    }

    pub fn has_processed_each_once(&self) -> bool {
        self.processed.values().all(|&successes| successes == 1)
    }

    pub fn alive(&self) -> Result<(), BoxError> {
        if self.is_dead { Err(Fatal("the process is dead".to_owned()).into()) } else { Ok(()) }
    }

    /// A moment just before or after something becomes lasting.
    pub fn durable_step(&mut self, is_commit: bool) -> Result<(), BoxError> {
        self.alive()?;
        self.durable_steps += 1;
        let Some((_, accident)) = self.accident.take_if(|(at, _)| *at < self.durable_steps) else {
            return Ok(());
        };
        self.is_dead = accident.kills_process || !is_commit;
        match (accident.cuts_power, self.is_dead) {
            (true, true) => self.cut_power(),
            (true, false) => self.committed = self.on_disk.clone(),
            (false, _) => {}
        }
        self.alive().and(Err(ConnectionLost.into()))
    }

    /// Makes a change lasting, with a chance of an accident on either side.
    pub fn durably(
        &mut self,
        is_commit: bool,
        change: impl FnOnce(&mut Self),
    ) -> Result<(), BoxError> {
        self.durable_step(is_commit)?;
        change(self);
        self.durable_step(is_commit)
    }
}

#[derive(Clone)]
pub struct World {
    pub case: Arc<Case>,
    start: Arc<Start>,
    state: Arc<Mutex<State>>,
}

impl World {
    pub fn new(case: Arc<Case>, accident: Option<(usize, Accident)>, start: Start) -> Self {
        Self {
            case,
            start: start.into(),
            state: Arc::new(Mutex::new(State { accident, ..State::default() })),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn is_replayed(&self, instance: &str) -> bool {
        self.start.replay.as_ref().is_some_and(|replay| replay.instance == instance)
    }

    /// Whether the process had died.
    pub fn revive(&self) -> bool {
        let mut state = self.lock();
        state.hiccuped.clear();
        std::mem::take(&mut state.is_dead)
    }

    /// Fails as the case says, for this part of this record.
    pub fn pass(&self, stage: Stage, number: u64, part: u32) -> Result<(), Failing> {
        let (record, mut state) = (self.case.records[number as usize - 1], self.lock());
        match record
            .failing
            .filter(|(own, _)| *own == stage && (stage <= Stage::Split || part + 1 == record.parts))
        {
            Some((_, Failing::Hiccup)) if state.hiccuped.insert(number) => {
                state.hiccups += 1;
                Err(Failing::Hiccup)
            }
            Some((_, failing)) if failing != Failing::Hiccup => Err(failing),
            _ => {
                if matches!(stage, Stage::Split | Stage::Ask) {
                    *state.processed.entry((stage, number, part)).or_default() += 1;
                }
                Ok(())
            }
        }
    }
}

#[async_trait]
impl Database for World {
    async fn claim(
        &self,
        _: &Owner,
        fresh: &Checkpoint,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), BoxError> {
        let mut state = self.lock();
        state.durably(false, |state| {
            state.committed.get_or_insert_with(|| Tables {
                rows: self.start.rows.clone(),
                checkpoint: fresh.clone(),
                ..Tables::default()
            });
            state.on_disk = state.committed.clone();
        })?;
        Ok((
            Box::new(Tx { world: self.clone(), open: Mutex::default() }),
            state.stored().checkpoint.clone(),
        ))
    }

    async fn checkpoint(&self, instance: &str, _: &str) -> Result<Option<Checkpoint>, BoxError> {
        if self.is_replayed(instance) {
            return Ok(Some(Checkpoint {
                milestone: Milestone::Completed,
                ..Checkpoint::default()
            }));
        }
        Ok(self.lock().committed.as_ref().map(|tables| tables.checkpoint.clone()))
    }

    async fn rejects(
        &self,
        instance: &str,
        _: &str,
        after: u64,
        _: u32,
    ) -> Result<Vec<Reject>, BoxError> {
        assert!(self.is_replayed(instance));
        let state = self.lock();
        let rest = self.start.rejects.iter().filter(|reject| reject.number > after);
        let is_resolved =
            |own: &Reject| own.is_resolved || state.stored().resolved.contains(&own.number);
        let mut rejects: Vec<_> = rest.cloned().collect();
        rejects.iter_mut().for_each(|own| own.is_resolved = is_resolved(own));
        Ok(rejects)
    }
}

#[derive(Default)]
struct Open {
    tables: Option<Tables>,
    savepoints: Vec<Tables>,
    is_durable: bool,
    is_lost: bool,
}

pub struct Tx {
    world: World,
    open: Mutex<Open>,
}

impl Tx {
    pub fn change<T>(&self, change: impl FnOnce(&mut Tables) -> T) -> T {
        change(self.open.lock().unwrap().tables.as_mut().expect("a transaction is open"))
    }

    pub fn end_on_its_own(&self) {
        *self.open.lock().unwrap() = Open::default();
    }
}

impl Handle for Tx {
    type IsOutside = batch::__private::No;

    fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
        context.transaction()
    }
}

#[async_trait]
impl Transaction for Tx {
    async fn begin(&self, is_durable: bool) -> Result<(), BoxError> {
        let (state, mut open) = (self.world.lock(), self.open.lock().unwrap());
        state.alive()?;
        assert!(open.tables.is_none() && !open.is_lost, "begun twice, or on a lost connection");
        *open = Open { tables: state.committed.clone(), is_durable, ..Open::default() };
        Ok(())
    }

    async fn savepoint(&self) -> Result<(), BoxError> {
        let tables = self.change(|tables| tables.clone());
        self.open.lock().unwrap().savepoints.push(tables);
        Ok(())
    }

    async fn release(&self) -> Result<(), BoxError> {
        self.open.lock().unwrap().savepoints.pop().expect("a savepoint is set");
        Ok(())
    }

    async fn rollback_to_savepoint(&self) -> Result<(), BoxError> {
        let mut open = self.open.lock().unwrap();
        open.tables = Some(open.savepoints.pop().ok_or("the transaction has ended")?);
        Ok(())
    }

    async fn check_constraints(&self) -> Result<(), BoxError> {
        self.change(|tables| tables.deferred).map_or(Ok(()), |failing| Err(failing.into()))
    }

    async fn store(&self, rejects: &[Reject]) -> Result<(), BoxError> {
        Ok(self.change(|tables| tables.rejects.extend_from_slice(rejects)))
    }

    async fn resolve(&self, _: &Replay, numbers: &[u64]) -> Result<(), BoxError> {
        Ok(self.change(|tables| tables.resolved.extend(numbers)))
    }

    async fn commit(&self, checkpoint: &Checkpoint, _: bool) -> Result<(), BoxError> {
        self.check_constraints().await?;
        let mut open = self.open.lock().unwrap();
        let of_last_chunk = usize::from(self.world.case.commits_once());
        assert!(open.savepoints.len() <= of_last_chunk, "a savepoint was left behind");
        let mut tables = open.tables.take().unwrap();
        tables.checkpoint = checkpoint.clone();
        let committed = self.world.lock().durably(true, |state| {
            state.committed = Some(tables);
            if open.is_durable {
                state.on_disk = state.committed.clone();
            }
        });
        committed.inspect_err(|error| open.is_lost = error.is::<ConnectionLost>())
    }

    async fn rollback(&self) {
        let mut open = self.open.lock().unwrap();
        (open.tables, open.savepoints) = (None, Vec::new());
    }

    fn lost(&self) -> Option<BoxError> {
        self.open.lock().unwrap().is_lost.then(|| ConnectionLost.into())
    }

    async fn close(&self) {}
}

/// A repository in a database of its own, which a dead process cannot write to.
#[derive(Clone)]
pub struct Mortal(pub MemoryRepository, pub Vec<World>);

impl Mortal {
    /// The partition `step:2` has the second world. The keys are with the history.
    fn home(&self, step: &str) -> &dyn Database {
        match step.strip_prefix("step:").map_or(Ok(1), str::parse::<usize>) {
            Ok(number) => &self.1[number - 1],
            Err(_) => &self.0,
        }
    }
}

#[async_trait]
impl Database for Mortal {
    async fn claim(
        &self,
        owner: &Owner,
        fresh: &Checkpoint,
    ) -> Result<(Box<dyn Transaction>, Checkpoint), BoxError> {
        self.home(&owner.step).claim(owner, fresh).await
    }

    async fn checkpoint(&self, instance: &str, step: &str) -> Result<Option<Checkpoint>, BoxError> {
        self.home(step).checkpoint(instance, step).await
    }

    async fn rejects(
        &self,
        instance: &str,
        step: &str,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Reject>, BoxError> {
        self.home(step).rejects(instance, step, after, limit).await
    }
}

#[async_trait]
impl Repository for Mortal {
    fn database(&self) -> Arc<dyn Database> {
        Arc::new(self.clone())
    }

    async fn instance(
        &self,
        job: &str,
        identity: &str,
        generation: i64,
    ) -> Result<Instance, BoxError> {
        self.0.instance(job, identity, generation).await
    }

    async fn instances(&self, job: &str, identities: &[String]) -> Result<Vec<Instance>, BoxError> {
        self.0.instances(job, identities).await
    }

    async fn forget_identity(&self, instance: &Instance, identity: &str) -> Result<(), BoxError> {
        self.0.forget_identity(instance, identity).await
    }

    async fn lock(&self, lock: &Lock) -> Result<bool, BoxError> {
        self.0.lock(lock).await
    }

    async fn unlock(&self, lock: &Lock) {
        self.0.unlock(lock).await;
    }

    async fn execution(&self, id: i64) -> Result<Option<Execution>, BoxError> {
        self.0.execution(id).await
    }

    async fn executions(
        &self,
        job: Option<&str>,
        offset: u64,
        limit: u32,
    ) -> Result<Vec<Execution>, BoxError> {
        self.0.executions(job, offset, limit).await
    }

    async fn count_executions(&self, job: &str) -> Result<u64, BoxError> {
        self.0.count_executions(job).await
    }

    async fn awaited(&self) -> Result<Vec<Execution>, BoxError> {
        self.0.awaited().await
    }

    async fn stop_awaiting(&self, id: i64) -> Result<(), BoxError> {
        self.0.stop_awaiting(id).await
    }

    async fn request_stop(&self, id: i64) -> Result<bool, BoxError> {
        self.0.request_stop(id).await
    }

    async fn last_execution(&self, instance: &Instance) -> Result<Option<Execution>, BoxError> {
        self.0.last_execution(instance).await
    }

    async fn unfinished(&self, job: &str) -> Result<Vec<Execution>, BoxError> {
        self.0.unfinished(job).await
    }

    async fn start(&self, instance: &Instance, launch: &Launch) -> Result<Execution, BoxError> {
        self.1[0].lock().durable_step(false)?;
        self.0.start(instance, launch).await
    }

    async fn steps(&self, execution: &Execution) -> Result<Vec<StepRecord>, BoxError> {
        self.0.steps(execution).await
    }

    async fn heartbeat(&self, execution: i64, steps: &[StepRecord]) -> Result<Signal, BoxError> {
        self.1[0].lock().durable_step(false)?;
        self.0.heartbeat(execution, steps).await
    }

    async fn end(&self, execution: &Execution) -> Result<(), BoxError> {
        self.1[0].lock().durable_step(false)?;
        self.0.end(execution).await?;
        self.1[0].lock().durable_step(false)
    }
}
