//! Narrows a failed write down to the records that fail alone.

use super::{
    Halt,
    chunk::{Chunk, Spot, StandIn},
    commit::Setback,
    faults::{Faults, Retried, Run, Trouble},
};
use crate::{
    Position,
    fault::{self, BadItem, ForeignKeyViolation, StaleWrite, Transient},
    pipeline::erased::{Entry, Stage},
    rules::{Recovery, Verdict},
};
use std::{ops::Range, sync::Arc};

/// Chooses which records to try next: all of them, until a write fails.
struct Windows {
    /// Everything before this is settled.
    next: usize,
    total: usize,
    /// A failure lies between `next` and this.
    failed_before: usize,
    suspect: Option<usize>,
    /// The size of a window while no failure is being looked for.
    stride: usize,
    last_skip: usize,
}

impl Windows {
    fn over(total: usize) -> Self {
        Self { next: 0, total, failed_before: 0, suspect: None, stride: total, last_skip: 0 }
    }

    fn current(&self) -> Option<Range<usize>> {
        let size = match self.suspect {
            Some(suspect) if suspect >= self.next => suspect - self.next,
            _ if self.failed_before > self.next => (self.failed_before - self.next) / 2,
            _ => self.stride,
        };
        (self.next < self.total).then(|| self.next..self.total.min(self.next + size.max(1)))
    }

    fn passed(&mut self, window: Range<usize>) {
        self.next = window.end;
        self.stride = self.total.min(self.stride * 4);
    }

    fn failed(&mut self, window: Range<usize>, suspect: Option<usize>) {
        (self.failed_before, self.suspect) = (window.end, suspect);
    }

    /// Expects the next bad record about as far off as this one was from the last.
    fn skipped(&mut self) {
        self.stride = (self.next - self.last_skip).max(1);
        self.next += 1;
        (self.last_skip, self.failed_before, self.suspect) = (self.next, 0, None);
    }
}

/// Runs stages over a chunk as one unit, so that a record gets through all of them or none.
pub struct Narrowing<'a> {
    pub run: Run<'a>,
    pub stages: &'a mut [Stage],
    /// False for a writer that cannot roll back, whose failed attempts are not undone.
    pub rolls_back: bool,
    pub durable: bool,
}

/// What has got through so far.
struct Settled {
    records: Vec<usize>,
    first_marks: Marks,
}

impl Narrowing<'_> {
    pub async fn settle(
        mut self,
        chunk: &mut Chunk,
        mut records: Vec<usize>,
    ) -> Result<(), Setback> {
        let mut settled =
            Settled { records: Vec::new(), first_marks: Marks::of(self.stages, self.run.faults)? };
        let mut is_first_pass = true;
        loop {
            self.pass(chunk, &records, &mut settled).await?;
            // A row may refer to a later one, so orphans get another turn while any progress is made.
            let orphans = chunk.skips.iter().filter(|skip| !skip.admitted).count();
            if orphans == 0 || records.len() == 1 || (orphans == records.len() && !is_first_pass) {
                return Ok(self.run.admit_pending(chunk)?);
            }
            records = chunk.forget_skips(|skip| !skip.admitted);
            // Turning round gets a chain of references through in one pass, whichever way it points.
            records.reverse();
            is_first_pass = false;
        }
    }

    async fn pass(
        &mut self,
        chunk: &mut Chunk,
        records: &[usize],
        settled: &mut Settled,
    ) -> Result<(), Setback> {
        let mut windows = Windows::over(records.len());
        while let Some(range) = windows.current() {
            let window = &records[range.clone()];
            let marks = Marks::of(self.stages, self.run.faults)?;
            let Some(mut trouble) = self.try_window(chunk, window, settled).await? else {
                settled.records.extend(window);
                windows.passed(range);
                continue;
            };
            if self.run.context.tx.is_some_and(|tx| tx.lost().is_some()) {
                return Err(Setback::Again);
            }
            let verdict = match trouble.retried {
                Retried::NotYet => self.run.retry(chunk, &mut trouble, None).await?,
                Retried::NotCovered | Retried::Exhausted => Verdict::NotRetried,
            };
            let recovery = match verdict {
                Verdict::RetryIn(delay) if self.rolls_back => return Err(Setback::RetryIn(delay)),
                Verdict::RetryIn(delay) => {
                    self.run.faults.scope.wait(delay).await?;
                    continue;
                }
                Verdict::Exhausted(recovery) => {
                    recovery.filter(|recovery| self.fits(recovery, &trouble))
                }
                Verdict::NotRetried => None,
            };
            if recovery.is_none() && self.run.faults.skip.allowance(&*trouble.error).is_none() {
                let failure = self.run.fail(chunk, &trouble);
                if !self.may_find_record(window, &trouble) {
                    return Err(failure.into());
                }
                // The step is bound to fail, and goes on only to name the record.
                let suspect = window.iter().position(|&record| Some(record) == trouble.record);
                windows.failed(range.clone(), suspect.map(|offset| range.start + offset));
                self.undo(chunk, &marks, settled).await.map_err(|_| failure)?;
                continue;
            }

            let is_spent = trouble.retried == Retried::Exhausted;
            match (trouble.culprit(), recovery) {
                (Some(record), Some(recovery)) => {
                    self.arrange_recovery(chunk, record, trouble, &recovery)
                }
                (Some(_), None) if is_spent && window.len() > 1 => {
                    self.run.skip(chunk, trouble, true)?
                }
                _ if window.len() > 1 => {
                    let suspect = window.iter().position(|&record| Some(record) == trouble.record);
                    windows.failed(range.clone(), suspect.map(|offset| range.start + offset));
                }
                _ => {
                    trouble.record = Some(window[0]);
                    let lasting = is_spent || !self.rolls_back;
                    let may_go_later = !lasting && !self.stages.iter().any(Stage::overwrites);
                    if may_go_later && fault::is::<ForeignKeyViolation>(&*trouble.error) {
                        self.run.set_aside(chunk, trouble, lasting)?;
                    } else {
                        self.run.skip(chunk, trouble, lasting)?;
                    }
                    windows.skipped();
                }
            }
            self.undo(chunk, &marks, settled).await?;
        }
        Ok(())
    }

    /// Whether writing fewer records at once would show which of them has caused an error that no rule covers.
    fn may_find_record(&self, window: &[usize], trouble: &Trouble) -> bool {
        let error = &*trouble.error;
        let is_a_records_fault = trouble.record.is_some()
            || fault::is::<BadItem>(error)
            || fault::is::<StaleWrite>(error);
        self.rolls_back
            && window.len() > 1
            && trouble.culprit().is_none()
            && is_a_records_fault
            && (fault::is::<StaleWrite>(error) || !fault::is::<Transient>(error))
    }

    /// The first write needs no savepoint, so a clean chunk never pays for one.
    async fn try_window(
        &mut self,
        chunk: &mut Chunk,
        window: &[usize],
        settled: &Settled,
    ) -> Result<Option<Trouble>, Setback> {
        let guard = self.run.context.tx.filter(|_| self.rolls_back && !settled.records.is_empty());
        if let Some(tx) = guard {
            tx.savepoint().await?;
        }
        let trouble = self.run_stages(chunk, window).await?;
        if let (Some(tx), None) = (guard, &trouble) {
            tx.release().await?;
        }
        Ok(trouble)
    }

    async fn run_stages(
        &mut self,
        chunk: &mut Chunk,
        window: &[usize],
    ) -> Result<Option<Trouble>, Halt> {
        if let Some(trouble) = self.run.in_order(self.stages, chunk, window).await? {
            return Ok(Some(trouble));
        }
        let checked = self.run.context.tx.filter(|_| self.rolls_back && chunk.checks_each_write);
        let (Some(tx), Some(last)) = (checked, self.stages.last()) else { return Ok(None) };
        let Err(error) = tx.check_constraints().await else { return Ok(None) };
        let mut trouble = Trouble::of_chunk(error);
        if let [record] = *window {
            let (listed, store) = match last.passes_input_on {
                true => (last.wiring.input, last.wiring.store),
                false => (last.wiring.output, last.wiring.output),
            };
            let written = chunk.outputs[listed].of(record);
            trouble.store = store;
            trouble.items = written.iter().map(|entry| entry.item).collect();
            trouble.record = Some(record);
        }
        Ok(Some(trouble))
    }

    async fn undo(
        &mut self,
        chunk: &mut Chunk,
        marks: &Marks,
        settled: &Settled,
    ) -> Result<(), Setback> {
        if !self.rolls_back {
            return Ok(());
        }
        marks.rewind(self.stages, self.run.faults)?;
        let Some(tx) = self.run.tx else { return Ok(()) };
        if !settled.records.is_empty() && tx.inner.rollback_to_savepoint().await.is_ok() {
            return Ok(());
        }
        tx.undo_chunk().await;
        tx.begin(self.durable).await?;
        if settled.records.is_empty() {
            return Ok(());
        }
        // The error ended the whole transaction, so what had got through is written again.
        settled.first_marks.rewind(self.stages, self.run.faults)?;
        self.stages.iter().for_each(|stage| chunk.clear_output(stage.wiring.output));
        let trouble = self.run_stages(chunk, &settled.records).await?;
        trouble.map_or(Ok(()), |trouble| Err(trouble.error.into()))
    }

    fn stage_at(&self, spot: Spot) -> Option<&Stage> {
        let (Spot::Several { stage } | Spot::Record { stage, .. } | Spot::Item { stage, .. }) =
            spot
        else {
            return None;
        };
        self.stages.iter().find(|candidate| candidate.wiring.output == stage)
    }

    fn fits(&self, recovery: &Recovery, trouble: &Trouble) -> bool {
        self.stage_at(trouble.spot).is_some_and(|stage| recovery.fits(stage.shape, &*trouble.error))
    }

    fn arrange_recovery(
        &self,
        chunk: &mut Chunk,
        record: usize,
        trouble: Trouble,
        recovery: &Arc<Recovery>,
    ) {
        let Some(stage) = self.stage_at(trouble.spot) else { return };
        let error = Arc::new(trouble.error);
        for item in trouble.items {
            let spot = chunk.spot(stage.wiring, Entry { item, record });
            chunk.stand_ins.insert(spot, StandIn::Call(recovery.clone(), error.clone()));
        }
    }
}

/// What a rollback goes back to outside the database: each file's length, and each stage's state.
pub struct Marks {
    writers: Vec<u64>,
    state: Option<Position>,
    scans: Vec<Position>,
}

impl Marks {
    pub fn of(stages: &mut [Stage], faults: &Faults) -> Result<Self, Halt> {
        // With nothing to run again, the state has to stay as the stages have left it.
        let state = if stages.is_empty() { None } else { faults.capture_state()? };
        let scans = stages.iter().filter_map(|stage| Some(stage.state.as_ref()?.capture()));
        Ok(Self {
            scans: scans.collect::<Result<_, _>>()?,
            writers: stages
                .iter_mut()
                .filter_map(Stage::writer)
                .map(|writer| writer.mark())
                .collect(),
            state,
        })
    }

    pub fn rewind(&self, stages: &mut [Stage], faults: &Faults) -> Result<(), Halt> {
        let mut scans = stages.iter().filter_map(|stage| stage.state.as_ref()).zip(&self.scans);
        scans.try_for_each(|(scan, state)| scan.restore(state))?;
        let mut writers = stages.iter_mut().filter_map(Stage::writer).zip(&self.writers);
        writers.try_for_each(|(writer, &mark)| writer.rewind(mark))?;
        Ok(faults.restore_state(self.state.as_ref())?)
    }
}
