//! Each Rust type against each column type of each database, written in every way and read back as every type.
//! A value either arrives as it was, or is refused.

mod cases;
mod oracle;

use crate::support::*;
use batch::sea_orm::{IdenStatic, Iterable, QueryResult, Statement, Value};
use cases::{Column, sample};
use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Insert,
    Upsert,
    Update,
    Execute,
}

#[derive(Clone, Debug, Fields)]
struct Sent {
    id: i64,
    value: Value,
}

/// The outcomes so far, and all that is wrong with them.
struct Matrix<'a> {
    db: &'a Db,
    launcher: Launcher,
    steps: i64,
    /// The pairs of a field and a column type for which some value was stored, or read.
    stored: HashSet<(&'static str, &'static str)>,
    read: HashSet<(&'static str, &'static str)>,
    faults: Vec<String>,
}

impl Matrix<'_> {
    async fn run(&mut self, chunk: usize, pipeline: impl Pipeline) -> Ran {
        self.steps += 1;
        let body = async |job: &Job| Ok(job.run(lenient(pipeline).chunk(chunk)).await.map(drop)?);
        Ran(self.launcher.launch(instance(self.steps), body).await.unwrap())
    }

    /// Each value that is not NULL, by its row's id, as the server itself shows it.
    async fn contents(&self, table: &str, field: &str, column: &Column) -> BTreeMap<i64, Vec<u8>> {
        let sql = format!(
            "SELECT id, {} FROM {table} WHERE NOT ({field} IS NULL) OR {field} IS NOT NULL",
            column.shown_by.replace('?', field)
        );
        let statement = Statement::from_string(self.db.connection.get_database_backend(), sql);
        let rows = self.db.connection.query_all_raw(statement).await.unwrap();
        rows.iter()
            .map(|row| (row.try_get_by_index(0).unwrap(), oracle::stored(row, column.family)))
            .collect()
    }

    async fn write(&mut self, field: sample::Column, values: &[Value], column: &Column) {
        let (name, mut sent) = (field.as_str(), Vec::new());
        for way in [Way::Insert, Way::Upsert, Way::Update, Way::Execute] {
            for value in values.iter().cloned().chain([values[0].as_null()]) {
                sent.push((way, Sent { id: sent.len() as i64 + 1, value }));
            }
        }
        let existing = sent.iter().filter(|(way, _)| matches!(way, Way::Upsert | Way::Update));
        let existing: Vec<_> = existing.map(|(_, sent)| format!("({})", sent.id)).collect();
        self.db
            .execute(&format!(
                "DELETE FROM samples; INSERT INTO samples (id) VALUES {}",
                existing.join(",")
            ))
            .await;

        let row = move |(_, sent): &(Way, Sent)| {
            let mut row = sample::ActiveModel { id: Set(sent.id), ..Default::default() };
            row.set(field, sent.value.clone());
            row
        };
        let is = |wanted| move |(way, _): &(Way, Sent)| *way == wanted;
        let raw = execute(format!("INSERT INTO samples ({name}, id) VALUES (:value, :id)"));
        let pipeline = read(iter(sent.clone()))
            .write(insert::<sample::Entity>().map(row).only(is(Way::Insert)))
            .write(upsert::<sample::Entity>().map(row).only(is(Way::Upsert)))
            .write(update::<sample::Entity>().map(row).only(is(Way::Update)))
            .write(raw.map(|(_, sent): &(Way, Sent)| sent.clone()).only(is(Way::Execute)));
        let ran = self.run(8, pipeline).await;
        if let Some(failure) = ran.0.execution.failure.as_ref().map(ToString::to_string) {
            // PostgreSQL refuses some pairs of types as a whole, and the other databases have no arrays.
            let is_refused = failure.contains(&format!("column \"{name}\" is of type"))
                || failure.contains("only PostgreSQL has arrays");
            self.faults.extend(
                (!is_refused).then(|| format!("{name} into {}: {failure}", column.declared)),
            );
            return;
        }

        let (rejects, contents) =
            (self.db.rejects(&ran).await, self.contents("samples", name, column).await);
        for (way, Sent { id, value }) in &sent {
            let reject = rejects.iter().find(|reject| reject.number == *id as u64);
            let fault = match (reject, contents.get(id)) {
                (None, None) if !value.is_some() => continue,
                (None, Some(stored)) if oracle::is_same(value, stored, column.family, true) => {
                    self.stored.insert((name, column.declared));
                    continue;
                }
                (None, stored) => {
                    format!("became {:?}", stored.map(|stored| String::from_utf8_lossy(stored)))
                }
                (Some(reject), None)
                    if value.is_some()
                        && ["InvalidValue", "CheckViolation"].contains(&&*reject.class)
                        && reject.message.contains(name) =>
                {
                    continue;
                }
                (Some(reject), _) => format!("{}: {}", reject.class, reject.message),
            };
            self.faults.push(format!("{way:?} of {value:?} into {}: {fault}", column.declared));
        }
        let keep = format!(
            "INSERT INTO kept SELECT id + {}, {name} FROM samples WHERE id <= {}",
            self.steps * 1000,
            values.len()
        );
        self.db.execute(&keep).await;
    }

    async fn read(&mut self, field: &'static str, column: &Column) {
        let rows = Arc::new(Mutex::new(Vec::new()));
        // On SQLite, text that is read as a float fails the step.
        let is_float = column.family == oracle::Family::Any
            && ["an_f32", "an_f64", "a_decimal"].contains(&field);
        let condition = if is_float { "typeof(v) <> 'text'" } else { "1 = 1" };
        let (query, sink) = (
            sql::<Read>(format!("SELECT id, v AS {field} FROM kept WHERE {condition}")),
            rows.clone(),
        );
        let keep =
            move |chunk: &[Read]| Ok::<_, Planted>(sink.lock().unwrap().extend_from_slice(chunk));
        let ran = self.run(100, read(query).write(keep)).await;
        if let Some(failure) = ran.0.execution.failure.as_ref().map(ToString::to_string) {
            let is_refused = failure.contains(field)
                && (failure.contains("mismatched types") || failure.contains("28"));
            self.faults.extend(
                (!is_refused).then(|| format!("{} as {field}: {failure}", column.declared)),
            );
        }
        let contents = self.contents("kept", "v", column).await;
        for Read { id, value } in rows.lock().unwrap().iter() {
            match contents.get(id) {
                None if !value.is_some() => {}
                Some(stored) if oracle::is_same(value, stored, column.family, false) => {
                    _ = self.read.insert((field, column.declared))
                }
                stored => {
                    let stored = stored.map(|stored| String::from_utf8_lossy(stored));
                    self.faults
                        .push(format!("{stored:?} in {} was read as {value:?}", column.declared));
                }
            }
        }
    }
}

/// A row whose second column is read as the type of the sample's field of that name.
#[derive(Clone, Debug)]
struct Read {
    id: i64,
    value: Value,
}

impl FromQueryResult for Read {
    fn from_query_result(row: &QueryResult, _: &str) -> Result<Self, DbErr> {
        let value = cases::read(row, &row.column_names()[1])?;
        Ok(Self { id: row.try_get("", "id")?, value })
    }
}

async fn each_value_arrives_as_it_was_or_is_refused(db: &Db) {
    let (stored, read, faults) = Default::default();
    let mut matrix = Matrix { db, launcher: db.launcher().await, steps: 0, stored, read, faults };
    let fields: Vec<_> = sample::Column::iter().skip(1).collect();
    let columns = cases::columns(db).await;
    for column in &columns {
        let declared = column.declared;
        let all: String =
            fields.iter().map(|field| format!(", {} {declared}", field.as_str())).collect();
        db.execute("DROP TABLE IF EXISTS samples; DROP TABLE IF EXISTS kept").await;
        db.execute(&format!("CREATE TABLE samples (id bigint PRIMARY KEY{all}); CREATE TABLE kept (id bigint, v {declared})")).await;
        for &field in &fields {
            matrix.write(field, &cases::values(field), column).await;
        }
        for (id, literal) in column.odd_values.iter().enumerate() {
            db.execute(&format!("INSERT INTO kept VALUES ({id}, {literal})")).await;
        }
        for field in &fields {
            matrix.read(field.as_str(), column).await;
        }
    }
    // Refusing everything would lose nothing either.
    for column in &columns {
        let missing = column
            .written_from
            .split_whitespace()
            .filter(|field| !matrix.stored.contains(&(field, column.declared)));
        let unread = column
            .read_as
            .split_whitespace()
            .filter(|field| !matrix.read.contains(&(field, column.declared)));
        let faults: Vec<_> = missing
            .chain(unread)
            .map(|field| format!("nothing passed between {field} and {}", column.declared))
            .collect();
        matrix.faults.extend(faults);
    }
    assert!(
        matrix.faults.is_empty(),
        "{} faults:\n{}",
        matrix.faults.len(),
        matrix.faults.join("\n")
    );
}

on!([sqlite, postgres, mariadb], each_value_arrives_as_it_was_or_is_refused);
