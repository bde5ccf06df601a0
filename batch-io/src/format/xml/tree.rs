//! One record's elements and attributes, in document order.

use crate::{
    dialect::Dialect,
    error::{Flaw, Problem},
};
use quick_xml::{
    Reader, XmlVersion,
    escape::resolve_xml_entity,
    events::{BytesRef, BytesStart, Event},
};
use std::ops::Range;

/// An element or an attribute. An attribute's name starts with `@`.
pub struct Node {
    name: Range<u32>,
    /// The text before the node's first child element.
    text: Range<u32>,
    /// The index of the first node after this node's descendants.
    end: u32,
    pub has_elements: bool,
    /// Whether there is text between or after the child elements.
    pub is_mixed: bool,
}

#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    strings: String,
    open: Vec<usize>,
    /// The first error that affects only this record. The record's end is still certain, so it can be skipped.
    pub fault: Option<String>,
    pub has_unknown_entity: bool,
}

/// Reads the next XML event. Returns `None` if the text ends before the event is complete.
pub fn next_event<'a>(
    reader: &mut Reader<&'a [u8]>,
    dialect: &Dialect,
) -> Result<Option<Event<'a>>, Flaw> {
    use quick_xml::{Error, errors::SyntaxError};
    match reader.read_event() {
        Ok(Event::Eof) => Ok(None),
        Ok(event) => Ok(Some(event)),
        Err(Error::Syntax(unclosed)) if unclosed != SyntaxError::InvalidBangMarkup => Ok(None),
        Err(Error::Encoding(_)) => Err(dialect.not_text().into()),
        Err(error) => Err(Problem::File(format!("it is not valid XML: {error}")).into()),
    }
}

impl Tree {
    pub fn name(&self, node: usize) -> &str {
        self.string(&self.nodes[node].name)
    }

    pub fn text(&self, node: usize) -> &str {
        self.string(&self.nodes[node].text)
    }

    fn string(&self, place: &Range<u32>) -> &str {
        self.strings.get(place.start as usize..place.end as usize).unwrap_or_default()
    }

    /// The attributes and elements directly inside a node.
    pub fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[node].end as usize;
        let inside = move |child: usize| (child < end).then_some(child);
        std::iter::successors(inside(node + 1), move |&child| {
            inside(self.nodes[child].end as usize)
        })
    }

    /// Reads the element that `first` opens. Returns false if the text ends before the element is closed.
    pub fn read<'a>(
        &mut self,
        first: Event<'a>,
        reader: &mut Reader<&'a [u8]>,
        dialect: &Dialect,
    ) -> Result<bool, Flaw> {
        self.nodes.clear();
        self.strings.clear();
        self.open.clear();
        (self.fault, self.has_unknown_entity) = (None, false);
        let mut next = Some(first);
        while let Some(event) = next {
            match event {
                Event::Start(tag) => self.enter(&tag),
                Event::Empty(tag) => {
                    self.enter(&tag);
                    self.leave();
                }
                Event::End(_) => self.leave(),
                Event::Text(text) => self.add_text(&text.xml10_content()),
                Event::CData(text) => self.add_text(&text.xml10_content()),
                Event::GeneralRef(reference) => self.add_reference(&reference),
                _ => {}
            }
            if self.open.is_empty() {
                return Ok(true);
            }
            dialect.check_depth(self.open.len())?;
            dialect.check_size(reader.buffer_position() as usize)?;
            if self.strings.len() > u32::MAX as usize {
                return Err(
                    Problem::File("the record has more than 4 GB of text".to_owned()).into()
                );
            }
            next = next_event(reader, dialect)?;
        }
        Ok(false)
    }

    fn store(&mut self, parts: [&str; 2]) -> Range<u32> {
        let start = self.strings.len() as u32;
        self.strings.extend(parts);
        start..self.strings.len() as u32
    }

    fn add(&mut self, name: [&str; 2], text: &str) {
        let (name, text, end) =
            (self.store(name), self.store([text, ""]), self.nodes.len() as u32 + 1);
        self.nodes.push(Node { name, text, end, has_elements: false, is_mixed: false });
    }

    fn enter(&mut self, tag: &BytesStart<'_>) {
        if let Some(&parent) = self.open.last() {
            self.nodes[parent].has_elements = true;
        }
        let element = self.nodes.len();
        self.open.push(element);
        self.add([tag.local_name().into_inner(), ""], "");
        // The search for duplicate attributes is off, since a duplicate is caught later as a field that is given twice.
        for attribute in tag.attributes().with_checks(false) {
            let read = attribute
                .map_err(Into::into)
                .and_then(|own| Ok((own.key, own.normalized_value(XmlVersion::Implicit1_0)?)));
            match read {
                Ok((name, _))
                    if name.as_namespace_binding().is_some()
                        || name.into_inner().starts_with("xsi:") => {}
                Ok((name, value)) => self.add(["@", name.local_name().into_inner()], &value),
                Err(error) => {
                    self.has_unknown_entity |= matches!(error, quick_xml::Error::Escape(_));
                    self.fault.get_or_insert_with(|| {
                        format!("an attribute of `{}`: {error}", tag.name().into_inner())
                    });
                    break;
                }
            }
        }
        self.nodes[element].text = self.store(["", ""]);
    }

    fn leave(&mut self) {
        if let Some(element) = self.open.pop() {
            self.nodes[element].end = self.nodes.len() as u32;
        }
    }

    fn add_text(&mut self, text: &str) {
        let Some(&element) = self.open.last() else { return };
        if self.nodes[element].has_elements {
            self.nodes[element].is_mixed |= !text.trim_ascii().is_empty();
        } else {
            self.nodes[element].text.end = self.store([text, ""]).end;
        }
    }

    fn add_reference(&mut self, reference: &BytesRef<'_>) {
        match (reference.resolve_char_ref(), resolve_xml_entity(reference)) {
            (Ok(Some(letter)), _) => self.add_text(letter.encode_utf8(&mut [0; 4])),
            (_, Some(text)) => self.add_text(text),
            _ => {
                self.has_unknown_entity = true;
                self.fault.get_or_insert_with(|| {
                    format!("`&{};` is not one of XML's own entities", &**reference)
                });
            }
        }
    }
}
