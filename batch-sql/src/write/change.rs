//! Builds the statement with which each kind of writer changes a table.

use crate::{
    dialect::Dialect,
    error::fatal,
    shape::{Behaviour, Table, TableColumn, Target},
    template::Template,
};
use sea_orm::DbErr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Insert,
    Upsert,
    Update,
    Delete,
}

pub struct Change {
    pub kind: Kind,
    /// The columns that identify an item's row.
    pub keys: Vec<&'static str>,
    pub is_primary_key: bool,
    /// The columns to change in an existing row. `None` means every column outside the key.
    pub changed: Option<Vec<&'static str>>,
}

impl Change {
    /// Builds the statement for items that set the columns marked in `is_set`. Also returns the indexes of the columns
    /// that the statement binds.
    pub fn target(
        &self,
        table: &Table,
        is_set: &[bool],
        tail: &str,
        dialect: &Dialect,
    ) -> Result<(Target, Vec<usize>), DbErr> {
        let is_key = |column: &TableColumn| self.keys.contains(&column.name);
        let is_changed = |column: &TableColumn| {
            !is_key(column)
                && self.changed.as_ref().is_none_or(|changed| changed.contains(&column.name))
        };
        let is_bound = |column: &TableColumn| match self.kind {
            Kind::Insert | Kind::Upsert => true,
            Kind::Update => is_key(column) || is_changed(column),
            Kind::Delete => is_key(column),
        };
        let bound: Vec<_> = (0..is_set.len())
            .filter(|&index| is_set[index] && is_bound(&table.columns[index]))
            .collect();
        let columns: Vec<_> = bound.iter().map(|&index| table.columns[index].clone()).collect();
        let is_given = |key: &&&str| columns.iter().any(|column| column.name == **key);
        if let Some(key) = self
            .keys
            .iter()
            .find(|key| !is_given(key))
            .filter(|_| matches!(self.kind, Kind::Update | Kind::Delete))
        {
            return Err(fatal(format!(
                "an item does not set `{key}`, which says which row of `{}` it is",
                table.name
            )));
        }
        if let Some(key) = self
            .keys
            .iter()
            .find(|key| !is_given(key))
            .filter(|_| self.kind == Kind::Upsert && !self.is_primary_key)
        {
            return Err(fatal(format!(
                "an item does not set `{key}`, so `upsert` would add its row again in each run"
            )));
        }
        let quoted = |wanted: &dyn Fn(&TableColumn) -> bool| -> Vec<_> {
            columns
                .iter()
                .filter(|column| wanted(column))
                .map(|column| dialect.quoted(column.name))
                .collect()
        };
        let (all, keys, mut changed) = (quoted(&|_| true), quoted(&is_key), quoted(&is_changed));
        let values: Vec<_> = columns.iter().map(|column| column.save_as.clone()).collect();
        let (name, list, row) = (&table.quoted_name, all.join(", "), values.join(","));
        let insert = |tail: String| match columns.is_empty() {
            true => Template::new(
                format!("INSERT INTO {name} {}", dialect.default_row),
                String::new(),
                None,
                tail,
            ),
            false => Template::new(
                format!("INSERT INTO {name} ({list}) VALUES "),
                format!("({row})"),
                Some(","),
                tail,
            ),
        };
        // With nothing to change, a key is set to itself, so that the row is still found.
        if changed.is_empty() {
            changed.extend(keys.first().cloned());
        }
        let statement = match self.kind {
            Kind::Upsert if !changed.is_empty() => {
                self.require_unique_index(table)?;
                let keys: Vec<_> = self.keys.iter().map(|key| dialect.quoted(key)).collect();
                insert(format!(" {}", dialect.replacing(&keys, &changed)))
            }
            Kind::Insert | Kind::Upsert => insert(tail.to_owned()),
            Kind::Update => {
                let matching: Vec<_> =
                    keys.iter().map(|key| format!("t.{key} = v.{key}")).collect();
                let are_text =
                    columns.iter().map(|column| column.fit.is_to_text() && !is_key(column));
                let all: Vec<_> = all.into_iter().zip(are_text).collect();
                let (head, row, separator, tail) =
                    (dialect.update)(name, &all, &row, &matching.join(" AND "), &changed);
                Template::new(head, row, Some(separator), tail)
            }
            Kind::Delete if keys.len() == 1 => Template::new(
                format!("DELETE FROM {name} WHERE {list} IN ("),
                row,
                Some(","),
                ")".to_owned(),
            ),
            Kind::Delete => {
                let matching: Vec<_> = keys
                    .iter()
                    .zip(&values)
                    .map(|(key, value)| format!("{key} = {value}"))
                    .collect();
                Template::new(
                    format!("DELETE FROM {name} WHERE "),
                    format!("({})", matching.join(" AND ")),
                    Some(" OR "),
                    String::new(),
                )
            }
        };
        let is_plain_insert = self.kind == Kind::Insert && tail.is_empty() && !columns.is_empty();
        let bulk_load = (is_plain_insert && table.behaviour.takes_bulk_load)
            .then(|| format!("{name} ({list})"));
        Ok((Target::new(statement, columns, bulk_load), bound))
    }

    /// Whether users' code in the database would notice that a statement has many rows.
    pub fn needs_single_rows(&self, table: &Behaviour) -> bool {
        match self.kind {
            Kind::Insert => table.statement_triggers.insert,
            Kind::Upsert => table.statement_triggers.insert || table.statement_triggers.update,
            // The server updates or deletes the rows in any order, which a trigger could notice.
            Kind::Update => table.triggers.update,
            Kind::Delete => table.triggers.delete,
        }
    }

    /// Whether an item may match several rows, since no unique index covers its key.
    pub fn may_match_several(&self, table: &Behaviour) -> bool {
        let is_key = |column: &String| self.keys.iter().any(|key| key.eq_ignore_ascii_case(column));
        matches!(self.kind, Kind::Update | Kind::Delete)
            && !table
                .unique_keys
                .iter()
                .flatten()
                .any(|unique| !unique.is_empty() && unique.iter().all(is_key))
    }

    /// Builds a query that returns a row if any of the given keys matches several rows. Also returns the indexes of the
    /// columns that the query binds.
    pub fn ambiguity(&self, table: &Table, dialect: &Dialect) -> (Template, Vec<usize>) {
        let bound: Vec<_> = (0..table.columns.len())
            .filter(|&index| self.keys.contains(&table.columns[index].name))
            .collect();
        let keys = || bound.iter().map(|&index| &table.columns[index]);
        let names = keys().map(|column| dialect.quoted(column.name)).collect::<Vec<_>>().join(", ");
        let row = keys().map(|column| &*column.save_as).collect::<Vec<_>>().join(", ");
        let head = format!(
            "SELECT 1 FROM {} WHERE ({names}) IN ({}",
            table.quoted_name, dialect.rows_in_list
        );
        (
            Template::new(
                head,
                format!("({row})"),
                Some(","),
                format!(") GROUP BY {names} HAVING count(*) > 1 LIMIT 1"),
            ),
            bound,
        )
    }

    /// Fails unless the key has a unique index. Without that index, an upsert would always insert.
    fn require_unique_index(&self, table: &Table) -> Result<(), DbErr> {
        let keys = self.keys.iter().map(|key| key.to_lowercase()).collect();
        match &table.behaviour.unique_keys {
            Some(unique) if !unique.contains(&keys) => Err(fatal(format!(
                "`upsert` needs a unique index on ({}) of `{}`; create one",
                self.keys.join(", "),
                table.name
            ))),
            _ => Ok(()),
        }
    }
}
