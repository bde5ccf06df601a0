use crate::{
    Attempt, Counts, Flag, Position, Progress, Reject, Report, Yes,
    fault::{BoxError, Fatal, Refusal, short_type_name},
    job::{InstanceData, Shared},
    locked,
    store::{
        Checkpoint, DataFile, Database, Digest, Execution, Owner, Replay, StepRecord, Transaction,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::Path,
    sync::Arc,
};

/// What the engine lends to a stage or listener.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) database: &'a dyn Database,
    pub(crate) shelf: &'a Shelf,
    pub(crate) named_databases: &'a BTreeMap<String, Arc<dyn Database>>,
    pub(crate) replay: Option<&'a Replaying>,
    pub(crate) settings: &'a BTreeMap<String, String>,
    pub(crate) committed: &'a Counts,
    pub(crate) input: Option<&'a Path>,
    pub(crate) bookmark: Option<&'a Position>,
    pub(crate) key: Option<&'a super::IdempotencyKey>,
    pub(crate) tx: Option<&'a dyn Transaction>,
    pub(crate) event: Option<&'a dyn Any>,
    pub(crate) files_read: &'a [DataFile],
    pub(crate) touched: Option<&'a RefCell<Vec<DataFile>>>,
}

impl<'a> Context<'a> {
    /// With only what every stage and listener is lent.
    pub(crate) fn new(
        database: &'a dyn Database,
        named_databases: &'a BTreeMap<String, Arc<dyn Database>>,
        shelf: &'a Shelf,
        settings: &'a BTreeMap<String, String>,
        committed: &'a Counts,
    ) -> Self {
        Self {
            database,
            named_databases,
            shelf,
            settings,
            committed,
            replay: None,
            input: None,
            bookmark: None,
            key: None,
            tx: None,
            event: None,
            files_read: &[],
            touched: None,
        }
    }

    /// Something that a function can ask for by type, such as the chunk's transaction.
    pub fn get<T: Handle>(&self) -> Result<&'a T, BoxError> {
        let missing = || Fatal(format!("no `{}` is available here", short_type_name::<T>())).into();
        T::find(self).ok_or_else(missing)
    }

    /// The step's database, if it is a `D`.
    pub fn database<D: Database>(&self) -> Option<&'a D> {
        (self.database as &dyn Any).downcast_ref()
    }

    /// The database that the launcher has under this name, if it is a `D`.
    pub fn named_database<D: Database>(&self, name: &str) -> Option<&'a D> {
        (&**self.named_databases.get(name)? as &dyn Any).downcast_ref()
    }

    /// While a writer is opened, the file that the step reads.
    pub fn input(&self) -> Option<&'a Path> {
        self.input
    }

    /// While a reader with a [bookmark](crate::Reader::bookmark) is opened, the last position that any
    /// instance has committed.
    pub fn bookmark(&self) -> Option<&'a Position> {
        self.bookmark
    }

    /// While a reader is opened, the files that its step has committed records of.
    pub fn files_read(&self) -> &'a [DataFile] {
        self.files_read
    }

    /// In a tasklet or partitioner, adds a file to the instance's record. It commits with the tasklet.
    pub fn record_file(&self, file: DataFile) {
        self.touched.iter().for_each(|touched| touched.borrow_mut().push(file.clone()));
    }

    /// What the earlier steps have read or published at this path. None means that the instance does not know the file.
    pub fn known_contents(&self, path: &Path) -> Vec<DataFile> {
        let Ok(path) = crate::store::resolve(path) else { return Vec::new() };
        locked(&self.shelf.data.so_far)
            .to_move(&path)
            .into_iter()
            .map(|used| used.file.clone())
            .collect()
    }

    /// Whether a tasklet may take this file away: the instance has read or published it, or knows none at its path.
    ///
    /// Other content is refused, unless an operator has said to leave it, which gives false.
    pub fn may_move(&self, file: &DataFile) -> Result<bool, BoxError> {
        let data = &self.shelf.data;
        let known: Vec<_> = locked(&data.so_far).to_move(&file.path).into_iter().cloned().collect();
        match data.check(file, &known) {
            Err(_) if data.is_left(&file.path) => Ok(false),
            checked => Ok(checked.map(|()| true)?),
        }
    }

    /// Whether the step's last run ended without a word, so that it may have done more than its checkpoint says.
    pub fn was_interrupted(&self) -> bool {
        self.shelf.was_interrupted
    }

    /// Whether an operator lets the step go on although its query or its rows have changed.
    pub fn accepts_changed_query(&self) -> bool {
        self.shelf.accepts_changed_query
    }

    pub(crate) fn writer_id(&self, stage: usize) -> String {
        Digest::of(format!("{} {} {stage}", self.shelf.instance, self.shelf.step).as_bytes())
    }

    /// Set if the step replays rejects in place of reading its input.
    pub fn replay(&self) -> Option<&'a Replaying> {
        self.replay
    }

    /// The step's transaction, if it has one of type `T`.
    pub fn transaction<T: Transaction>(&self) -> Option<&'a T> {
        (self.tx? as &dyn Any).downcast_ref()
    }

    /// Each `--set STEP.option=VALUE` that is meant for the step's reader.
    pub fn settings(&self) -> &'a BTreeMap<String, String> {
        self.settings
    }

    /// How many partitions to make: as `--set STEP.grid` says, or else as the code does.
    pub fn grid(&self, in_code: usize) -> usize {
        self.settings.get("grid").and_then(|grid| grid.parse().ok()).unwrap_or(in_code).max(1)
    }

    /// What the step had committed when it was opened.
    pub fn committed(&self) -> &'a Counts {
        self.committed
    }

    /// Stores what is too large to be in each position, while a stage is opened. Returns its key.
    pub async fn shelve(&self, value: &impl Serialize) -> Result<String, BoxError> {
        let value = serde_json::to_value(value)?;
        let key = format!("shelf {}", Digest::of(value.to_string().as_bytes()));
        self.shelf.keep_first(&key, value).await.map(|_| key)
    }

    /// Refuses a destination that another partition of this step has had, such as a file that it would replace.
    pub async fn reserve(&self, destination: &str) -> Result<(), BoxError> {
        let Some((group, own)) = &self.shelf.partition else { return Ok(()) };
        let key = format!("reserved {}", Digest::of(format!("{group} {destination}").as_bytes()));
        match self
            .shelf
            .keep_first(&key, own.as_str().into())
            .await?
            .as_str()
            .filter(|first| first != own)
        {
            Some(first) => Err(Fatal(format!(
                "{first} writes {destination} too; put each partition's key into the name"
            ))
            .into()),
            None => Ok(()),
        }
    }

    /// What [`Context::shelve`] has stored, in any execution of this instance.
    pub async fn unshelve<T: DeserializeOwned>(&self, key: &str) -> Result<T, BoxError> {
        let stored = self.shelf.database.checkpoint(&self.shelf.instance, key).await?;
        let missing = || Refusal(format!("the repository has lost the step's `{key}`"));
        Ok(serde_json::from_value(stored.ok_or_else(missing)?.value)?)
    }
}

/// Keeps an instance's values beside its checkpoints, each under its hash.
#[derive(Clone)]
pub(crate) struct Shelf {
    pub database: Arc<dyn Database>,
    pub instance: String,
    pub execution: i64,
    pub step: String,
    /// The step that has found its key, and its own name.
    pub partition: Option<(String, String)>,
    pub data: Arc<InstanceData>,
    pub was_interrupted: bool,
    pub accepts_changed_query: bool,
}

impl Shelf {
    pub fn of(shared: &Shared, step: String) -> Self {
        let Shared { launcher, execution, .. } = shared;
        let instance = execution.instance.uuid.clone();
        Self {
            database: launcher.repository().database(),
            instance,
            execution: execution.id,
            step,
            partition: None,
            data: shared.data.clone(),
            was_interrupted: false,
            accepts_changed_query: false,
        }
    }

    /// Stores a value unless the key has one, and returns the one that it then has.
    async fn keep_first(
        &self,
        key: &str,
        value: serde_json::Value,
    ) -> Result<serde_json::Value, BoxError> {
        let owner = Owner {
            instance: self.instance.clone(),
            step: key.to_owned(),
            execution: self.execution,
        };
        if let Some(stored) = self.database.checkpoint(&owner.instance, key).await? {
            return Ok(stored.value);
        }
        let (tx, stored) = self.database.claim(&owner, &Checkpoint::of_note(value)).await?;
        tx.close().await;
        Ok(stored.value)
    }
}

/// Something that a stage or listener can take as an extra argument.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to this function",
    note = "after its item and error, a function can take `&Tx` or `&Lookup`, and a writer `&IdempotencyKey`",
    note = "a skip listener can also take `&Reject`, and a retry listener `&Attempt`"
)]
pub trait Handle: 'static {
    /// [`No`](crate::No) if using it makes the function a part of the chunk's transaction.
    type IsOutside: Flag;

    #[doc(hidden)]
    const IN_TRANSACTION: bool = !Self::IsOutside::IS_SET;

    /// Finds it in the context.
    fn find<'a>(context: &Context<'a>) -> Option<&'a Self>;
}

macro_rules! events {
    ($($event:ty),*) => {$(
        impl Handle for $event {
            type IsOutside = Yes;

            fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
                context.event?.downcast_ref()
            }
        }
    )*};
}
events!(Reject, Attempt, Progress, StepRecord, Execution, Report, WriteCount);

/// Lets a tasklet say how much it has written. The count commits with the tasklet.
#[derive(Debug, Default)]
pub struct WriteCount(pub(crate) Cell<u64>);

impl WriteCount {
    /// Adds to the step's `written`.
    pub fn add(&self, written: u64) {
        self.0.set(self.0.get().saturating_add(written));
    }
}

/// What a reader and a writer need to know of a replay.
#[derive(Clone, Debug)]
pub struct Replaying {
    /// What is replayed. The reader reads its `file`, and gives each record's ticket.
    pub replay: Replay,
    /// Where the reader of the original input ended.
    pub original: Option<Position>,
    /// Goes into an output file's name, since the original is finished.
    pub label: String,
}
