//! Runs one step once for each key in a list, which is fixed at the first run.

mod assignment;
mod manager;
mod worker;

pub use worker::Worked;

use super::{
    remote::{PartitionId, Remote},
    settings::MOST_AT_ONCE_HERE,
};

use super::{
    ChunkStep, Defined, Job, Resources, Step, StepHead, StepOutcome, Tasklet, lock_guard::LockGuard,
};
use crate::{
    fault::BoxError,
    pipeline::{Context, Plan},
    store::{Action, Counts, Failure, Lock, Position, Remedy, Status, StepRecord},
};
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{fmt::Display, ops::Deref, time::Duration};

/// The most remote partitions that run at once, since the manager polls each partition once a second.
const MOST_AT_ONCE_ELSEWHERE: usize = 1000;

const MOST_PARTITIONS: usize = 100_000;

/// How many times, `LOCK_EVERY` apart, an instance tries to take the lock while another instance is comparing its keys.
const LOCK_TRIES: u32 = 20;
const LOCK_EVERY: Duration = Duration::from_millis(100);

/// The connections that a partition may need: one to write, and two for a cursor.
const CONNECTIONS_EACH: usize = 3;

/// Finds the keys of a step's partitions. Any collection of keys is a partitioner.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not give the keys of partitions",
    note = "use a collection of owned serde data, such as `Vec<String>`, or `files(..)`, `.slices(..)` or `.ranges(..)`"
)]
pub trait Partitioner {
    /// The key that tells a partition which part of the input to read.
    type Key: Serialize + DeserializeOwned;

    /// Finds the keys. After it has succeeded once, it is not called again in that instance.
    async fn keys(self, context: &Context<'_>) -> Result<Vec<Self::Key>, BoxError>;

    /// Whether the partitions read parts of one file, so that [`Partitioner::verify`] must check that file for changes.
    const SHARES_A_FILE: bool = false;

    /// Called in place of [`Partitioner::keys`] when unfinished partitions are resumed.
    ///
    /// It gets each key, with the reader's final position if that partition has completed.
    /// It should refuse an input that has changed.
    async fn verify(
        self,
        _keys: &[(Self::Key, Option<Position>)],
        _context: &Context<'_>,
    ) -> Result<(), BoxError>
    where
        Self: Sized,
    {
        Ok(())
    }

    /// Whether these keys stand for some of the same input as another instance's.
    fn repeats(_own: &[Self::Key], _other: &[Self::Key]) -> bool {
        false
    }
}

#[diagnostic::do_not_recommend]
impl<T: IntoIterator<Item: Serialize + DeserializeOwned>> Partitioner for T {
    type Key = T::Item;

    async fn keys(self, _: &Context<'_>) -> Result<Vec<T::Item>, BoxError> {
        Ok(self.into_iter().take(MOST_PARTITIONS + 1).collect())
    }
}

/// What [`Job::partition`] returns. Await it, or pass it to [`Job::attempt`].
#[must_use = "partitions do nothing until they are awaited"]
pub struct Partitioned<'j, P, F> {
    job: &'j Job,
    partitioner: P,
    make: F,
    parallel: Option<usize>,
    key: Option<String>,
}

/// What all of a step's partitions have done. It derefs to the sum of their [`Counts`].
#[derive(Clone, Debug)]
pub struct PartitionedOutcome {
    /// The sum of the partitions' counts.
    pub counts: Counts,
    /// Each partition's outcome, in the order of the keys.
    pub parts: Vec<StepOutcome>,
}

impl Deref for PartitionedOutcome {
    type Target = Counts;

    fn deref(&self) -> &Counts {
        &self.counts
    }
}

impl Job {
    /// Runs a step once for each key, several at once. Each has its own checkpoint and limits.
    ///
    /// The keys are fixed at the first run.
    /// If a partition fails, the others still finish, and a restart runs the unfinished partitions.
    pub fn partition<P, F, B, D>(&self, keys: P, make: F) -> Partitioned<'_, P, F>
    where
        P: Partitioner,
        F: FnMut(P::Key) -> ChunkStep<B, D>,
    {
        Partitioned { job: self, partitioner: keys, make, parallel: None, key: None }
    }
}

impl<P, F> Partitioned<'_, P, F> {
    /// Runs at most this many partitions at once. The default is one for each core, or as many as remote workers take.
    pub fn parallel(self, partitions: usize) -> Self {
        Self { parallel: Some(partitions), ..self }
    }

    /// Tells these partitions from others of the same step in the same job.
    pub fn key(self, key: impl Display) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }
}

impl<P, F, B, D> Step for Partitioned<'_, P, F>
where
    P: Partitioner,
    F: FnMut(P::Key) -> ChunkStep<B, D>,
    B: FnOnce(&Resources) -> Result<Plan, BoxError>,
    D: Defined,
{
    type Output = PartitionedOutcome;

    async fn run_in(self, job: &Job, is_attempt: bool) -> Result<PartitionedOutcome, Failure> {
        let Self { partitioner, mut make, parallel, key, .. } = self;
        let within = key.map(|key| format!("{key}/")).unwrap_or_default();
        let former_names = D::FORMER_NAMES.iter().map(ToString::to_string).collect();
        let head = StepHead {
            key: Some(format!("{within}partitions")),
            former_names,
            ..StepHead::new(D::NAME)
        };
        let groups = job.names_of(&head);
        let group = &groups[0];
        let at_once = job
            .partitions_at_once(D::NAME, parallel)
            .await
            .map_err(|failure| job.shared().fail(group, failure))?;
        let (mut partitioner, mut turn) = (Some(partitioner), None);
        let find = async |_: &Resources, context: &Context<'_>| {
            let keys =
                partitioner.take().ok_or("its keys have been found before")?.keys(context).await?;
            if keys.len() > MOST_PARTITIONS {
                return Err("there are more than 100,000 partitions; make each larger".into());
            }
            turn = job.lock_for_comparison(group).await?;
            job.refuse_to_load_twice::<P>(&groups, &keys).await.map(|()| keys)
        };
        let keys = Tasklet::new(head, find).run_in(job, is_attempt).await;
        if let Some(turn) = turn {
            turn.release().await;
        }
        let keys: Vec<P::Key> = keys?;
        let stored_keys = serde_json::to_value(&keys)
            .map_err(|error| job.shared().fail(group, Failure::of(&error)))?;

        let name = |(index, key): (usize, _)| {
            let mut step = make(key);
            step.head.key = Some(format!(
                "{within}{}",
                step.head.key.unwrap_or_else(|| (index + 1).to_string())
            ));
            step.head.partition_of = Some(group.clone());
            (index, step)
        };
        let mut steps: Vec<_> = keys.into_iter().enumerate().map(name).collect();
        job.refuse_renamed(
            &groups,
            &steps.iter().flat_map(|(_, step)| job.names_of(&step.head)).collect(),
        )?;
        let end_of = |head| {
            let earlier = job
                .earlier_of(head)
                .filter(|step| step.status == Status::Completed && !job.redoes(step));
            earlier?.checkpoint.reader.clone()
        };
        let ends: Vec<_> = steps.iter().map(|(_, step)| end_of(&step.head)).collect();
        if ends.contains(&None) && job.shared().execution.replay.is_none() {
            if let Some(partitioner) = partitioner {
                job.verify_keys(partitioner, (D::NAME, group), stored_keys, ends)
                    .await
                    .map_err(|error| job.shared().fail(group, error.into()))?;
            }
            steps.iter_mut().for_each(|(_, step)| step.head.is_input_checked = P::SHARES_A_FILE);
        }
        // A replay ends with its step, and needs no other partition.
        if let Some(replay) = &job.shared().execution.replay
            && let Some(at) =
                steps.iter().position(|(_, step)| job.names_of(&step.head).contains(&replay.step))
        {
            steps = vec![steps.swap_remove(at)];
        }
        let running = stream::iter(steps).map(|(index, step)| {
            let id = PartitionId {
                instance: job.shared().execution.instance.uuid.clone(),
                step: group.clone(),
                index,
            };
            async move {
                let outcome = match job.remote() {
                    Some(remote) => {
                        manager::run(
                            job,
                            remote,
                            id,
                            (step.head, step.chunking, D::PLACE),
                            is_attempt,
                        )
                        .await
                    }
                    None => step.run_in(job, is_attempt).await,
                };
                (index, outcome)
            }
        });
        sum(running.buffer_unordered(at_once).collect().await)
    }
}

fn sum(
    mut ends: Vec<(usize, Result<StepOutcome, Failure>)>,
) -> Result<PartitionedOutcome, Failure> {
    // A job cannot branch on a refusal, so a refusal is reported in preference to another partition's failure.
    ends.sort_by_key(|(index, end)| (!end.as_ref().is_err_and(Failure::is_refusal), *index));
    let parts: Vec<_> = ends.into_iter().map(|(_, end)| end).collect::<Result<_, _>>()?;
    Ok(PartitionedOutcome { counts: parts.iter().map(|part| part.counts).sum(), parts })
}

impl<'j, P: 'j, F: 'j> IntoFuture for Partitioned<'j, P, F>
where
    Self: Step<Output = PartitionedOutcome>,
{
    type Output = Result<PartitionedOutcome, Failure>;
    type IntoFuture = LocalBoxFuture<'j, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let job = self.job;
        job.run(self).boxed_local()
    }
}

impl Job {
    /// The remote workers, if any. A replay never uses them, since it reads a file on this machine.
    fn remote(&self) -> Option<&Remote> {
        self.shared().launcher.remote.as_ref().filter(|_| self.shared().execution.replay.is_none())
    }

    async fn verify_keys<P: Partitioner>(
        &self,
        partitioner: P,
        (name_in_code, group): (&str, &str),
        keys: serde_json::Value,
        ends: Vec<Option<Position>>,
    ) -> Result<(), BoxError> {
        let keys: Vec<_> = Vec::<P::Key>::deserialize(keys)?.into_iter().zip(ends).collect();
        let verified = self
            .with_context(name_in_code, async |context| partitioner.verify(&keys, &context).await)
            .await;
        let is_accepted = |error: &BoxError| {
            Failure::of(&**error).remedy == Remedy::ChangedQuery
                && self.shared().execution.has(&Action::AcceptQuery(group.to_owned()))
        };
        verified.or_else(|error| if is_accepted(&error) { Ok(()) } else { Err(error) })
    }

    /// Takes a lock that is held until the keys are stored.
    /// If two instances start at once, the second then sees the keys of the first.
    async fn lock_for_comparison(&self, group: &str) -> Result<Option<LockGuard>, BoxError> {
        let (launcher, execution) = (&self.shared().launcher, &self.shared().execution);
        for _ in 0..LOCK_TRIES {
            let lock = Lock::Input(format!("{} {group}", execution.instance.job));
            if let Some(held) = LockGuard::take(&launcher.repository, lock).await? {
                return Ok(Some(held));
            }
            tokio::time::sleep(LOCK_EVERY).await;
        }
        // The lock's holder seems to be frozen, so continue without the lock.
        Ok(None)
    }

    /// Refuses keys that overlap those of another unfinished instance. A partition cannot check this alone, since it
    /// would see only whether its counterpart in the other instance has committed anything.
    async fn refuse_to_load_twice<P: Partitioner>(
        &self,
        group: &[String],
        keys: &[P::Key],
    ) -> Result<(), BoxError> {
        if self.shared().execution.has(&Action::AcceptOverlap(group[0].clone())) {
            return Ok(());
        }
        for other in self.shared().other_unfinished().await? {
            let steps = self.shared().launcher.repository.steps(&other).await?;
            let may_have_written = |step: &StepRecord| {
                step.partition_of.as_ref().is_some_and(|own| group.contains(own))
                    && (step.counts().written > 0 || step.failure.is_none())
            };
            let theirs = steps
                .iter()
                .find(|step| group.contains(&step.name))
                .and_then(|step| Vec::<P::Key>::deserialize(&step.checkpoint.value).ok());
            if (other.status.is_running() || steps.iter().any(may_have_written))
                && theirs.is_some_and(|theirs| P::repeats(keys, &theirs))
            {
                let cause = format!(
                    "execution {} has begun on what looks like the same input, and its records would be loaded twice",
                    other.id
                );
                return Err(Failure::new(cause)
                    .with_remedy(Remedy::Overlap {
                        execution: other.id,
                        is_unfinished: true,
                        is_identical: true,
                    })
                    .into());
            }
        }
        Ok(())
    }

    /// How many partitions run at once.
    /// The number is limited so that each partition can have all of its connections without waiting.
    async fn partitions_at_once(
        &self,
        step: &str,
        in_code: Option<usize>,
    ) -> Result<usize, Failure> {
        let launcher = &self.shared().launcher;
        let wanted = launcher.settings.of(step).parallel.map(usize::from).or(in_code);
        if self.remote().is_some() {
            launcher.shared_database_names(None)?;
            return Ok(wanted.unwrap_or(usize::MAX).clamp(1, MOST_AT_ONCE_ELSEWHERE));
        }
        let mut at_once =
            wanted.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        for database in [&launcher.database, &launcher.repository.database()] {
            // If the database does not answer, the partitions will report the problem.
            if let Ok(Some(spare)) = database.spare_connections().await {
                at_once = at_once.min(spare / CONNECTIONS_EACH);
            }
        }
        Ok(at_once.clamp(1, MOST_AT_ONCE_HERE))
    }
}
