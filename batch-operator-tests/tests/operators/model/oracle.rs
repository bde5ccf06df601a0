//! What each instance must have left, from what the operator has done and nothing that batch has
//! stored.

use std::collections::{BTreeMap, BTreeSet};

/// A file's records: each one's id, and its amount unless that cannot be read.
pub type Content = Vec<(i64, Option<i64>)>;

/// Ids and amounts, in order.
pub type Rows = Vec<(i64, i64)>;

pub fn text_of(content: &Content) -> String {
    let line = |(id, amount): &(i64, Option<i64>)| {
        format!("{id},{}\n", amount.map_or("n/a".to_owned(), |amount| amount.to_string()))
    };
    format!("id,amount\n{}", content.iter().map(line).collect::<String>())
}

pub fn parse(text: &str) -> Content {
    let record = |line: &str| {
        line.split_once(',').map(|(id, amount)| (id.parse().unwrap(), amount.parse().ok()))
    };
    text.lines().skip(1).filter_map(record).collect()
}

#[derive(Debug, Default)]
pub struct Instance {
    /// The name of its input now.
    pub path: String,
    /// Every content that its input has had when it ran. It must have loaded one of them whole.
    pub seen: Vec<Content>,
    /// The names whose files `--leave-file` has declared another's.
    pub left: BTreeSet<String>,
    /// The contents that `--accept-file` has declared its work file.
    pub accepted: Vec<Content>,
    /// Whether `--accept-file` has declared its input repaired, which the steps that had completed
    /// need not see.
    pub has_repaired_input: bool,
    /// What it had loaded when `--pass` or `--later keep` left the load as it was.
    pub kept: Option<Rows>,
    /// The records that `--skip-record` may have left out.
    pub skipped_lines: BTreeSet<usize>,
    pub may_overlap: bool,
    pub has_passed_notify: bool,
    pub has_replayed: bool,
    pub is_completed: bool,
    pub is_abandoned: bool,
    pub last_execution: i64,
}

/// What a command that has exited 0 or 4 claims, and what it has left.
pub struct Observed<'o> {
    pub instance: i64,
    /// What was in the file that the command was for.
    pub input: Option<&'o Content>,
    pub rows: &'o BTreeMap<i64, Rows>,
    pub notes: i64,
    pub must_have_notified: bool,
    pub archived: Option<Content>,
}

#[derive(Debug, Default)]
pub struct Oracle {
    pub instances: BTreeMap<i64, Instance>,
}

impl Instance {
    /// Whether the rows are this content, without its refunds unless those were replayed.
    fn has_loaded(&self, content: &Content, rows: &Rows) -> bool {
        let is_due = |(index, &(id, amount)): (usize, &(i64, Option<i64>))| {
            let is_skipped = self.skipped_lines.contains(&(index + 2))
                && !self.has_replayed
                && rows.iter().all(|row| row.0 != id);
            let amount = amount.unwrap_or(i64::MAX);
            ((amount >= 0 || self.has_replayed) && !is_skipped).then_some((id, amount))
        };
        content.iter().enumerate().filter_map(is_due).collect::<Rows>() == *rows
    }
}

impl Oracle {
    pub fn judge(&self, observed: &Observed<'_>) -> Result<(), String> {
        let own = &self.instances[&observed.instance];
        let rows = observed.rows.get(&observed.instance).cloned().unwrap_or_default();
        // A command that ends well says that the file is loaded, unless the operator has said to
        // finish without it.
        let is_left = own.left.contains(&own.path) && !own.is_completed;
        let due: Vec<_> = match observed.input.filter(|_| !is_left && !own.has_repaired_input) {
            Some(input) => vec![input],
            None => own.seen.iter().collect(),
        };
        let is_right = own.kept.as_ref() == Some(&rows)
            || due
                .iter()
                .copied()
                .chain(&own.accepted)
                .any(|content| own.has_loaded(content, &rows));
        if !is_right {
            return Err(format!("instance {} has loaded {rows:?} of {due:?}", observed.instance));
        }
        if observed.notes > 1
            || (observed.notes == 0 && observed.must_have_notified && !own.has_passed_notify)
        {
            return Err(format!(
                "instance {} has notified {} times",
                observed.instance, observed.notes
            ));
        }
        let is_own_choice =
            own.kept.is_some() || !own.accepted.is_empty() || own.has_repaired_input;
        if let Some(archived) = observed
            .archived
            .as_ref()
            .filter(|archived| !is_own_choice && !own.has_loaded(archived, &rows))
        {
            return Err(format!(
                "instance {} has archived {archived:?}, and loaded {rows:?}",
                observed.instance
            ));
        }
        let unfinished = self
            .instances
            .iter()
            .filter(|(_, other)| !other.is_completed && !other.may_overlap && !own.may_overlap);
        for (id, _) in unfinished.filter(|_| !own.is_completed) {
            let theirs = observed.rows.get(id).filter(|_| *id != observed.instance);
            if theirs.is_some_and(|theirs| !theirs.is_empty() && rows.starts_with(theirs)) {
                return Err(format!(
                    "instance {} has loaded again what instance {id} has begun on",
                    observed.instance
                ));
            }
        }
        Ok(())
    }
}
