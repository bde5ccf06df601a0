//! What must compile. `batch` has another name here, the edition is 2021, and nothing is imported.

#![deny(
    warnings,
    missing_docs,
    unused_qualifications,
    missing_debug_implementations,
    clippy::pedantic
)]
#![forbid(unsafe_code)]
#![allow(clippy::missing_errors_doc, reason = "it is about this file's own docs")]

use std::path::{Path, PathBuf};

/// Names that the expansions must not rely on.
#[allow(dead_code)]
type Result = ();
#[allow(dead_code)]
struct Box;
#[allow(dead_code)]
struct Option;

type Fallible<T, E> = std::result::Result<T, E>;

/// A line of input.
#[derive(Debug, serde::Deserialize)]
pub struct Row {
    id: i64,
}

/// An error without a wrapper.
#[derive(Debug, thiserror::Error)]
#[error("bad quantity")]
pub struct BadQuantity;

/// Every way to wrap.
#[derive(Debug, thiserror::Error, renamed::Fault)]
pub enum Wrapping {
    /// Transparent, and behind a pointer.
    #[error(transparent)]
    Boxed(std::boxed::Box<BadQuantity>),
    /// By the field's name.
    #[error("named")]
    Named {
        /// The cause.
        source: renamed::sea_orm::DbErr,
    },
    /// Only sometimes.
    #[error("optional")]
    Optional(#[source] std::option::Option<std::io::Error>),
    /// By declaration.
    #[error("busy")]
    #[fault(renamed::fault::RateLimited)]
    Busy,
    /// Nothing.
    #[error("status {0}")]
    Status(u16),
    #[cfg(any())]
    #[error(transparent)]
    Absent(DoesNotExist),
}

/// Errors that may hold anything.
#[derive(Debug, thiserror::Error, renamed::Fault)]
pub enum Opaque {
    /// From anyhow.
    #[error(transparent)]
    Anyhow(#[from] anyhow::Error),
    /// Boxed.
    #[error("boxed")]
    Boxed(#[source] std::boxed::Box<dyn std::error::Error + Send + Sync>),
}

mod trade {
    use renamed::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize)]
    #[sea_orm(table_name = "trades")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

fn price(row: &Row) -> Fallible<trade::Model, Wrapping> {
    (row.id > 0).then_some(trade::Model { id: row.id }).ok_or(Wrapping::Busy)
}

mod as_advertised {
    use renamed::prelude::{csv, insert, read, step, Deadlock, ParseError, Path, Pipeline};

    /// The attribute exactly as the README has it.
    #[step(chunk = 500, skip(ParseError), retry(Deadlock, limit = 3))]
    pub fn load(input: &Path) -> impl Pipeline {
        read(csv::<super::Row>(input)).process(super::price).write(insert::<super::trade::Entity>())
    }
}

const CHUNK: usize = 64;

/// Every option, classes by path, and arguments named like the expansion's own variables.
#[renamed::step(
    chunk(size = CHUNK * 2),
    skip(renamed::fault::BadItem, Wrapping::Status(400..=499), limit = "0.5%"),
    skip(BadQuantity, limit = unlimited),
    no_skip(renamed::fault::UniqueViolation),
    retry(renamed::fault::Transient, Wrapping::Status(code) if *code >= 500, limit = size, backoff(factor = 1.5, max = "1m")),
    no_retry(renamed::fault::RateLimited),
    listener(listeners::flag, listeners::Audit(head.len()), listeners::Audit(plan))
)]
pub fn with_everything(
    head: &Path,
    plan: u8,
    size: u32,
    #[resource] resources: &String,
) -> impl renamed::Pipeline {
    let _ = resources;
    renamed::read(renamed::csv::<Row>(head))
        .process(price)
        .write(renamed::insert::<trade::Entity>())
}

trait Length {
    fn len(&self) -> usize;
}

impl Length for Path {
    fn len(&self) -> usize {
        self.as_os_str().len()
    }
}

mod listeners {
    /// It stays a function.
    #[renamed::skip_listener(process)]
    pub async fn flag(
        row: &super::Row,
        _: &super::BadQuantity,
        tx: &renamed::Tx,
    ) -> anyhow::Result<()> {
        renamed::sea_orm::ConnectionTrait::execute_unprepared(tx, &format!("SELECT {}", row.id))
            .await?;
        Ok(())
    }

    pub struct Audit<T>(pub T);

    #[renamed::skip_listener]
    impl<T: std::fmt::Display> Audit<T> {
        #[renamed::skip_listener(read)]
        fn unreadable(&self, error: &renamed::fault::ParseError) {
            println!("{}: {error}", self.0);
        }

        #[renamed::retry_listener(exhausted)]
        fn gave_up(&mut self, error: &dyn std::error::Error, attempt: &renamed::Attempt) {
            println!("{}: {error} after {}", self.0, attempt.number);
        }

        #[cfg(any())]
        #[renamed::skip_listener(write)]
        fn absent(&self, item: &DoesNotExist, error: &DoesNotExist) {}
    }
}

/// Generics, lifetimes, `impl Trait`, `cfg` and a body that can fail.
#[renamed::step(skip(renamed::fault::ParseError))]
pub fn generic<'a, 'b: 'a, T>(
    /// Documented.
    inputs: &'a [&'b str],
    output: impl AsRef<Path> + serde::Serialize,
    #[cfg(any())] absent: DoesNotExist,
) -> anyhow::Result<impl renamed::Pipeline>
where
    T: serde::de::DeserializeOwned + serde::Serialize + Send + 'static,
{
    let input = inputs.first().ok_or(BadQuantity)?;
    Ok(renamed::read(renamed::csv::<T>(input)).write(renamed::to_json_lines(output)))
}

/// A boxed error may be of any class.
#[renamed::step(skip(BadQuantity), retry(renamed::fault::Deadlock), no_rollback(std::fmt::Error))]
pub fn opaque() -> impl renamed::Pipeline {
    renamed::read(renamed::iter([1])).write(|_: &i32| Ok::<_, Opaque>(()))
}

/// A tasklet with a value.
#[renamed::tasklet]
pub async fn count<T: serde::Serialize>(
    values: &[T],
    tx: &renamed::Tx,
    #[resource] name: std::sync::Arc<String>,
) -> anyhow::Result<usize> {
    renamed::sea_orm::ConnectionTrait::execute_unprepared(tx, &name).await?;
    Ok(values.len())
}

/// A tasklet that cannot fail.
#[renamed::tasklet]
pub fn greet() {
    println!("hello");
}

/// A generic function that is retried.
#[renamed::retry(
    renamed::fault::Transient,
    no_retry(renamed::fault::Timeout),
    backoff(initial = "10s")
)]
pub fn read_all<P: AsRef<Path>>(path: &P) -> std::io::Result<Vec<u8>> {
    std::fs::read(path)
}

/// Named like something that the attributes might use themselves.
#[derive(Debug)]
pub struct Returned;

/// A retried function with `impl Trait` on both sides.
#[renamed::retry(renamed::fault::Transient)]
pub fn lines(path: impl AsRef<Path>, _: &Returned) -> std::io::Result<impl Iterator<Item = u8>> {
    std::fs::read(&path).map(Vec::into_iter)
}

/// A struct that is a step, with a ready-made reader.
#[derive(Debug, serde::Serialize)]
pub struct Multiplier(pub i128, pub Vec<u8>);

#[renamed::step(skip(std::num::TryFromIntError))]
impl Multiplier {
    fn read(&self) -> impl renamed::Reader<Item = i128, Error = std::convert::Infallible> + use<> {
        renamed::iter(0..self.0)
    }

    fn process(&self, number: &i128) -> std::result::Result<u8, std::num::TryFromIntError> {
        u8::try_from(number * self.0)
    }

    fn write(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        std::io::Write::write_all(&mut self.1, bytes)
    }
}

/// A job, which another can call.
#[renamed::job]
pub async fn import(
    job: &renamed::Job,
    /// Documented.
    #[param(default = "in.csv")]
    input: PathBuf,
    #[param(default = 60 * 60)] seconds: u32,
    r#type: std::option::Option<renamed::chrono::NaiveDate>,
    #[cfg(any())] absent: DoesNotExist,
) -> renamed::JobResult {
    job.run(as_advertised::load(&input)).await?;
    job.run(with_everything(&input, 1, 2).key(format!("{type:?}"))).await?;
    let counted: usize = job.run(count(&[1, 2])).await?;
    job.run(greet().key(counted)).await?;
    job.run(Multiplier(seconds.into(), Vec::new())).await?;
    Ok(())
}

#[cfg(any())]
#[renamed::job]
async fn absent(job: DoesNotExist) {}

/// An argument may hide its step's name, and may borrow.
#[renamed::step(workers = 2, rate = "5/s")]
pub fn report(
    report: &Path,
    names: &[&str],
    note: std::option::Option<&str>,
) -> impl renamed::Pipeline {
    let length = names.len() + note.map_or(0, str::len);
    renamed::read(renamed::lines(report))
        .filter(move |line| line.len() > length)
        .write(|_: &String| Ok::<_, BadQuantity>(()))
}

/// Its schedule is checked without the feature `serve`.
#[renamed::job(schedule = "0 0 2 * * ?", zone = "Europe/Oslo")]
pub async fn nightly_report(job: &renamed::Job, file: PathBuf) -> renamed::JobResult {
    job.partition(0..2, |_| report(&file, &[], None)).await?;
    Ok(())
}
