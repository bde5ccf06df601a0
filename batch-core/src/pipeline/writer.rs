//! The `Writer` trait, and how each kind of destination takes part in a transaction.

use super::{Commit, Context, FinishedChunk, Participant, Reversible};
use crate::{
    fault::BoxError,
    store::{DataFile, Position, StepOutcome},
};
use async_trait::async_trait;
use std::marker::PhantomData;

/// How a writer takes part in a chunk's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// The writer writes through the transaction, and is rolled back with it. Each item is written exactly once.
    Database,
    /// The writer can truncate its output to a mark or a position. Each item is written exactly once.
    File,
    /// The writer holds a chunk back until [`Writer::commit`], and remembers what it has delivered.
    /// Each item is written exactly once.
    Broker,
    /// The writer cannot roll back, so it is called last, with only the items that were not skipped.
    /// Each item is written at least once.
    External,
}

impl Destination {
    pub(crate) const fn capabilities(self) -> Capabilities {
        Capabilities {
            rolls_back: !matches!(self, Self::External),
            uses_transaction: matches!(self, Self::Database),
            commits_itself: matches!(self, Self::Broker),
            publishes: matches!(self, Self::File),
        }
    }
}

/// All that the engine knows of a writer's kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub rolls_back: bool,
    pub uses_transaction: bool,
    /// Whether the writer delivers each chunk in a commit of its own, just before the checkpoint is committed.
    pub commits_itself: bool,
    /// Whether its output becomes visible only when the step completes.
    pub publishes: bool,
}

impl Capabilities {
    /// The capabilities of a writer that does nothing.
    pub const INERT: Self =
        Self { rolls_back: true, uses_transaction: false, commits_itself: false, publishes: false };

    pub fn is_seen_before_commit(self) -> bool {
        !self.rolls_back || self.commits_itself
    }
}

/// Stops the build if a writer for one of these destinations relies on the default of this method.
macro_rules! required_for {
    ($method:literal, $($destination:ident)|+) => {
        const {
            assert!(
                !matches!(Self::DESTINATION, $(Destination::$destination)|+),
                concat!("a writer with this `DESTINATION` must implement `", $method, "`, or it would lose or double items"),
            );
        }
    };
}

/// What a [`Destination::Database`] writer reads and changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// This table alone.
    Table(String),
    /// Any table, through a trigger, a view or a subquery.
    AnyTable,
    /// The writer does not say which tables it uses.
    Unknown,
}

/// A destination that takes many items at once. Plain functions need not implement it.
///
/// The methods from `mark` on are for a [`Destination::File`] or a [`Destination::Broker`].
/// A writer that needs async versions of these methods implements [`Writer::participant`] instead.
///
/// ```
/// use batch_core::{BoxError, Context, Destination, Writer};
///
/// struct Print;
///
/// impl Writer<u32> for Print {
///     type Error = BoxError;
///     const DESTINATION: Destination = Destination::External;
///
///     async fn write(&mut self, items: &[u32], _: &Context<'_>) -> Result<(), BoxError> {
///         Ok(println!("{items:?}"))
///     }
/// }
/// ```
///
/// A writer that claims to roll back, but does not implement the methods for that, does not build:
///
/// ```compile_fail,E0080
/// use batch_core::{BoxError, Context, Destination, Writer, iter, read};
///
/// struct Print;
///
/// impl Writer<u32> for Print {
///     type Error = BoxError;
///     const DESTINATION: Destination = Destination::File;
///
///     async fn write(&mut self, items: &[u32], _: &Context<'_>) -> Result<(), BoxError> {
///         Ok(println!("{items:?}"))
///     }
/// }
///
/// let pipeline = read(iter([1])).write(Print);
/// ```
pub trait Writer<I>: Send + 'static {
    /// Why a write failed.
    type Error;
    /// How it takes part in the transaction.
    const DESTINATION: Destination;

    /// Prepares to write after `from`, outside any transaction. It is called again to go back.
    async fn open(&mut self, _from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        required_for!("open", File | Broker);
        Ok(())
    }

    /// Writes a chunk, or a part of one while a failure is narrowed down.
    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), Self::Error>;

    /// The index of the item that probably caused `error`. It is a hint, and is verified.
    fn suspect(&self, _error: &Self::Error) -> Option<usize> {
        None
    }

    /// Whether an item may change what an earlier item has written.
    ///
    /// If not, an item that refers to a later row of its chunk is tried again after that row is written.
    fn overwrites(&self) -> bool {
        Self::DESTINATION == Destination::Database
    }

    /// What the writer changes in the database, once it is open.
    /// Writers that may affect each other get their items in input order.
    fn reach(&self) -> Reach {
        Reach::Unknown
    }

    /// The name of the table or file that the writer adds to, once it is open.
    /// Before a step is redone, its work there must be undone.
    fn target(&self) -> Option<String> {
        None
    }

    /// The indexes, in order, of the items that the last write has left out without an error. They count as filtered.
    fn dropped(&self) -> &[usize] {
        &[]
    }

    /// The participant through which the writer joins each commit. The default participant calls the methods below.
    ///
    /// ```
    /// use batch_core::{BoxError, Context, Destination, FinishedChunk, Participant, Position, Reversible, Writer, async_trait};
    ///
    /// /// Stands for a store that has to be waited for.
    /// struct Remote(Vec<u32>);
    ///
    /// impl Writer<u32> for Remote {
    ///     type Error = BoxError;
    ///     const DESTINATION: Destination = Destination::File;
    ///
    ///     async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
    ///         Ok(self.0.truncate(from.map_or(Ok(0), Position::parse)?))
    ///     }
    ///
    ///     async fn write(&mut self, items: &[u32], _: &Context<'_>) -> Result<(), BoxError> {
    ///         Ok(self.0.extend(items))
    ///     }
    ///
    ///     fn participant(&mut self) -> Box<dyn Reversible + '_> {
    ///         Box::new(self)
    ///     }
    /// }
    ///
    /// #[async_trait(?Send)]
    /// impl Participant for &mut Remote {
    ///     async fn flush(&mut self, _: &FinishedChunk<'_>) -> Result<Position, BoxError> {
    ///         Position::of(&self.0.len())
    ///     }
    /// }
    ///
    /// #[async_trait(?Send)]
    /// impl Reversible for &mut Remote {
    ///     fn mark(&self) -> u64 {
    ///         self.0.len() as u64
    ///     }
    ///
    ///     async fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
    ///         Ok(self.0.truncate(mark as usize))
    ///     }
    /// }
    ///
    /// let pipeline = batch_core::read(batch_core::iter([1])).write(Remote(Vec::new()));
    /// ```
    fn participant(&mut self) -> Box<dyn Reversible + '_>
    where
        I: 'static,
    {
        Box::new(ByMethods(self, PhantomData))
    }

    /// How much has been written.
    fn mark(&self) -> u64 {
        required_for!("mark", File | Broker);
        0
    }

    /// Undoes what was written since a mark in the current chunk.
    fn rewind(&mut self, _mark: u64) -> Result<(), BoxError> {
        required_for!("rewind", File | Broker);
        Ok(())
    }

    /// Hands the chunk over, and returns the position after it.
    fn flush(&mut self) -> Result<Position, BoxError> {
        required_for!("flush", File);
        Ok(Position::default())
    }

    /// Makes what has been flushed survive a power cut.
    fn sync(&mut self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Delivers the chunk, just before the checkpoint is committed. `records` is the total number of records that the
    /// checkpoint covers, and `input` is the reader's position after them.
    ///
    /// If the checkpoint is then lost, the writer is given the same records again, and must not deliver them twice.
    async fn commit(&mut self, _records: u64, _input: Option<&Position>) -> Result<(), BoxError> {
        required_for!("commit", Broker);
        Ok(())
    }

    /// Writes what follows the last item.
    fn seal(&mut self, _outcome: &StepOutcome) -> Result<(), BoxError> {
        Ok(())
    }

    /// The files that the writer publishes, once it is sealed. They go into the instance's record.
    fn files(&self) -> Result<Vec<DataFile>, BoxError> {
        Ok(Vec::new())
    }

    /// Gives the sealed output its final name. After a crash this method is called again.
    fn publish(&mut self) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A writer as a participant, through the writer's own methods.
struct ByMethods<'w, W: ?Sized, I>(&'w mut W, PhantomData<fn(&I)>);

#[async_trait(?Send)]
impl<W: Writer<I> + ?Sized, I> Participant for ByMethods<'_, W, I> {
    async fn flush(&mut self, _: &FinishedChunk<'_>) -> Result<Position, BoxError> {
        self.0.flush()
    }

    async fn sync(&mut self) -> Result<(), BoxError> {
        self.0.sync()
    }

    async fn commit(&mut self, commit: &Commit<'_>) -> Result<(), BoxError> {
        match commit.records().last() {
            Some(records) => self.0.commit(records, commit.input()).await,
            None => Ok(()),
        }
    }

    async fn seal(&mut self, outcome: &StepOutcome) -> Result<Vec<DataFile>, BoxError> {
        self.0.seal(outcome)?;
        self.0.files()
    }

    async fn publish(&mut self) -> Result<(), BoxError> {
        self.0.publish()
    }
}

#[async_trait(?Send)]
impl<W: Writer<I> + ?Sized, I> Reversible for ByMethods<'_, W, I> {
    fn mark(&self) -> u64 {
        self.0.mark()
    }

    async fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        self.0.rewind(mark)
    }
}

/// A database writer that hands on what it has stored, for [`Source::write_returning`](crate::Source::write_returning).
#[diagnostic::on_unimplemented(
    message = "this writer returns nothing of `{I}`",
    note = "use `insert::<Entity>()`"
)]
pub trait Returning<I>: Writer<I> {
    /// What the writer returns for each item.
    type Output: Send + 'static;

    /// Writes, and returns an output for each item, in order.
    async fn write_returning(
        &mut self,
        items: &[I],
        context: &Context<'_>,
    ) -> Result<Vec<Self::Output>, Self::Error>;
}
