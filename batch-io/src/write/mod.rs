//! Writes files exactly once.

mod append;
pub(crate) mod encoding;
mod format;
mod options;
mod pending;
mod series;

pub use format::{Format, LineFormat, Place};
pub(crate) use pending::other_columns;

use crate::{
    WriteError,
    compression::Compression,
    error::{cannot, shown},
    file_names::with_suffix,
    read::listing,
};
use append::Existing;
use batch_core::{
    BoxError, Context, Destination, Position, StepOutcome, Writer,
    fault::Refusal,
    storage::{self, Entry},
    store::DataFile,
};
use pending::{Layout, Pending, Written};
use serde::{Deserialize, Serialize};
use series::{Extent, Names, Series, Stored};
use std::{
    io,
    path::{Path, PathBuf},
};

/// Writes a file in the format `F`, compressed if its name ends in `.gz` or `.zst`.
///
/// The file is written under a temporary name, and is renamed when the step completes.
#[must_use]
pub struct FileWriter<F> {
    pub(crate) format: F,
    path: PathBuf,
    encoding: Option<String>,
    /// The path or pattern that the step reads, which the output must not replace.
    input: Option<PathBuf>,
    appends: bool,
    omits_empty: bool,
    layout: Layout,
    names: Names,
    compression: Option<Compression>,
    /// The files that are being written. For a format with a draft, these are the draft's files
    /// until the output is sealed.
    series: Series,
    pending: Pending,
    flushed: (Written, Extent),
    before_last_flush: (Written, Extent),
    /// When appending, the fingerprint that the existing file had when it was copied.
    copied: Option<String>,
    is_sealed: bool,
    /// Set if the files were published just before a crash, and have since been moved or deleted.
    collected: Option<Stored>,
}

#[derive(Default, Serialize, Deserialize)]
struct Committed {
    files: Option<Stored>,
    written: Written,
    copied: Option<String>,
    is_sealed: bool,
}

impl<F> FileWriter<F> {
    /// Writes to `path`, and replaces any file that is there.
    pub fn new(path: impl AsRef<Path>, format: F) -> Self {
        let (title, footer, most_items, most_bytes, existing) = Default::default();
        let (encoding, line_break, marks_utf8) = (encoding_rs::UTF_8, "\n", false);
        Self {
            format,
            path: path.as_ref().to_owned(),
            encoding: None,
            input: None,
            appends: false,
            omits_empty: false,
            layout: Layout {
                encoding,
                line_break,
                marks_utf8,
                title,
                footer,
                most_items,
                most_bytes,
                existing,
            },
            names: Names::default(),
            compression: None,
            series: Series::default(),
            pending: Pending::default(),
            flushed: Default::default(),
            before_last_flush: Default::default(),
            copied: None,
            is_sealed: false,
            collected: None,
        }
    }

    fn choose_names(&self, context: &Context<'_>) -> Result<Names, BoxError> {
        let storage =
            storage::of(&self.path).map_err(|error| cannot("write", &self.path, error))?;
        // Follow a symbolic link, so that the rename replaces the link's target.
        let mut path = storage.follow_link(&self.path);
        if let Some(replaying) = context.replay() {
            path = with_suffix(&path, &format!(".{}", replaying.label));
        }
        let names = Names { path, are_numbered: self.layout.rolls(), model: None };
        if self.appends && names.are_numbered {
            return Err(cannot("write", &names.path, "an output either appends or rolls over"));
        }
        self.refuse_to_replace(&names, 0)?;
        storage
            .create_folder_of(&names.path)
            .map_err(|error| cannot("create the folder of", &names.path, error))?;
        Ok(names)
    }

    /// Checks that the files up to the index `last` may be replaced, and also any later files from an earlier run.
    fn refuse_to_replace(&self, names: &Names, last: u32) -> Result<(), BoxError> {
        let later = names.existing(last + 1, Names::whole);
        let later = later.map_err(|error| cannot("write", &names.path, error))?;
        let mut replaced = (0..=last).map(|index| names.whole(index)).chain(later);
        let input = self.input.as_deref().map(listing::Covered::by);
        replaced.try_for_each(|path| refuse_to_replace(&path, input.as_ref()))
    }

    fn draft_names(&self) -> Names {
        let (path, model) =
            (self.names.path.with_added_extension("draft"), Some(self.names.whole(0)));
        Names { path, model, ..self.names.clone() }
    }

    fn is_omitted(&self) -> bool {
        self.omits_empty && self.pending.written.items == 0
    }

    fn write_pending(&mut self) -> io::Result<()> {
        let mut files = self.pending.by_file().peekable();
        while let Some(bytes) = files.next() {
            let rolls = files.peek().is_some();
            self.series.add(bytes, self.compression, rolls || self.is_sealed)?;
            if rolls {
                self.series.roll()?;
            }
        }
        Ok(())
    }

    fn hand_over(&mut self) -> Result<(), BoxError> {
        self.write_pending().map_err(|error| self.series.cannot("write", error))?;
        let written = self.pending.written;
        let before = std::mem::replace(&mut self.flushed, (written, self.series.extent.clone()));
        if before.0.items < written.items {
            self.before_last_flush = before;
        }
        self.pending.reset(written);
        Ok(())
    }

    fn finish_drafts<I>(&mut self) -> Result<(), BoxError>
    where
        F: Format<I>,
    {
        let mut series = Series::open(self.names.clone(), None, false)?;
        for index in 0..=self.series.extent.index {
            let path = self.series.names.part(index);
            let draft = storage::read(&path).map_err(|error| cannot("open", &path, error))?;
            if index > 0 {
                series.roll().map_err(|error| series.cannot("write", error))?;
            }
            let finished =
                self.format.finish(&mut io::BufReader::with_capacity(1 << 17, draft), &mut series);
            finished.map_err(|error| cannot("write", &series.names.part(index), error))?;
        }
        self.flushed.1 = series.extent.clone();
        self.series = series;
        Ok(())
    }

    /// Removes an omitted output's files. Unless the writer appends, an earlier run's output is removed too, since it
    /// would be mistaken for this run's output.
    fn discard(&mut self) -> io::Result<()> {
        if !self.appends {
            self.names.remove(0, Names::whole)?;
        }
        self.names.remove(0, Names::part)?;
        self.series = Series::default();
        self.names.storage()?.sync_folder_of(&self.names.path)
    }
}

impl<I, F: Format<I>> Writer<I> for FileWriter<F> {
    type Error = WriteError;
    const DESTINATION: Destination = Destination::File;

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        if from == Some(&Position::default()) {
            let path = shown(&self.path);
            return Err(Refusal(format!(
                "{path} would lack the records that were committed before the step wrote it"
            ))
            .into());
        }
        let Committed { files, written, copied, is_sealed } =
            from.map(Position::parse).transpose()?.unwrap_or_default();
        (self.series, self.copied, self.is_sealed) = (Series::default(), copied, is_sealed);
        self.pending.reset(written);
        self.input = context.input().map(Into::into);
        self.names = self.choose_names(context)?;
        context.reserve(&storage::absolute(&self.names.path)?.to_string_lossy()).await?;
        self.compression = Compression::of(&self.names.path)?;
        if F::IS_DRAFT && self.compression.is_some() {
            return Err(cannot(
                "write",
                &self.names.path,
                "this format compresses itself; leave the last extension out",
            ));
        }
        self.layout.encoding = encoding::named(self.encoding.as_deref().unwrap_or("utf-8"))?;
        // A crash may have come between the rename and the commit that records it.
        let may_be_published = is_sealed && !self.is_omitted() && context.was_interrupted();
        self.collected = match &files {
            Some(files) if may_be_published && files.is_collected(&self.names)? => {
                Some(files.clone())
            }
            _ => None,
        };
        if self.collected.is_some() {
            let path = shown(&self.names.path);
            tracing::warn!(
                "{path} was whole when the step was interrupted, and is gone; it counts as published and collected"
            );
        } else if !(is_sealed && self.is_omitted()) {
            let names =
                if F::IS_DRAFT && !is_sealed { self.draft_names() } else { self.names.clone() };
            self.series = Series::open(names, files, is_sealed)?;
        }
        if self.appends && !is_sealed {
            let path = &self.names.path;
            match &self.copied {
                Some(copied) => append::refuse_if_changed(path, copied)?,
                None if from.is_none() => {
                    self.copied = Some(append::copy(path, &mut self.series, self.compression)?)
                }
                None => return Err(cannot("append to", path, "the step began without appending")),
            }
            if written.items == 0 {
                self.layout.existing = Existing::in_file(path, self.layout.encoding)?;
            }
        }
        self.flushed = (written, self.series.extent.clone());
        Ok(())
    }

    async fn write(&mut self, items: &[I], _: &Context<'_>) -> Result<(), WriteError> {
        self.pending.write(&mut self.format, &self.layout, items)
    }

    fn target(&self) -> Option<String> {
        self.appends.then(|| shown(&self.path))
    }

    fn mark(&self) -> u64 {
        self.pending.written.items
    }

    fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        if mark < self.flushed.0.items {
            self.flushed = self.before_last_flush.clone();
            self.pending.reset(self.flushed.0);
        }
        self.pending.rewind(mark);
        self.series.cut_back(&self.flushed.1).map_err(|error| self.series.cannot("cut back", error))
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        if !self.is_sealed {
            self.hand_over()?;
        }
        let (files, copied) =
            (self.collected.clone().or_else(|| Some(self.flushed.1.stored())), self.copied.clone());
        Position::of(&Committed {
            files,
            written: self.flushed.0,
            copied,
            is_sealed: self.is_sealed,
        })
    }

    fn sync(&mut self) -> Result<(), BoxError> {
        self.series.sync().map_err(|error| self.series.cannot("sync", error))
    }

    /// Writes the end of the file at once, since a rollback of the following commit must not undo it.
    fn seal(&mut self, outcome: &StepOutcome) -> Result<(), BoxError> {
        if self.is_omitted() {
            self.is_sealed = true;
            return Ok(());
        }
        self.pending.seal(&mut self.format, &self.layout, outcome)?;
        self.is_sealed = true;
        self.hand_over()?;
        if F::IS_DRAFT { self.finish_drafts() } else { Ok(()) }
    }

    fn files(&self) -> Result<Vec<DataFile>, BoxError> {
        if self.is_omitted() { Ok(Vec::new()) } else { self.series.files() }
    }

    fn publish(&mut self) -> Result<(), BoxError> {
        if self.collected.is_some() {
            return Ok(());
        }
        if let Some(copied) = &self.copied
            && !self.is_omitted()
            && self.names.has_part(0)?
        {
            append::refuse_if_changed(&self.names.path, copied)?;
        }
        if self.names.are_numbered {
            self.refuse_to_replace(&self.names, self.flushed.1.index)?;
        }
        let drafts = if F::IS_DRAFT { self.draft_names().remove(0, Names::part) } else { Ok(()) };
        let published = drafts
            .and_then(|()| if self.is_omitted() { self.discard() } else { self.series.publish() });
        published.map_err(|error| cannot("give the output the name", &self.names.path, error))
    }
}

/// Refuses a path that the final rename would damage, or at which the rename would fail only at the end of the step.
fn refuse_to_replace(path: &Path, input: Option<&listing::Covered>) -> Result<(), BoxError> {
    let problem = match storage::entry(path).map_err(|error| cannot("write", path, error))? {
        _ if path == "-" => "standard output cannot be written exactly once",
        _ if input.is_some_and(|input| input.has(path)) => "it is the step's input",
        Some(Entry::Folder | Entry::Stream) => "it is not a plain file",
        // Look for SQLite's write-ahead log. Opening and closing the database file itself would
        // release this process's locks on it.
        Some(_) if storage::exists(format!("{}-wal", path.display()).as_ref()).unwrap_or(false) => {
            "it is a database that is in use"
        }
        _ => return Ok(()),
    };
    Err(cannot("write", path, format!("{problem}; choose another name")))
}
