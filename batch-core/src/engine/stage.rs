//! Runs one stage over some of a chunk's records.

use super::{
    Halt, catching,
    chunk::{Chunk, Spot, StandIn},
    faults::{Retried, Run, Trouble},
};
use crate::{
    BoxError, Context, Event, IdempotencyKey, Moment, Phase, fault,
    pipeline::erased::{Entry, Stage, Work, gather},
    rules::{Tries, Verdict},
};
use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

/// A stage's input, and how far the stage has come in it.
struct Cursor {
    todo: Vec<Entry>,
    done: usize,
    /// Of the calls that were made at once, by their places in `todo`.
    answers: HashMap<usize, Result<Answer, Halt>>,
}

pub enum Answer {
    Output(Box<dyn Any>),
    Failed(Fate),
}

/// What comes of a failed call.
pub enum Fate {
    CountsAsWritten,
    Judged(Trouble, Verdict),
}

/// The items of these records that a stage takes.
pub fn input_of(stage: &Stage, chunk: &Chunk, window: &[usize]) -> Vec<Entry> {
    let mut todo = chunk.input(stage.wiring, window);
    stage
        .routes
        .iter()
        .for_each(|route| route(&*chunk.outputs[stage.wiring.store].items, &mut todo));
    todo
}

impl Cursor {
    fn new(stage: &mut Stage, todo: Vec<Entry>) -> Self {
        if let Work::Items(processor) = &mut stage.work {
            processor.reset();
        }
        Self { todo, done: 0, answers: HashMap::new() }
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
        let mut cursor = Cursor::new(stage, input_of(stage, chunk, window));
        let mark = chunk.outputs[stage.wiring.output].start(window, chunk.records.len());
        cursor.answers = self.call_at_once(stage, chunk, &cursor.todo).await;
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
        let todo = input_of(stage, chunk, window);
        let mark = chunk.outputs[stage.wiring.output].start(window, chunk.records.len());
        let trouble = self.give(stage, chunk, todo).await?;
        chunk.outputs[stage.wiring.output].index_since(mark);
        Ok(trouble)
    }

    /// Runs any stage on these of its entries, up to its first trouble.
    pub(super) async fn give(
        &self,
        stage: &mut Stage,
        chunk: &mut Chunk,
        todo: Vec<Entry>,
    ) -> Result<Option<Trouble>, Halt> {
        match stage.work {
            Work::Items(_) => {
                let mut cursor = Cursor::new(stage, todo);
                self.advance(stage, chunk, &mut cursor).await
            }
            Work::Slices(_) => self.write(stage, chunk, todo).await,
        }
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
            let fate = match cursor.answers.remove(&cursor.done).transpose()? {
                Some(Answer::Output(output)) => {
                    self.accept(stage, chunk, entry, output).await?;
                    cursor.done += 1;
                    continue;
                }
                Some(Answer::Failed(fate)) => fate,
                None => match self.call(stage, chunk, cursor).await? {
                    Ok(()) => continue,
                    Err(error) => {
                        self.weigh_in_turn(stage, chunk, cursor.todo[cursor.done], error).await?
                    }
                },
            };
            match fate {
                Fate::CountsAsWritten => {
                    chunk.ends(stage.wiring).1.entries.push(cursor.todo[cursor.done]);
                    cursor.done += 1;
                }
                Fate::Judged(_, Verdict::RetryIn(delay)) => self.faults.scope.wait(delay).await?,
                Fate::Judged(trouble, Verdict::Exhausted(Some(recovery)))
                    if recovery.fits(stage.shape, &*trouble.error) =>
                {
                    chunk
                        .stand_ins
                        .insert(trouble.spot, StandIn::Call(recovery, Arc::new(trouble.error)));
                }
                Fate::Judged(trouble, _) => return Ok(Some(trouble)),
            }
        }
        Ok(None)
    }

    async fn weigh_in_turn(
        &self,
        stage: &Stage,
        chunk: &mut Chunk,
        entry: Entry,
        error: BoxError,
    ) -> Result<Fate, Halt> {
        let spot = chunk.spot(stage.wiring, entry);
        let mut tries = chunk.tries.remove(&spot).unwrap_or_default();
        let fate = self.weigh(stage, chunk, entry, error, &mut tries).await?;
        chunk.note_attempt(
            spot,
            tries,
            if let Fate::Judged(_, verdict) = &fate { Some(verdict) } else { None },
        );
        Ok(fate)
    }

    /// Tells the listeners of a failed call. The retry rules see it here unless the stage uses the transaction.
    pub(super) async fn weigh(
        &self,
        stage: &Stage,
        chunk: &Chunk,
        entry: Entry,
        error: BoxError,
        tries: &mut Tries,
    ) -> Result<Fate, Halt> {
        let mut trouble = trouble_with(stage, chunk, entry, error);
        self.tell_of_error(chunk, &trouble).await?;
        if stage.phase() == Phase::Write && self.needs_no_rollback(&*trouble.error) {
            let class = fault::builtin_name(&*trouble.error).unwrap_or(stage.error_type);
            let (step, place) = (&self.faults.scope.step, self.place(chunk, entry.record));
            tracing::warn!("{step}: {place}: failed with {class}, and counts as written");
            return Ok(Fate::CountsAsWritten);
        }
        let verdict = match stage.uses_transaction() || stage.state.is_some() {
            true => Verdict::NotRetried,
            false => self.judge(chunk, &mut trouble, tries, None).await?,
        };
        Ok(Fate::Judged(trouble, verdict))
    }

    /// Emits what a call has returned before its turn.
    async fn accept(
        &self,
        stage: &Stage,
        chunk: &mut Chunk,
        entry: Entry,
        output: Box<dyn Any>,
    ) -> Result<(), Halt> {
        let made = chunk.outputs[stage.wiring.output].entries().len();
        if let Work::Items(processor) = &stage.work {
            processor.accept(output, entry, chunk.ends(stage.wiring).1);
        }
        self.tell_of_outputs(stage, chunk, made).await
    }

    async fn tell_of_outputs(
        &self,
        stage: &Stage,
        chunk: &Chunk,
        since: usize,
    ) -> Result<(), Halt> {
        let made_in = if stage.passes_input_on { stage.wiring.store } else { stage.wiring.output };
        let made = &chunk.outputs[stage.wiring.output].entries()[since..];
        self.tell_of_items(Moment::After(stage.phase()), chunk, made_in, made).await
    }

    async fn call(
        &self,
        stage: &mut Stage,
        chunk: &mut Chunk,
        cursor: &mut Cursor,
    ) -> Result<Result<(), BoxError>, Halt> {
        let (wiring, phase, start) = (stage.wiring, stage.phase(), cursor.done);
        let key = self.key_for(stage, chunk);
        let is_held_back = stage.is_throttled() && self.faults.throttle.holds_back();
        let permit = if is_held_back { self.faults.throttle.admit().await } else { None };
        let Work::Items(processor) = &mut stage.work else { unreachable!("not a per-item stage") };
        let is_watched = self.faults.listeners.watch_calls(phase);
        // Any item may have a stand-in, so with one about, items go singly.
        let goes_singly = !chunk.stand_ins.is_empty()
            || ((is_watched || is_held_back) && !processor.takes_whole_chunks());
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
        drop(permit);
        let result =
            result.map_err(|panic| panic.at(self.place(chunk, cursor.todo[cursor.done].record)))?;
        if is_watched {
            self.tell_of_outputs(stage, chunk, made).await?;
        }
        Ok(result)
    }

    pub(super) fn key_for(&self, stage: &Stage, chunk: &Chunk) -> Option<IdempotencyKey> {
        stage
            .needs_key()
            .then(|| IdempotencyKey::new(&self.context, stage.wiring.output, chunk.records_before))
    }

    pub(super) async fn tell_of_items(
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
                        return Ok(Some(Trouble { retried: Retried::Exhausted, ..trouble }));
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
        if stage.is_throttled() && !entries.is_empty() {
            self.faults.throttle.pace().await;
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
                let mut dropped = writer.dropped().iter().peekable();
                let kept = entries
                    .iter()
                    .enumerate()
                    .filter(|(index, _)| dropped.next_if_eq(&index).is_none());
                outlet.entries.extend(kept.map(|(_, entry)| entry));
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
