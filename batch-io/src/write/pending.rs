//! Buffers the current chunk's bytes until they are written to disk, and decides where the output rolls over.

use super::{Format, Place, append::Existing, encoding};
use crate::WriteError;
use batch_core::{BoxError, Counts, StepOutcome};
use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

pub fn other_columns() -> WriteError {
    WriteError::of_code(
        "an item has other fields than the file's header; give them all the same, or name the columns with `.columns(..)`",
    )
}

pub type Footer = Box<dyn Fn(&StepOutcome) -> Result<String, BoxError> + Send>;

/// The writer's options that shape each file's text.
pub struct Layout {
    pub encoding: &'static Encoding,
    pub line_break: &'static str,
    pub marks_utf8: bool,
    pub title: Option<String>,
    pub footer: Option<Footer>,
    pub most_items: Option<u64>,
    pub most_bytes: Option<u64>,
    /// The file that is appended to, if no item had been appended when the writer was opened.
    pub existing: Option<Existing>,
}

impl Layout {
    pub fn rolls(&self) -> bool {
        self.most_items.is_some() || self.most_bytes.is_some()
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Written {
    pub items: u64,
    /// The number of items in the current file. `bytes_in_file` is the file's size before compression.
    items_in_file: u64,
    bytes_in_file: u64,
    /// A hash of the current file's header, which was made from its first item.
    header: Option<u64>,
}

#[derive(Clone, Copy)]
struct Mark {
    written: Written,
    bytes: usize,
    ends: usize,
}

#[derive(Default)]
pub struct Pending {
    pub written: Written,
    bytes: Vec<u8>,
    /// Where in `bytes` a file ends and the next begins.
    ends: Vec<usize>,
    /// The state before each write, for `rewind`.
    marks: Vec<Mark>,
}

impl Pending {
    fn mark(&self) -> Mark {
        Mark { written: self.written, bytes: self.bytes.len(), ends: self.ends.len() }
    }

    fn go_to(&mut self, mark: Mark) {
        self.written = mark.written;
        self.bytes.truncate(mark.bytes);
        self.ends.truncate(mark.ends);
    }

    /// Undoes the writes after the first `items` items.
    pub fn rewind(&mut self, items: u64) {
        while let Some(mark) = self.marks.pop_if(|mark| mark.written.items >= items) {
            self.go_to(mark);
        }
    }

    /// Empties the buffer, and continues counting from `written`.
    pub fn reset(&mut self, written: Written) {
        self.go_to(Mark { written, bytes: 0, ends: 0 });
        self.marks.clear();
    }

    /// The buffered bytes for each file: first the current file, then each new file.
    pub fn by_file(&self) -> impl Iterator<Item = &[u8]> {
        let starts = std::iter::once(0).chain(self.ends.iter().copied());
        starts
            .zip(self.ends.iter().copied().chain([self.bytes.len()]))
            .map(|(start, end)| &self.bytes[start..end])
    }

    pub fn write<I>(
        &mut self,
        format: &mut impl Format<I>,
        layout: &Layout,
        items: &[I],
    ) -> Result<(), WriteError> {
        let before = self.mark();
        self.fill_files(format, layout, items).inspect_err(|_| self.go_to(before))?;
        self.marks.push(before);
        Ok(())
    }

    /// Encodes the items, and rolls over when a file is full. The number of items that still fit is found by halving.
    /// An item that exceeds the size limit gets a file of its own.
    fn fill_files<I>(
        &mut self,
        format: &mut impl Format<I>,
        layout: &Layout,
        mut items: &[I],
    ) -> Result<(), WriteError> {
        let mut most = items.len();
        while !items.is_empty() {
            let room = layout
                .most_items
                .map_or(u64::MAX, |most| most.saturating_sub(self.written.items_in_file));
            let (before, count) = (
                self.mark(),
                items.len().min(most).min(usize::try_from(room).unwrap_or(usize::MAX)),
            );
            if count == 0 {
                self.end_file(format, layout, None)?;
                self.ends.push(self.bytes.len());
                (self.written, most) =
                    (Written { items: self.written.items, ..Written::default() }, items.len());
                continue;
            }
            if before.written.items_in_file == 0 {
                self.start_file(format, layout, items.first())?;
            }
            self.check_header(format, layout, &items[0])?;
            self.add(layout, |at, out| format.encode(&items[..count], at, out))?;
            self.written.items += count as u64;
            self.written.items_in_file += count as u64;
            if self.written.items_in_file > 1 && self.overflows(format, layout)? {
                self.go_to(before);
                most = count / 2;
            } else {
                items = &items[count..];
            }
        }
        Ok(())
    }

    /// Fails if the item would give a different header. Items whose fields vary, as a tagged enum's do, would otherwise
    /// be written under the wrong columns.
    fn check_header<I>(
        &mut self,
        format: &mut impl Format<I>,
        layout: &Layout,
        item: &I,
    ) -> Result<(), WriteError> {
        let mut header = Vec::new();
        format.start(Some(item), self.place(layout), &mut header)?;
        let hash =
            header.iter().fold(0_u64, |hash, &byte| hash.wrapping_mul(1_000_003) ^ u64::from(byte));
        if *self.written.header.get_or_insert(hash) == hash { Ok(()) } else { Err(other_columns()) }
    }

    fn place(&self, &Layout { encoding, line_break, .. }: &Layout) -> Place {
        Place { items_before: self.written.items_in_file, line_break, encoding }
    }

    fn overflows<I>(
        &mut self,
        format: &mut impl Format<I>,
        layout: &Layout,
    ) -> Result<bool, WriteError> {
        let Some(most) = layout.most_bytes else { return Ok(false) };
        let open = self.mark();
        self.end_file(format, layout, None)?;
        let overflows = self.written.bytes_in_file > most;
        self.go_to(open);
        Ok(overflows)
    }

    fn add(
        &mut self,
        layout: &Layout,
        encode: impl FnOnce(Place, &mut Vec<u8>) -> Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        let start = self.bytes.len();
        encode(self.place(layout), &mut self.bytes)?;
        encoding::transcode(&mut self.bytes, start, layout.encoding)?;
        self.written.bytes_in_file += (self.bytes.len() - start) as u64;
        Ok(())
    }

    fn start_file<I>(
        &mut self,
        format: &mut impl Format<I>,
        layout: &Layout,
        first: Option<&I>,
    ) -> Result<(), WriteError> {
        self.add(layout, |at, out| {
            if let Some(existing) = &layout.existing {
                let mut header = Vec::new();
                format.start(first, at, &mut header)?;
                out.extend(at.line_break.bytes().filter(|_| !existing.ends_with_break));
                return existing.must_have(&header);
            }
            if encoding::is_utf16(at.encoding) || (layout.marks_utf8 && at.encoding == UTF_8) {
                out.extend("\u{feff}".bytes());
            }
            out.extend(
                layout.title.iter().flat_map(|title| title.bytes().chain(at.line_break.bytes())),
            );
            format.start(first, at, out)
        })
    }

    /// Writes the end of the current file. If the output rolls over, the footer gets that file's
    /// count in place of the step's `outcome`.
    fn end_file<I>(
        &mut self,
        format: &mut impl Format<I>,
        layout: &Layout,
        outcome: Option<&StepOutcome>,
    ) -> Result<(), WriteError> {
        self.add(layout, |at, out| {
            format.end(at, out)?;
            let Some(footer) = &layout.footer else { return Ok(()) };
            let mut counts = Counts::default();
            counts.written = at.items_before;
            let of_file = counts.into();
            let line = footer(outcome.filter(|_| !layout.rolls()).unwrap_or(&of_file));
            let line = line.map_err(|error| {
                WriteError::of_code(format!("the footer: {}", batch_core::fault::describe(&*error)))
            })?;
            out.extend(line.bytes().chain(at.line_break.bytes()));
            Ok(())
        })
    }

    pub fn seal<I>(
        &mut self,
        format: &mut impl Format<I>,
        layout: &Layout,
        outcome: &StepOutcome,
    ) -> Result<(), WriteError> {
        let before = self.mark();
        let started =
            if self.written.items == 0 { self.start_file(format, layout, None) } else { Ok(()) };
        started
            .and_then(|()| self.end_file(format, layout, Some(outcome)))
            .inspect_err(|_| self.go_to(before))
    }
}
