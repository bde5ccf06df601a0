//! Where the fields are in a line, as `#[derive(FixedWidth)]` declares it.
#![allow(missing_docs)]

use encoding_rs::{Encoding, UTF_8};

pub struct Layout {
    pub tag: &'static str,
    pub length: usize,
    pub counts_bytes: bool,
}

/// A field's position and format. `start` counts from 0, and `end` is exclusive.
pub struct Slot {
    pub name: &'static str,
    pub start: usize,
    pub end: usize,
    pub pad: char,
    /// Whether the value is aligned right. With `None`, numbers are aligned right and other values left.
    pub is_right: Option<bool>,
    pub decimals: usize,
    pub date_format: Option<&'static str>,
}

/// Whether no tag is empty, and no tag starts with another tag.
pub const fn tags_differ(tags: &[&str]) -> bool {
    let mut pair = 0;
    while pair < tags.len() * tags.len() {
        let (one, other) = (pair / tags.len(), pair % tags.len());
        let (start, tag) = (tags[one].as_bytes(), tags[other].as_bytes());
        let mut same = 0;
        while same < start.len() && same < tag.len() && start[same] == tag[same] {
            same += 1;
        }
        if start.is_empty() || (one != other && same == start.len()) {
            return false;
        }
        pair += 1;
    }
    true
}

impl Layout {
    /// The width of a character: 1, or its length in `encoding` if the layout counts bytes.
    pub(super) fn width_of(&self, letter: char, encoding: &'static Encoding) -> usize {
        match encoding.output_encoding() {
            _ if letter.is_ascii() || !self.counts_bytes => 1,
            encoding if encoding == UTF_8 => letter.len_utf8(),
            encoding => {
                let (mut utf8, mut bytes) = ([0; 4], [0; 16]);
                let text = letter.encode_utf8(&mut utf8);
                encoding
                    .new_encoder()
                    .encode_from_utf8_without_replacement(text, &mut bytes, true)
                    .2
                    .max(1)
            }
        }
    }
}
