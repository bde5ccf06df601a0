//! The context that stages and listeners get, and the handles that they can take from it.

use super::{
    IdempotencyKey,
    scope::{Replaying, StepScope},
};
use crate::{
    facts::{Flag, Yes},
    fault::{BoxError, Fatal, Refusal, short_type_name},
    mutex::locked,
    rules::Attempt,
    store::{
        Counts, DataFile, Database, Digest, Execution, Position, Progress, Reject, Report,
        StepRecord, Transaction,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::Path,
};

/// What the engine makes available to a stage or listener during a call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(crate) scope: &'a StepScope,
    pub(crate) committed: &'a Counts,
    pub(crate) input: Option<&'a Path>,
    pub(crate) start: Option<&'a ReaderStart>,
    pub(crate) key: Option<&'a IdempotencyKey>,
    pub(crate) tx: Option<&'a dyn Transaction>,
    pub(crate) event: Option<&'a dyn Any>,
    pub(crate) touched: Option<&'a RefCell<Vec<DataFile>>>,
}

/// What a reader may need besides its position in order to open.
#[derive(Default)]
pub(crate) struct ReaderStart {
    pub bookmark: Option<Position>,
    pub files_read: Vec<DataFile>,
}

impl StepScope {
    /// A context with only the parts that every stage and listener gets.
    pub fn context<'a>(&'a self, committed: &'a Counts) -> Context<'a> {
        Context {
            scope: self,
            committed,
            input: None,
            start: None,
            key: None,
            tx: None,
            event: None,
            touched: None,
        }
    }
}

impl<'a> Context<'a> {
    /// Something that a function can ask for by type, such as the chunk's transaction.
    pub fn get<T: Handle>(&self) -> Result<&'a T, BoxError> {
        let missing = || Fatal(format!("no `{}` is available here", short_type_name::<T>())).into();
        T::find(self).ok_or_else(missing)
    }

    /// The step's database, if it is a `D`.
    pub fn database<D: Database>(&self) -> Option<&'a D> {
        (&*self.scope.database as &dyn Any).downcast_ref()
    }

    /// The database that the launcher has under this name, if it is a `D`.
    pub fn named_database<D: Database>(&self, name: &str) -> Option<&'a D> {
        (&**self.scope.named_databases.get(name)? as &dyn Any).downcast_ref()
    }

    /// While a writer is opened, the file that the step reads.
    pub fn input(&self) -> Option<&'a Path> {
        self.input
    }

    /// While a reader with a [bookmark](crate::Reader::bookmark) is opened, the last position that any
    /// instance has committed.
    pub fn bookmark(&self) -> Option<&'a Position> {
        self.start?.bookmark.as_ref()
    }

    /// While a reader is opened, the files that its step has committed records of.
    pub fn files_read(&self) -> &'a [DataFile] {
        self.start.map_or(&[], |start| &start.files_read)
    }

    /// In a tasklet or partitioner, adds a file to the instance's record. It commits with the tasklet.
    pub fn record_file(&self, file: DataFile) {
        self.touched.iter().for_each(|touched| touched.borrow_mut().push(file.clone()));
    }

    /// The contents that earlier steps have read or published at this path.
    /// The list is empty if the instance does not know the file.
    pub fn known_contents(&self, path: &Path) -> Vec<DataFile> {
        let Ok(path) = crate::storage::resolve(path) else { return Vec::new() };
        locked(&self.scope.data.so_far)
            .to_move(&path)
            .into_iter()
            .map(|used| used.file.clone())
            .collect()
    }

    /// Whether a tasklet may move this file: the instance has read or published this content, or knows no file at its
    /// path.
    ///
    /// Any other content is refused with an error. If an operator has used `--leave-file`, the result is false instead.
    pub fn may_move(&self, file: &DataFile) -> Result<bool, BoxError> {
        let data = &self.scope.data;
        let known: Vec<_> = locked(&data.so_far).to_move(&file.path).into_iter().cloned().collect();
        match data.check(file, &known) {
            Err(_) if data.is_left(&file.path) => Ok(false),
            checked => Ok(checked.map(|()| true)?),
        }
    }

    /// Whether the step's last run did not report its end, so that it may have done more than its checkpoint says.
    pub fn was_interrupted(&self) -> bool {
        self.scope.was_interrupted
    }

    /// Whether an operator lets the step go on although its query or its rows have changed.
    pub fn accepts_changed_query(&self) -> bool {
        self.scope.accepts_changed_query
    }

    pub(crate) fn writer_id(&self, stage: usize) -> String {
        Digest::of(format!("{} {} {stage}", self.scope.instance, self.scope.stored_as).as_bytes())
    }

    /// Set if the step replays rejects in place of reading its input.
    pub fn replay(&self) -> Option<&'a Replaying> {
        self.scope.replay.as_ref()
    }

    /// The step's transaction, if it has one of type `T`.
    pub fn transaction<T: Transaction>(&self) -> Option<&'a T> {
        (self.tx? as &dyn Any).downcast_ref()
    }

    /// Each `--set STEP.option=VALUE` that is meant for the step's reader.
    pub fn settings(&self) -> &'a BTreeMap<String, String> {
        &self.scope.settings
    }

    /// How many partitions to make: the value of `--set STEP.grid`, or else `in_code`.
    pub fn grid(&self, in_code: usize) -> usize {
        self.settings().get("grid").and_then(|grid| grid.parse().ok()).unwrap_or(in_code).max(1)
    }

    /// What the step had committed when it was opened.
    pub fn committed(&self) -> &'a Counts {
        self.committed
    }

    /// While a stage is opened, stores a value that is too large to repeat in each position. Returns the value's key.
    pub async fn store_value(&self, value: &impl Serialize) -> Result<String, BoxError> {
        let value = serde_json::to_value(value)?;
        // The prefix is part of the stored format.
        let key = format!("shelf {}", Digest::of(value.to_string().as_bytes()));
        self.scope.notes().put_if_absent(&key, value, self.scope.execution).await.map(|_| key)
    }

    /// Reserves a destination, such as an output file, for this partition.
    /// Fails if another partition of the step has reserved it.
    pub async fn reserve(&self, destination: &str) -> Result<(), BoxError> {
        let (Some(group), own) = (&self.scope.partition_of, &self.scope.step) else {
            return Ok(());
        };
        let key = format!("reserved {}", Digest::of(format!("{group} {destination}").as_bytes()));
        let first =
            self.scope.notes().put_if_absent(&key, own.clone(), self.scope.execution).await?;
        let problem =
            format!("{first} writes {destination} too; put each partition's key into the name");
        if first == *own { Ok(()) } else { Err(Fatal(problem).into()) }
    }

    /// What [`Context::store_value`] has stored, in any execution of this instance.
    pub async fn stored_value<T: DeserializeOwned>(&self, key: &str) -> Result<T, BoxError> {
        let missing = || Refusal(format!("the repository has lost the step's `{key}`"));
        Ok(self.scope.notes().get(key).await?.ok_or_else(missing)?)
    }
}

/// Something that a stage or listener can take as an extra argument.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to this function",
    note = "after its item and error, a function can take `&Tx` or `&Lookup`, and a writer `&IdempotencyKey`",
    note = "a skip listener can also take `&Reject`, and a retry listener `&Attempt`"
)]
pub trait Handle: 'static {
    /// `No` if a function that takes this handle runs inside the chunk's transaction.
    type IsOutside: Flag;

    #[doc(hidden)]
    const IN_TRANSACTION: bool = !Self::IsOutside::IS_SET;

    /// Finds the handle in the context.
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

impl Handle for IdempotencyKey {
    type IsOutside = Yes;

    fn find<'a>(context: &Context<'a>) -> Option<&'a Self> {
        context.key
    }
}

/// Lets a tasklet say how much it has written. The count commits with the tasklet.
#[derive(Debug, Default)]
pub struct WriteCount(pub(crate) Cell<u64>);

impl WriteCount {
    /// Adds to the step's `written`.
    pub fn add(&self, written: u64) {
        self.0.set(self.0.get().saturating_add(written));
    }
}
