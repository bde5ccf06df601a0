//! Finds the records that make a write fail, by writing ever smaller parts of the chunk.

use super::{
    chunk::Chunk,
    error::{Halt, Rollback, StageError},
    interleave::run_stages,
    participants::Marks,
    retry::{Undo, retry},
    skips::{check_pending_skips, set_aside, skip},
    stage_env::StageEnv,
};
use crate::{
    fault::{self, BadItem, ForeignKeyViolation, StaleWrite, Transient},
    pipeline::erased::Stage,
    store::Transaction,
};
use std::ops::Range;

/// Runs stages over a chunk as one unit, so that a record gets through all of them or none.
pub struct Isolator<'a> {
    env: StageEnv<'a>,
    stages: &'a mut [Stage],
    /// False for a writer that cannot roll back, whose failed attempts are not undone.
    rolls_back: bool,
    /// Whether the first skip ends the writing, which leaves the later records untried.
    pub stops_at_skip: bool,
    /// The records that have been written successfully so far.
    written: Vec<usize>,
    marks_before: Marks,
}

impl<'a> Isolator<'a> {
    pub fn new(env: StageEnv<'a>, stages: &'a mut [Stage]) -> Result<Self, Halt> {
        let (rolls_back, marks_before) =
            (stages.iter().all(Stage::rolls_back), Marks::of(stages, env.step)?);
        Ok(Self {
            env,
            stages,
            rolls_back,
            stops_at_skip: false,
            written: Vec::new(),
            marks_before,
        })
    }

    /// Writes these records, and skips each one that fails alone.
    pub async fn write(
        mut self,
        chunk: &mut Chunk,
        mut records: Vec<usize>,
    ) -> Result<(), Rollback> {
        self.write_in_windows(chunk, &records).await?;
        let orphans = |chunk: &Chunk| chunk.skips.iter().filter(|skip| !skip.is_counted).count();
        let (final_skips, mut has_progressed) = (chunk.skips.len() - orphans(chunk), true);
        // A row may refer to a later row, so records that broke a foreign key are tried again as long as some succeed.
        while has_progressed && records.len() > 1 && orphans(chunk) > 0 {
            records = chunk.forget_skips(|skip| !skip.is_counted);
            // Alternating the direction resolves a chain of references in one pass, whichever way the chain points.
            if !chunk.keeps_order {
                records.reverse();
            }
            self.write_in_windows(chunk, &records).await?;
            if !chunk.keeps_order && chunk.skips.len() - orphans(chunk) > final_skips {
                chunk.keeps_order = true;
                return Err(Rollback::Rewrite);
            }
            has_progressed = orphans(chunk) < records.len();
        }
        Ok(check_pending_skips(self.env, chunk)?)
    }

    async fn write_in_windows(
        &mut self,
        chunk: &mut Chunk,
        records: &[usize],
    ) -> Result<(), Rollback> {
        let (mut search, skips) = (Bisection::over(records.len()), chunk.skips.len());
        while let Some(range) = search.window()
            && !(self.stops_at_skip && chunk.skips.len() > skips)
        {
            let (window, marks) = (&records[range.clone()], Marks::of(self.stages, self.env.step)?);
            let Some(mut failed) = self.try_window(chunk, window).await? else {
                self.written.extend(window);
                search.passed(range);
                continue;
            };
            if self.env.context.tx.is_some_and(|tx| tx.lost().is_some()) {
                return Err(Rollback::Rewrite);
            }
            let undo = if self.rolls_back { Undo::Transaction } else { Undo::Nothing };
            if failed.verdict.is_none() && retry(self.env, chunk, &mut failed, undo).await? {
                if self.rolls_back {
                    return Err(Rollback::Retry);
                }
                continue;
            }

            let stage = self.stages.iter().find(|stage| failed.is_of(stage));
            let recovery = stage.and_then(|stage| Some((stage, failed.recovery_for(stage)?)));
            let suspect = window.iter().position(|&record| Some(record) == failed.record);
            if recovery.is_none() && self.env.step.skip.allowance(&*failed.error).is_none() {
                let failure = Halt::from(self.env.describe(chunk).failure(&failed));
                if !self.may_find_record(window, &failed) {
                    return Err(failure.into());
                }
                // The step will fail in any case. The search continues only to name the record in the message.
                search.failed(range, suspect);
                self.undo_window(chunk, &marks).await.map_err(|_| failure)?;
                continue;
            }
            match (failed.culprit(), recovery) {
                (Some(_), Some((stage, recovery))) => chunk.plan_recovery(stage, failed, recovery),
                (Some(_), None) if failed.is_exhausted() && window.len() > 1 => {
                    skip(self.env, chunk, failed, true)?
                }
                _ if window.len() > 1 => search.failed(range, suspect),
                _ => {
                    self.skip_alone(chunk, StageError { record: Some(window[0]), ..failed })?;
                    search.skipped();
                }
            }
            self.undo_window(chunk, &marks).await?;
        }
        Ok(())
    }

    /// Skips a record that has failed alone. Unless its retries are spent, it may yet succeed in another transaction.
    fn skip_alone(&self, chunk: &mut Chunk, failed: StageError) -> Result<(), Halt> {
        let survives_rollback = failed.is_exhausted() || !self.rolls_back;
        let may_go_later = !survives_rollback && !self.stages.iter().any(Stage::overwrites);
        match may_go_later && fault::is::<ForeignKeyViolation>(&*failed.error) {
            true => set_aside(self.env, chunk, failed, survives_rollback),
            false => skip(self.env, chunk, failed, survives_rollback),
        }
    }

    /// Whether writing fewer records at once would show which of them has caused an error that no rule covers.
    fn may_find_record(&self, window: &[usize], failed: &StageError) -> bool {
        let error = &*failed.error;
        let is_a_records_fault = fault::is::<StaleWrite>(error)
            || (!fault::is::<Transient>(error)
                && (failed.record.is_some() || fault::is::<BadItem>(error)));
        self.rolls_back && window.len() > 1 && failed.culprit().is_none() && is_a_records_fault
    }

    /// The transaction, if a failed write has to be undone in it.
    fn transaction(&self) -> Option<&'a dyn Transaction> {
        self.env.context.tx.filter(|_| self.rolls_back)
    }

    /// Until a window has succeeded, a failure restarts the transaction, so a chunk without errors needs no savepoint.
    async fn try_window(
        &mut self,
        chunk: &mut Chunk,
        window: &[usize],
    ) -> Result<Option<StageError>, Rollback> {
        let with_savepoint = self.transaction().filter(|_| !self.written.is_empty());
        if let Some(tx) = with_savepoint {
            tx.savepoint().await?;
        }
        let failed = self.run_and_check(chunk, window).await?;
        if let (Some(tx), None) = (with_savepoint, &failed) {
            tx.release().await?;
        }
        Ok(failed)
    }

    /// Runs the stages.
    /// If a deferred constraint has already failed for this chunk, also checks the deferred constraints.
    async fn run_and_check(
        &mut self,
        chunk: &mut Chunk,
        window: &[usize],
    ) -> Result<Option<StageError>, Halt> {
        if let Some(failed) = run_stages(self.env, self.stages, chunk, window).await? {
            return Ok(Some(failed));
        }
        let checked = self.transaction().filter(|_| chunk.checks_each_write);
        let (Some(tx), Some(last)) = (checked, self.stages.last()) else { return Ok(None) };
        let Err(error) = tx.check_constraints().await else { return Ok(None) };
        let mut failed = StageError::of_transaction(error);
        if let [record] = *window {
            let (listed, store) = match last.passes_input_on {
                true => (last.wiring.input, last.wiring.store),
                false => (last.wiring.output, last.wiring.output),
            };
            let items = chunk.outputs[listed].of(record).iter().map(|entry| entry.item);
            (failed.record, failed.store, failed.items) = (Some(record), store, items.collect());
        }
        Ok(Some(failed))
    }

    async fn undo_window(&mut self, chunk: &mut Chunk, marks: &Marks) -> Result<(), Rollback> {
        if !self.rolls_back {
            return Ok(());
        }
        marks.rewind(self.stages, self.env.step).await?;
        let (Some(tx), Some(committer)) = (self.transaction(), self.env.committer) else {
            return Ok(());
        };
        if !self.written.is_empty() && tx.rollback_to_savepoint().await.is_ok() {
            return Ok(());
        }
        committer.undo_chunk().await;
        committer.begin().await?;
        if self.written.is_empty() {
            return Ok(());
        }
        // The error has ended the whole transaction, so the records that had succeeded are written again.
        self.marks_before.rewind(self.stages, self.env.step).await?;
        self.stages.iter().for_each(|stage| chunk.clear_output(stage.wiring.output));
        let failed = self.run_and_check(chunk, &self.written.clone()).await?;
        failed.map_or(Ok(()), |failed| Err(failed.error.into()))
    }
}

/// Chooses the window of records to try next: all of them, until a write fails.
struct Bisection {
    /// Every record before this index is written or skipped.
    next: usize,
    total: usize,
    /// A record in `next..failed_before` is known to fail.
    failed_before: usize,
    suspect: Option<usize>,
    /// The size of a window while no failure is being looked for.
    stride: usize,
    last_skip: usize,
}

impl Bisection {
    fn over(total: usize) -> Self {
        Self { next: 0, total, failed_before: 0, suspect: None, stride: total, last_skip: 0 }
    }

    fn window(&self) -> Option<Range<usize>> {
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

    /// `suspect` is the writer's hint, as an offset into the window.
    fn failed(&mut self, window: Range<usize>, suspect: Option<usize>) {
        (self.failed_before, self.suspect) =
            (window.end, suspect.map(|offset| window.start + offset));
    }

    /// Moves past a skipped record. The next bad record is expected at about the same distance as between the last two.
    fn skipped(&mut self) {
        self.stride = (self.next - self.last_skip).max(1);
        self.next += 1;
        (self.last_skip, self.failed_before, self.suspect) = (self.next, 0, None);
    }
}

#[cfg(test)]
mod tests {
    use super::Bisection;

    /// Runs a search, and returns the skipped records and the number of writes.
    fn search(
        total: usize,
        bad: &[usize],
        hint: impl Fn(usize) -> Option<usize>,
    ) -> (Vec<usize>, usize) {
        let (mut search, mut skipped, mut writes) = (Bisection::over(total), Vec::new(), 0);
        while let Some(window) = search.window() {
            writes += 1;
            match window.clone().position(|record| bad.contains(&record)) {
                None => search.passed(window),
                Some(offset) if window.len() > 1 => search.failed(window, hint(offset)),
                Some(_) => {
                    skipped.push(window.start);
                    search.skipped();
                }
            }
        }
        (skipped, writes)
    }

    #[test]
    fn a_chunk_without_a_bad_record_takes_one_write() {
        assert_eq!(search(1000, &[], Some), (vec![], 1));
    }

    #[test]
    fn exactly_the_bad_records_are_skipped_whether_the_hint_is_right_wrong_or_missing() {
        for set in 0..1_u32 << 8 {
            let bad: Vec<_> = (0..8).filter(|record| set >> record & 1 == 1).collect();
            for hint in [Some, |_| Some(0), |_| None] {
                assert_eq!(search(8, &bad, hint).0, bad);
            }
        }
    }

    #[test]
    fn one_bad_record_in_a_thousand_takes_few_writes() {
        for bad in 0..1000 {
            assert!(search(1000, &[bad], |_| None).1 <= 20, "{bad} without a hint");
            assert!(search(1000, &[bad], Some).1 <= 9, "{bad} with a hint");
        }
    }
}
