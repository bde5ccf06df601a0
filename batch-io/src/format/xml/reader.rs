//! Finds the record elements in an XML document, and checks the document around them.

use super::{
    tree::{Tree, next_event},
    value::Element,
};
use crate::{
    FileReader, Text,
    dialect::Dialect,
    error::{Flaw, Problem, needs},
    read::{
        input::{Declaration, Input},
        records::CUT_SHORT,
        syntax::{Cut, Parses, Syntax},
    },
    value::{names::are_alike, shape::Shape},
};
use batch_core::{BoxError, Position};
use encoding_rs::Encoding;
use quick_xml::{
    Reader,
    events::{BytesStart, Event},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeSet, path::Path};

const ENTITIES: &str =
    "it uses an entity of its DTD, and those are never expanded; have the sender write them out";

/// Reads each `element`, at any depth in the document. Its attributes and child elements are the item's fields.
///
/// For an enum, name each variant's element, as in `"order|refund"`.
pub fn xml<T: DeserializeOwned>(path: impl AsRef<Path>, element: &str) -> FileReader<Text<Xml, T>> {
    let fields = Shape::of::<T>().fields().unwrap_or_default();
    let syntax =
        Xml { fields, outer: Outer::default(), tree: Tree::default(), strays: Strays::default() };
    FileReader::new(path, Text::new(syntax)).set("element", element)
}

/// The syntax that [`xml()`] reads.
pub struct Xml {
    fields: &'static [&'static str],
    outer: Outer,
    tree: Tree,
    strays: Strays,
}

/// The parser's state in the document outside the records.
#[derive(Default, Serialize, Deserialize)]
struct Outer {
    open: Vec<String>,
    has_root: bool,
    has_entities: bool,
    has_records: bool,
}

/// The item's fields that were found outside any record, and the last element that contained such a field.
#[derive(Default)]
struct Strays {
    fields: BTreeSet<&'static str>,
    parent: String,
}

fn declared_encoding(start: &[u8]) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = Reader::from_reader(start.trim_ascii_start()).read_event()
    else {
        return None;
    };
    // The declaration was readable as ASCII, so the file is not UTF-16 even if it claims to be.
    Encoding::for_label(declaration.encoding()?.ok()?.as_bytes())
        .filter(|declared| declared.is_ascii_compatible())
}

impl Syntax for Xml {
    const HAS_LINES: bool = false;
    const DECLARATION: Declaration = (256, declared_encoding);

    fn start(&mut self, _: &mut Input, dialect: &Dialect) -> Result<usize, BoxError> {
        (self.outer, self.strays) =
            (Outer { has_root: dialect.is_replay, ..Outer::default() }, Strays::default());
        Ok(0)
    }

    fn cut(&mut self, text: &[u8], _: bool, dialect: &Dialect) -> Result<Cut, Flaw> {
        if text[0] != b'<' {
            return self.pass_text(text);
        }
        // Parse only up to the last `>`, so that the text does not end in the middle of a character.
        let Some(last) = memchr::memrchr(b'>', text) else { return Ok(Cut::More) };
        let mut reader = Reader::from_reader(&text[..=last]);
        (reader.config_mut().allow_unmatched_ends, reader.config_mut().allow_dangling_amp) =
            (true, true);
        let Some(event) = next_event(&mut reader, dialect)? else { return Ok(Cut::More) };
        let is_record = |tag: &BytesStart<'_>| {
            let (name, mut wanted) = (
                tag.local_name().into_inner(),
                dialect.element.iter().flat_map(|names| names.split('|')),
            );
            wanted.any(|wanted| {
                wanted == name || wanted == tag.name().into_inner() || are_alike(name, wanted)
            })
        };
        match event {
            Event::Start(ref tag) | Event::Empty(ref tag) if is_record(tag) => {
                if !self.tree.read(event, &mut reader, dialect)? {
                    return Ok(Cut::More);
                }
                (self.outer.has_root, self.outer.has_records) = (true, true);
                let length = reader.buffer_position() as usize;
                return Ok(Cut::Record { length, taken: length });
            }
            Event::Start(tag) => {
                self.note_strays(&tag);
                self.outer.open.push(tag.name().into_inner().to_owned());
                dialect.check_depth(self.outer.open.len())?;
            }
            Event::Empty(tag) => self.note_strays(&tag),
            Event::End(tag)
                if self.outer.open.pop_if(|open| open == tag.name().into_inner()).is_none() =>
            {
                let open = self
                    .outer
                    .open
                    .last()
                    .map_or("no element".to_owned(), |open| format!("`<{open}>`"));
                return Err(Problem::File(format!(
                    "it is not valid XML: `</{}>` closes {open}",
                    &*tag
                ))
                .into());
            }
            Event::DocType(definitions) => {
                self.outer.has_entities |= definitions.contains("<!ENTITY")
            }
            _ => {}
        }
        Ok(Cut::Gap(reader.buffer_position() as usize))
    }

    fn finish(&self, dialect: &Dialect) -> Result<(), Flaw> {
        let Strays { fields, parent } = &self.strays;
        let problem = if !self.outer.open.is_empty() {
            Problem::File(CUT_SHORT.to_owned())
        } else if !self.outer.has_root {
            Problem::File("the file is empty, and has not even a root element".to_owned())
        } else if !self.outer.has_records && fields.len() * 2 > self.fields.len() {
            let wanted = dialect.element.as_deref().unwrap_or_default();
            let message = format!(
                "the file has no `<{wanted}>`, but `<{parent}>` has the item's fields; set the option element"
            );
            Problem::Ambiguous(needs(message, &[&format!("element={parent}")]))
        } else {
            return Ok(());
        };
        Err(problem.into())
    }

    fn state(&self) -> Result<Position, BoxError> {
        Position::of(&self.outer)
    }

    fn restore(&mut self, state: &Position) -> Result<(), BoxError> {
        self.outer = state.parse()?;
        Ok(())
    }
}

impl Xml {
    fn pass_text(&self, text: &[u8]) -> Result<Cut, Flaw> {
        let (blanks, length) = (
            text.len() - text.trim_ascii_start().len(),
            memchr::memchr(b'<', text).unwrap_or(text.len()),
        );
        match blanks {
            1.. => Ok(Cut::Gap(blanks)),
            0 if self.outer.open.is_empty() => Err(Problem::File(
                "it is not valid XML: there is text outside the root element".to_owned(),
            )
            .into()),
            // The entity might expand to records, which would be lost.
            0 if self.outer.has_entities && text[..length].contains(&b'&') => {
                Err(Problem::File(ENTITIES.to_owned()).into())
            }
            0 => Ok(Cut::Gap(length)),
        }
    }

    /// Notes the item's fields that appear outside any record. They tell a file that is really empty from a file whose
    /// records have another element name.
    fn note_strays(&mut self, tag: &BytesStart<'_>) {
        self.outer.has_root = true;
        if self.outer.has_records {
            return;
        }
        let (own, parent) =
            (tag.local_name().into_inner(), self.outer.open.last().map_or("", |open| open));
        let mut attributes = tag.attributes();
        let attributes = attributes
            .with_checks(false)
            .map_while(Result::ok)
            .map(|attribute| (attribute.key.local_name().into_inner(), own));
        for (name, parent) in attributes.chain([(own, parent)]) {
            if let Some(field) = self.fields.iter().find(|field| are_alike(name, field)) {
                self.strays.fields.insert(field);
                parent.clone_into(&mut self.strays.parent);
            }
        }
    }
}

impl<T: DeserializeOwned> Parses<T> for Xml {
    fn parse(&mut self, record: &[u8], dialect: &Dialect) -> Result<T, Flaw> {
        if dialect.is_transcoded {
            dialect.text(record)?;
        }
        match &self.tree.fault {
            Some(_) if self.tree.has_unknown_entity && self.outer.has_entities => {
                Err(Problem::File(ENTITIES.to_owned()).into())
            }
            Some(fault) => Err(Problem::Value(fault.clone()).into()),
            None => {
                T::deserialize(Element { tree: &self.tree, nodes: &[0], dialect, is_text: false })
            }
        }
    }
}
