//! Runs one stage over some of a chunk's records.

use super::{
    Halt, catching,
    chunk::{Chunk, Spot, StandIn},
    faults::{Retried, Run, Trouble},
};
use crate::{
    BoxError, Context, Event, IdempotencyKey, Moment, Phase, fault,
    pipeline::erased::{Entry, Stage, Work, gather},
    rules::Verdict,
};
use std::{any::TypeId, sync::Arc};

/// A stage's input, and how far the stage has come in it.
struct Cursor {
    todo: Vec<Entry>,
    done: usize,
}

impl Cursor {
    fn new(stage: &mut Stage, chunk: &Chunk, window: &[usize]) -> Self {
        let mut todo = chunk.input(stage.wiring, window);
        stage
            .routes
            .iter()
            .for_each(|route| route(&*chunk.outputs[stage.wiring.store].items, &mut todo));
        if let Work::Items(processor) = &mut stage.work {
            processor.reset();
        }
        Self { todo, done: 0 }
    }
}

impl Run<'_> {
    /// Runs a per-item stage whose failures need no rollback: each is skipped, or ends the step.
    pub async fn each_item(
        &self,
        stage: &mut Stage,
        chunk: &mut Chunk,
        window: &[usize],
    ) -> Result<(), Halt> {
        let mut cursor = Cursor::new(stage, chunk, window);
        let mark = chunk.outputs[stage.wiring.output].start(window, chunk.records.len());
        while let Some(trouble) = self.advance(stage, chunk, &mut cursor).await? {
            self.skip(chunk, trouble, true)?;
        }
        chunk.outputs[stage.wiring.output].index_since(mark);
        Ok(())
    }

    /// Runs any stage up to its first trouble.
    pub async fn until_trouble(
        &self,
        stage: &mut Stage,
        chunk: &mut Chunk,
        window: &[usize],
    ) -> Result<Option<Trouble>, Halt> {
        let mut cursor = Cursor::new(stage, chunk, window);
        let mark = chunk.outputs[stage.wiring.output].start(window, chunk.records.len());
        let trouble = match stage.work {
            Work::Items(_) => self.advance(stage, chunk, &mut cursor).await?,
            Work::Slices(_) => self.write(stage, chunk, cursor.todo).await?,
        };
        chunk.outputs[stage.wiring.output].index_since(mark);
        Ok(trouble)
    }

    /// Goes on with a per-item stage. Unless it uses the transaction, it is retried in place.
    async fn advance(
        &self,
        stage: &mut Stage,
        chunk: &mut Chunk,
        cursor: &mut Cursor,
    ) -> Result<Option<Trouble>, Halt> {
        while let Some(&entry) = cursor.todo.get(cursor.done) {
            if chunk.is_skipped(entry.record) {
                cursor.done += 1;
                continue;
            }
            if chunk.stand_ins.contains_key(&chunk.spot(stage.wiring, entry)) {
                match self.stand_in(stage, chunk, entry).await? {
                    None => cursor.done += 1,
                    trouble => return Ok(trouble),
                }
                continue;
            }
            let Err(error) = self.call(stage, chunk, cursor).await? else { continue };
            let entry = cursor.todo[cursor.done];
            let mut trouble = trouble_with(stage, chunk, entry, error);
            self.tell_of_error(chunk, &trouble).await?;
            if stage.phase() == Phase::Write && self.needs_no_rollback(&*trouble.error) {
                let class = fault::builtin_name(&*trouble.error).unwrap_or(stage.error_type);
                let (step, place) = (&self.faults.scope.step, self.place(chunk, entry.record));
                tracing::warn!("{step}: {place}: failed with {class}, and counts as written");
                chunk.ends(stage.wiring).1.entries.push(entry);
                cursor.done += 1;
                continue;
            }
            if stage.uses_transaction() {
                return Ok(Some(trouble));
            }
            match self.retry(chunk, &mut trouble, None).await? {
                Verdict::RetryIn(delay) => self.faults.scope.wait(delay).await?,
                Verdict::Spent(Some(recovery)) if recovery.fits(stage.shape, &*trouble.error) => {
                    chunk
                        .stand_ins
                        .insert(trouble.spot, StandIn::Call(recovery, Arc::new(trouble.error)));
                }
                Verdict::Spent(_) | Verdict::NotRetried => return Ok(Some(trouble)),
            }
        }
        Ok(None)
    }

    async fn call(
        &self,
        stage: &mut Stage,
        chunk: &mut Chunk,
        cursor: &mut Cursor,
    ) -> Result<Result<(), BoxError>, Halt> {
        let (wiring, phase, start) = (stage.wiring, stage.phase(), cursor.done);
        let key = self.key_for(stage, chunk);
        let made_in = if stage.passes_input_on { wiring.store } else { wiring.output };
        let Work::Items(processor) = &mut stage.work else { unreachable!("not a per-item stage") };
        let is_watched = self.faults.listeners.watch_calls(phase);
        // Any item may have a stand-in, so with one about, items go singly.
        let goes_singly =
            !chunk.stand_ins.is_empty() || (is_watched && !processor.takes_whole_chunks());
        let until = if goes_singly { start + 1 } else { cursor.todo.len() };
        let made = chunk.outputs[wiring.output].entries().len();
        if is_watched {
            self.tell_of_items(
                Moment::Before(phase),
                chunk,
                wiring.store,
                &cursor.todo[start..until],
            )
            .await?;
        }
        let (input, outlet) = chunk.ends(wiring);
        let context = Context { key: key.as_ref(), ..self.context };
        let running =
            processor.run(input, &cursor.todo[..until], &mut cursor.done, outlet, &context);
        let result = catching(running).await;
        let result =
            result.map_err(|panic| panic.at(self.place(chunk, cursor.todo[cursor.done].record)))?;
        if is_watched {
            self.tell_of_items(
                Moment::After(phase),
                chunk,
                made_in,
                &chunk.outputs[wiring.output].entries()[made..],
            )
            .await?;
        }
        Ok(result)
    }

    fn key_for(&self, stage: &Stage, chunk: &Chunk) -> Option<IdempotencyKey> {
        stage
            .needs_key()
            .then(|| IdempotencyKey::new(&self.context, stage.wiring.output, chunk.records_before))
    }

    async fn tell_of_items(
        &self,
        moment: Moment,
        chunk: &Chunk,
        store: usize,
        entries: &[Entry],
    ) -> Result<(), Halt> {
        for entry in entries {
            let event = Event::new(Context { tx: None, ..self.context })
                .with_item(&*chunk.outputs[store].items, entry.item);
            self.faults
                .listeners
                .tell(moment, event)
                .await
                .map_err(|failure| failure.at(self.place(chunk, entry.record)))?;
        }
        Ok(())
    }

    /// Calls `recover` in the stage's place. Its own error goes to the skip rules.
    async fn stand_in(
        &self,
        stage: &Stage,
        chunk: &mut Chunk,
        entry: Entry,
    ) -> Result<Option<Trouble>, Halt> {
        let spot = chunk.spot(stage.wiring, entry);
        let output = match &chunk.stand_ins[&spot] {
            StandIn::Done => Box::new(()),
            StandIn::Call(recovery, error) => {
                let item = chunk.outputs[stage.wiring.store].items.at(entry.item);
                let recovered = catching(recovery.call(item, &***error)).await;
                match recovered.map_err(|panic| panic.at(self.place(chunk, entry.record)))? {
                    Ok(output) => output,
                    Err(error) => {
                        let trouble = trouble_with(stage, chunk, entry, error);
                        return Ok(Some(Trouble { retried: Retried::Spent, ..trouble }));
                    }
                }
            }
        };
        if stage.shape.1 == TypeId::of::<()>() {
            chunk.stand_ins.insert(spot, StandIn::Done);
        }
        let (_, outlet) = chunk.ends(stage.wiring);
        match &stage.work {
            Work::Items(processor) => processor.accept(output, entry, outlet),
            Work::Slices(_) => outlet.entries.push(entry),
        }
        Ok(None)
    }

    /// Gives a writer its items as one slice.
    async fn write(
        &self,
        stage: &mut Stage,
        chunk: &mut Chunk,
        mut entries: Vec<Entry>,
    ) -> Result<Option<Trouble>, Halt> {
        let wiring = stage.wiring;
        if !chunk.stand_ins.is_empty() {
            let has_stand_in =
                |entry: &mut Entry| chunk.stand_ins.contains_key(&chunk.spot(wiring, *entry));
            for entry in entries.extract_if(.., has_stand_in).collect::<Vec<_>>() {
                if let Some(trouble) = self.stand_in(stage, chunk, entry).await? {
                    return Ok(Some(trouble));
                }
            }
        }
        entries.sort_by_key(|entry| entry.item);
        let key =
            self.key_for(stage, chunk).inspect(|key| key.point_at(&entries, 0..entries.len()));
        let context = Context { key: key.as_ref(), ..self.context };
        let (Some(&first), Some(&last), Work::Slices(writer)) =
            (entries.first(), entries.last(), &mut stage.work)
        else {
            return Ok(None);
        };
        let (items, outlet) = chunk.ends(wiring);
        let (places, made) = (gather(items, &entries, true), outlet.items.length());
        let event = Event {
            items: Some((items, places.start, places.end)),
            ..Event::new(Context { tx: None, ..self.context })
        };
        let written = async {
            self.faults.listeners.tell(Moment::Before(Phase::Write), event).await?;
            let written = catching(writer.write(items, places, outlet.items, &context)).await?;
            if written.is_ok() {
                self.faults.listeners.tell(Moment::After(Phase::Write), event).await?;
            }
            Ok::<_, crate::Failure>(written)
        };
        let written = written.await;
        gather(items, &entries, false);
        let (error, suspect) = match written {
            Ok(Ok(())) if !stage.passes_input_on => {
                outlet
                    .entries
                    .extend((made..).zip(entries).map(|(item, entry)| Entry { item, ..entry }));
                return Ok(None);
            }
            Ok(Ok(())) => {
                outlet.entries.extend(entries);
                return Ok(None);
            }
            Ok(Err(failed)) => failed,
            Err(failure) => return Err(failure.at(self.place_of_chunk(chunk)).into()),
        };
        let alone = (first.record == last.record).then_some(first.record);
        let stage_id = wiring.output;
        let trouble = Trouble {
            error_type: stage.error_type,
            spot: alone.map_or(Spot::Several { stage: stage_id }, |record| Spot::Record {
                stage: stage_id,
                record,
            }),
            record: alone.or_else(|| Some(entries.get(suspect?)?.record)),
            store: wiring.store,
            items: alone
                .map(|_| entries.iter().map(|entry| entry.item).collect())
                .unwrap_or_default(),
            ..Trouble::of_chunk(error)
        };
        self.tell_of_error(chunk, &trouble).await?;
        Ok(Some(trouble))
    }
}

fn trouble_with(stage: &Stage, chunk: &Chunk, entry: Entry, error: BoxError) -> Trouble {
    Trouble {
        error,
        error_type: stage.error_type,
        phase: stage.phase(),
        spot: chunk.spot(stage.wiring, entry),
        record: Some(entry.record),
        store: stage.wiring.store,
        items: vec![entry.item],
        retried: Retried::NotYet,
    }
}
