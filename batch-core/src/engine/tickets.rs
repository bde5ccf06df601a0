//! Which reject each record of a replayed file stands for.

use crate::store::Digest;
use std::collections::{BTreeSet, HashMap, HashSet};

const INCOMPLETE: &str = "the step groups its records, so the file must hold each open reject once, \
    in the order of the export; export them all, and leave a record that you cannot repair as it is";

#[derive(Default)]
pub struct Tickets {
    open: BTreeSet<u64>,
    resolved: HashSet<u64>,
    /// A hash of the record that has claimed each.
    claimed: HashMap<u64, String>,
}

impl Tickets {
    pub fn add(&mut self, number: u64, is_resolved: bool) {
        if is_resolved {
            self.resolved.insert(number)
        } else {
            self.open.insert(number)
        };
    }

    /// Whether the record is to be replayed, as opposed to left out.
    pub fn claim(
        &mut self,
        number: Option<u64>,
        record: &[u8],
        is_grouped: bool,
    ) -> Result<bool, &'static str> {
        let stranger = "it has no `batch_reject` of this step; start from a file that `rejects --export` wrote, and keep those";
        let (number, hash) = (number.ok_or(stranger)?, Digest::of(record));
        match self.claimed.get(&number) {
            _ if self.resolved.contains(&number) => Ok(false),
            _ if is_grouped && self.open.first() != Some(&number) => Err(INCOMPLETE),
            Some(earlier) if *earlier == hash => Ok(false),
            Some(_) => Err(
                "an earlier record has the same `batch_reject`; a reject is replayed as one record",
            ),
            None if self.open.remove(&number) => Ok(self.claimed.insert(number, hash).is_none()),
            None => Err(stranger),
        }
    }

    /// At the end of the file.
    pub fn finish(&self, is_grouped: bool) -> Result<(), &'static str> {
        if is_grouped && !self.open.is_empty() { Err(INCOMPLETE) } else { Ok(()) }
    }
}
