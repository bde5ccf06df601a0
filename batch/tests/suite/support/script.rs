//! Stages that fail where a test tells them to, and remember their calls.

use super::*;
use std::{
    ops::RangeInclusive,
    sync::{Arc, Mutex},
};

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Planted {
    #[error("bad item {0}")]
    Bad(i64),
    #[error("flaky item {0}")]
    Flaky(i64),
    #[error("broken item {0}")]
    Broken(i64),
}

#[derive(Debug, thiserror::Error, Fault)]
pub enum StageError {
    #[error(transparent)]
    Planted(#[from] Planted),
    #[error(transparent)]
    Db(#[from] DbErr),
}

pub const ALWAYS: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Script(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    faults: Vec<(&'static str, i64, Planted, u32)>,
    calls: Vec<(&'static str, i64)>,
}

impl Script {
    /// Has `stage` fail on each of `ids`, `times` times.
    pub fn fail(
        self,
        stage: &'static str,
        ids: impl IntoIterator<Item = i64>,
        error: fn(i64) -> Planted,
        times: u32,
    ) -> Self {
        self.0
            .lock()
            .unwrap()
            .faults
            .extend(ids.into_iter().map(|id| (stage, id, error(id), times)));
        self
    }

    pub fn bad(self, stage: &'static str, ids: impl IntoIterator<Item = i64>) -> Self {
        self.fail(stage, ids, Planted::Bad, ALWAYS)
    }

    pub fn broken(self, stage: &'static str, id: i64) -> Self {
        self.fail(stage, [id], Planted::Broken, ALWAYS)
    }

    pub fn call(&self, stage: &'static str, id: i64) -> Result<(), Planted> {
        let mut lines = self.0.lock().unwrap();
        lines.calls.push((stage, id));
        let fault =
            lines.faults.iter_mut().find(|fault| (fault.0, fault.1) == (stage, id) && fault.3 > 0);
        fault.map_or(Ok(()), |(.., error, times)| {
            *times -= 1;
            Err(*error)
        })
    }

    pub fn calls(&self, stage: &str) -> Vec<i64> {
        self.0
            .lock()
            .unwrap()
            .calls
            .iter()
            .filter(|call| call.0 == stage)
            .map(|call| call.1)
            .collect()
    }

    /// Reads the numbers as the stage `read`.
    pub fn reader(&self, ids: RangeInclusive<i64>) -> Numbers {
        Numbers { script: self.clone(), next: *ids.start(), ids }
    }

    /// The stage `process`.
    pub fn processor(&self) -> impl Fn(&i64) -> Result<i64, Planted> + use<> {
        let script = self.clone();
        move |&id| script.call("process", id).map(|()| id)
    }

    /// The stage `write`: it inserts each item into `items`, and only then fails.
    pub fn writer(&self) -> impl AsyncFn(&[i64], &Tx) -> Result<(), StageError> + use<> {
        let script = self.clone();
        async move |ids: &[i64], tx: &Tx| {
            script.call("slice", ids[0])?;
            for &id in ids {
                add_row(tx, "items", id).await?;
                script.call("write", id)?;
            }
            Ok(())
        }
    }
}

pub struct Numbers {
    script: Script,
    ids: RangeInclusive<i64>,
    next: i64,
}

impl batch::Reader for Numbers {
    type Item = i64;
    type Error = Planted;

    fn name(&self) -> String {
        "numbers".to_owned()
    }

    async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        self.next = from.map_or(Ok(*self.ids.start()), Position::parse)?;
        Ok(())
    }

    async fn read(&mut self, record: &mut batch::Record<'_>) -> Option<Result<i64, Planted>> {
        let id = Some(self.next).filter(|id| self.ids.contains(id))?;
        self.next += 1;
        record.keep(id.to_string().as_bytes(), None);
        Some(self.script.call("read", id).map(|()| id))
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        Position::of(&self.next)
    }
}

/// Skips `Bad`, retries `Flaky` twice, and fails on `Broken`.
#[step(skip(Planted::Bad(..), limit = limit), retry(Planted::Flaky(..), limit = 2))]
pub fn load(last: i64, limit: u64, #[resource] script: &Script) -> impl Pipeline {
    read(script.reader(1..=last)).process(script.processor()).write(script.writer())
}

#[tasklet]
pub fn note(value: i64, #[resource] script: &Script) -> Result<(), Planted> {
    script.call("note", value)
}
