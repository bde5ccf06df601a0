//! Runs a reader or a writer on its own.

use super::*;
use batch::{ChunkStep, Class, Limit, Reader, SkipRule, Writer, store::MemoryRepository};
use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

pub struct Parsed<T> {
    pub ran: Ran,
    pub rows: Vec<T>,
    /// Each reject's line, record and message.
    pub rejects: Vec<(u64, String, String)>,
}

impl<T> Parsed<T> {
    /// The rows of a step that has completed without skips.
    #[track_caller]
    pub fn all(self) -> Vec<T> {
        self.ran.completed();
        assert_eq!(self.rejects, []);
        self.rows
    }

    pub fn causes(&self) -> Vec<&str> {
        self.rejects.iter().map(|(.., message)| &**message).collect()
    }
}

/// A step of chunk 2 that skips every bad item.
pub fn lenient(
    pipeline: impl Pipeline,
) -> ChunkStep<impl FnOnce(&batch::Resources) -> Result<batch::Plan, BoxError>> {
    let rule = SkipRule::new([Class::of::<BadItem>()]).limit(Limit::Unlimited);
    ChunkStep::new("step", move |_: &_| Ok(pipeline.plan().skip(rule))).chunk(2)
}

/// A pipeline that adds what it reads to `rows`.
pub fn collect<R>(reader: R, rows: &Arc<Mutex<Vec<R::Item>>>) -> impl Pipeline + use<R>
where
    R: Reader<Item: Clone, Error = batch::ReadError>,
{
    let rows = rows.clone();
    read(reader).write(move |chunk: &[R::Item]| {
        Ok::<_, Planted>(rows.lock().unwrap().extend_from_slice(chunk))
    })
}

async fn run_alone<T>(
    pipeline: impl Pipeline,
    options: &[&str],
    rows: impl FnOnce() -> Vec<T>,
) -> Parsed<T> {
    let (repository, options) =
        (MemoryRepository::default(), options.iter().map(|option| format!("step.{option}")));
    let options: Vec<_> = options.collect();
    let launcher = Launcher::new(repository.clone())
        .settings(settings(&options.iter().map(|text| &**text).collect::<Vec<_>>()));
    let ran = run_with(launcher, lenient(pipeline)).await;
    let rejects = repository
        .database()
        .rejects(&ran.0.execution.instance.uuid, "step", 0, 100)
        .await
        .unwrap();
    let shown = |reject: Reject| {
        (
            reject.line.unwrap_or(reject.number),
            String::from_utf8(reject.record).unwrap(),
            reject.message,
        )
    };
    Parsed { ran, rows: rows(), rejects: rejects.into_iter().map(shown).collect() }
}

pub async fn read_all<R>(reader: R, options: &[&str]) -> Parsed<R::Item>
where
    R: Reader<Item: Clone, Error = batch::ReadError>,
{
    let rows = Arc::default();
    run_alone(collect(reader, &rows), options, || rows.lock().unwrap().clone()).await
}

/// Reads a file of this name and content.
pub async fn parse<R>(
    name: &str,
    content: impl AsRef<[u8]>,
    options: &[&str],
    reader: impl FnOnce(PathBuf) -> R,
) -> Parsed<R::Item>
where
    R: Reader<Item: Clone, Error = batch::ReadError>,
{
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    read_all(reader(folder.path().join(name)), options).await
}

pub async fn write_all<T: Debug + Send + 'static>(
    items: Vec<T>,
    writer: impl Writer<T, Error = batch::WriteError>,
) -> Parsed<()> {
    run_alone(read(iter(items)).write(writer), &[], Vec::new).await
}

/// The bytes of a file of this name, as the one row.
pub async fn written<T: Debug + Send + 'static, W>(
    name: &str,
    items: impl Into<Vec<T>>,
    writer: impl FnOnce(PathBuf) -> W,
) -> Parsed<Vec<u8>>
where
    W: Writer<T, Error = batch::WriteError>,
{
    let folder = tempfile::tempdir().unwrap();
    let Parsed { ran, rejects, .. } =
        write_all(items.into(), writer(folder.path().join(name))).await;
    Parsed { ran, rejects, rows: std::fs::read(folder.path().join(name)).into_iter().collect() }
}

impl Parsed<Vec<u8>> {
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(
            self.rows.first().unwrap_or_else(|| panic!("{:?}", self.ran.0.execution.failure)),
        )
        .unwrap()
    }
}

/// The names in a folder, in order.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn day(text: &str) -> NaiveDate {
    text.parse().unwrap()
}

pub fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}
