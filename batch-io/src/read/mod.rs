//! Reads a file, the files of a pattern or standard input, and resumes just after the last committed record.

#[cfg(feature = "fuzzing")]
mod fuzzing;
pub(crate) mod input;
pub(crate) mod listing;
mod multi_line;
mod options;
mod parser;
pub(crate) mod records;
mod slices;
mod slicing;
pub(crate) mod syntax;
mod text;
mod trailer;

pub use listing::{Files, files};
pub use multi_line::RecordsFrom;
pub use slices::Slice;
pub use slicing::Slices;
pub use text::Text;
pub use trailer::Trailer;

use crate::{
    ReadError,
    dialect::{Dialect, Options, Remembered},
    error::{cannot, shown},
};
use batch_core::{
    BoxError, Context, Parser, Position, Reader, Record, Resumes,
    fault::Refusal,
    storage::{self, Entry, Stamp, pattern_of},
    store::{DataFile, ExportFormat, FileRole},
};
use input::STANDARD_INPUT;
use listing::{Finished, Listing};
use parser::SeenSoFar;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Reads one file at a time, in one format.
pub trait Part: Send + 'static {
    type Item: Send + 'static;
    const SHARES_LINES: bool = false;

    fn open(
        &mut self,
        path: &Path,
        from: Option<&Position>,
        dialect: &mut Dialect,
    ) -> Result<(), BoxError>;
    fn read(
        &mut self,
        record: &mut Record<'_>,
        dialect: &Dialect,
    ) -> Option<Result<Self::Item, ReadError>>;
    /// See [`Reader::parser`], and [`Reader::cut`] for the next method.
    fn parser(&self, _: &Dialect, _: &SeenSoFar) -> Option<Box<dyn Parser<Self::Item>>> {
        None
    }
    fn cut(&mut self, _: &mut Record<'_>, _: &Dialect) -> Option<Result<(), ReadError>> {
        None
    }
    fn position(&mut self) -> Result<Position, BoxError>;
    fn progress(&self) -> Option<f64>;
    /// Whether the file starts with the content that was read up to the position `other`.
    fn starts_with(
        &self,
        path: &Path,
        other: &Position,
        dialect: &Dialect,
    ) -> Result<bool, BoxError>;
    fn export_format(&self) -> Option<ExportFormat>;
    /// The file that is open, with its hash once it has been read to its end.
    fn file(&self) -> Option<DataFile>;
}

/// Reads files in the format `P`. The command line's `--set` overrides each option that it has a name for.
///
/// The path may be a file, a pattern with `*` or `?`, or `-` for standard input. The step resumes after the last
/// committed record, provided that the input up to there has not changed.
#[must_use]
pub struct FileReader<P> {
    path: PathBuf,
    in_code: Options,
    pub(crate) part: P,
    dialect: Dialect,
    seen_by_parsers: SeenSoFar,
    listing: Option<Listing>,
    is_open: bool,
    has_read_from_file: bool,
}

#[derive(Serialize, Deserialize)]
struct Committed {
    dialect: Remembered,
    finished: Option<Finished>,
    /// The position in the current file.
    part: Option<Position>,
}

impl<P> FileReader<P> {
    pub(crate) fn new(path: impl AsRef<Path>, part: P) -> Self {
        let (path, in_code, dialect) =
            (path.as_ref().to_owned(), Options::new(), Dialect::default());
        Self {
            path,
            in_code,
            part,
            dialect,
            seen_by_parsers: SeenSoFar::default(),
            listing: None,
            is_open: false,
            has_read_from_file: false,
        }
    }

    pub(crate) fn set(mut self, option: &str, value: impl ToString) -> Self {
        self.in_code.insert(option.to_owned(), value.to_string());
        self
    }

    /// Adds a value to an option that takes a list.
    pub(crate) fn add(self, option: &str, value: &str) -> Self {
        let earlier = self.in_code.get(option).map(|list| format!("{list},")).unwrap_or_default();
        self.set(option, earlier + value)
    }

    fn is_pipe(&self) -> bool {
        self.path == Path::new(STANDARD_INPUT)
            || matches!(storage::entry(&self.path), Ok(Some(Entry::Stream)))
    }
}

impl<P: Part> FileReader<P> {
    #[inline(never)]
    fn read_listed(&mut self, record: &mut Record<'_>) -> Result<Option<P::Item>, ReadError> {
        while let Some(listing) = &mut self.listing
            && let Some(path) = listing.current()
        {
            record.source(&listing.name);
            if !self.is_open {
                self.part.open(path, None, &mut self.dialect).map_err(ReadError::Input)?;
                self.is_open = true;
            }
            if let Some(item) = self.part.read(record, &self.dialect) {
                self.has_read_from_file = true;
                return item.map(Some);
            }
            let whole = self.part.file().filter(|file| file.hash.is_some());
            let whole = whole
                .ok_or_else(|| ReadError::Input(cannot("read", path, "it is not a plain file")))?;
            if std::mem::take(&mut self.has_read_from_file) && listing.finished.first.is_none() {
                listing.finished.first = Some(self.part.position().map_err(ReadError::Input)?);
            }
            listing.finish_current(whole, self.part.export_format());
            self.is_open = false;
        }
        Ok(None)
    }
}

impl<P: Part> Reader for FileReader<P> {
    type Item = P::Item;
    type Error = ReadError;

    fn name(&self) -> String {
        if self.path == Path::new(STANDARD_INPUT) {
            "standard input".to_owned()
        } else {
            shown(&self.path)
        }
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn resumes(&self) -> Resumes {
        let advice = "A pipe cannot be resumed. Abandon this instance, undo what it has written, and start again from a file.";
        if self.is_pipe() { Resumes::Never { advice } } else { Resumes::Anywhere }
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let (committed, replay) =
            (from.map(Position::parse::<Committed>).transpose()?, context.replay());
        let original = replay.and_then(|replaying| replaying.original.as_ref());
        let last = from.or(original).map(Position::parse::<Committed>).transpose()?;
        self.dialect = Dialect::settle(
            &self.in_code,
            last.map(|last| last.dialect).unwrap_or_default(),
            context,
        )?;
        self.seen_by_parsers = SeenSoFar::default();
        if self.is_pipe() && replay.is_none() {
            tracing::warn!(
                "{} is a pipe, so this step cannot resume if it is interrupted",
                self.name()
            );
        }
        let (finished, part) =
            committed.map_or((None, None), |committed| (committed.finished, committed.part));
        self.listing = match (pattern_of(&self.path).filter(|_| replay.is_none()), finished) {
            (Some(_), Some(finished)) => Some(Listing::resume(finished, context).await?),
            (Some(pattern), None) if from.is_none() => {
                Some(Listing::make(&self.path, &pattern, context).await?)
            }
            (None, None) => None,
            _ => {
                return Err(Refusal(
                    "one file and a pattern cannot take each other's place".to_owned(),
                )
                .into());
            }
        };
        if let Some(listing) = &mut self.listing {
            listing.unreported.extend(DataFile::new(
                &self.path,
                FileRole::Listed,
                Stamp::default(),
            ));
        }
        let path = match &self.listing {
            Some(listing) => listing.current(),
            None => Some(&**replay.map_or(&self.path, |replaying| &replaying.replay.file)),
        };
        (self.is_open, self.has_read_from_file) = (path.is_some(), part.is_some());
        path.map_or(Ok(()), |path| self.part.open(path, part.as_ref(), &mut self.dialect))
    }

    #[inline]
    async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<P::Item, ReadError>> {
        if self.listing.is_some() {
            return self.read_listed(record).transpose();
        }
        self.part.read(record, &self.dialect)
    }

    /// A pattern has no separate parser, because one chunk may hold records of several files whose headers differ.
    fn parser(&mut self) -> Option<Box<dyn Parser<P::Item>>> {
        self.listing.is_none().then(|| self.part.parser(&self.dialect, &self.seen_by_parsers))?
    }

    fn cut(&mut self, record: &mut Record<'_>) -> Option<Result<(), ReadError>> {
        self.part.cut(record, &self.dialect)
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        Position::of(&Committed {
            dialect: self.dialect.remembered(),
            finished: self.listing.as_ref().map(|listing| listing.finished.clone()),
            part: self.is_open.then(|| self.part.position()).transpose()?,
        })
    }

    fn shares_lines(&self) -> bool {
        P::SHARES_LINES || pattern_of(&self.path).is_some()
    }

    fn progress(&self) -> Option<f64> {
        let share = self.part.progress()?;
        self.listing.as_ref().map_or(Some(share), |listing| listing.progress(share))
    }

    fn repeats(&self, other: &Position) -> Result<bool, BoxError> {
        let Ok(other) = other.parse::<Committed>() else { return Ok(false) };
        let first = other.finished.and_then(|finished| finished.first).or(other.part);
        let Some(first) = first.filter(|_| !self.is_pipe()) else { return Ok(false) };
        let paths = self
            .listing
            .as_ref()
            .map_or(std::slice::from_ref(&self.path), |listing| &listing.paths);
        paths.iter().try_fold(false, |found, path| {
            Ok(found || self.part.starts_with(path, &first, &self.dialect)?)
        })
    }

    fn export_format(&self) -> Option<ExportFormat> {
        let current = self.part.export_format().filter(|_| self.is_open);
        self.listing.as_ref().map_or(current.clone(), |listing| listing.export_format(current))
    }

    fn files(&mut self) -> Vec<DataFile> {
        let mut files = self
            .listing
            .as_mut()
            .map(|listing| std::mem::take(&mut listing.unreported))
            .unwrap_or_default();
        files.extend(self.part.file().filter(|_| self.is_open));
        files
    }
}
