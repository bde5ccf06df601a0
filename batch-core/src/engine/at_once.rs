//! Makes a stage's calls at once, and keeps the answers until the stage comes to them in order.

use super::{
    Halt, catching,
    chunk::Chunk,
    faults::Run,
    stage::{Answer, Fate},
};
use crate::{
    Context, Moment,
    pipeline::{
        erased::{Entry, Stage},
        sharing::CallsAtOnce,
    },
    rules::{Tries, Verdict},
};
use futures_util::{StreamExt, future::ready, stream};
use std::{cell::Cell, collections::HashMap};

impl Run<'_> {
    /// The answers by their places in `todo`. Once one of them is sure to fail the step, no call starts.
    pub(super) async fn call_at_once(
        &self,
        stage: &Stage,
        chunk: &mut Chunk,
        todo: &[Entry],
    ) -> HashMap<usize, Result<Answer, Halt>> {
        let throttle = &self.faults.throttle;
        let function = stage.sharing.as_ref().and_then(|sharing| sharing.at_once.as_deref());
        let Some(function) = function.filter(|_| throttle.concurrency > 1 && !todo.is_empty())
        else {
            return HashMap::new();
        };
        let (place_in_queue, is_doomed) =
            (&Cell::new(Some(throttle.queue().await)), &Cell::new(false));
        let seen = &*chunk;
        let admitted = stream::iter(0..todo.len()).then(|index| async move {
            let permit = throttle.admit().await;
            if index + 1 == todo.len() || is_doomed.get() {
                place_in_queue.take();
            }
            (index, permit)
        });
        let calls =
            admitted.take_while(|_| ready(!is_doomed.get())).map(|(index, permit)| async move {
                let spot = seen.spot(stage.wiring, todo[index]);
                if seen.stand_ins.contains_key(&spot) {
                    return None;
                }
                let (mut tries, mut retries) =
                    (seen.tries.get(&spot).cloned().unwrap_or_default(), 0);
                let answer = self
                    .call_until_settled(
                        stage,
                        function,
                        seen,
                        (todo, index),
                        (&mut tries, &mut retries),
                    )
                    .await;
                is_doomed.set(
                    is_doomed.get()
                        || answer.as_ref().map_or(true, |answer| self.fails_step(answer)),
                );
                drop(permit);
                Some((index, answer, spot, tries, retries))
            });
        let settled: Vec<_> = calls.buffer_unordered(throttle.concurrency).collect().await;
        let mut answers = HashMap::with_capacity(settled.len());
        for (index, answer, spot, tries, retries) in settled.into_iter().flatten() {
            chunk.tries.extend((tries.failures > 0).then_some((spot, tries)));
            chunk.retries += retries;
            answers.insert(index, answer);
        }
        answers
    }

    async fn call_until_settled(
        &self,
        stage: &Stage,
        function: &dyn CallsAtOnce,
        chunk: &Chunk,
        (todo, index): (&[Entry], usize),
        (tries, retries): (&mut Tries, &mut u64),
    ) -> Result<Answer, Halt> {
        let (entry, store) = (todo[index], stage.wiring.store);
        let key = self.key_for(stage, chunk).inspect(|key| key.point_at(todo, index..index + 1));
        let context = Context { key: key.as_ref(), ..self.context };
        loop {
            self.tell_of_items(Moment::Before(stage.phase()), chunk, store, &[entry]).await?;
            let called =
                catching(function.call(chunk.outputs[store].items.at(entry.item), &context)).await;
            let error = match called.map_err(|panic| panic.at(self.place(chunk, entry.record)))? {
                Ok(output) => return Ok(Answer::Output(output)),
                Err(error) => error,
            };
            match self.weigh(stage, chunk, entry, error, tries).await? {
                Fate::Judged(_, Verdict::RetryIn(delay)) => {
                    *retries += 1;
                    self.faults.scope.wait(delay).await?;
                    self.faults.throttle.pace().await;
                }
                fate => return Ok(Answer::Failed(fate)),
            }
        }
    }

    fn fails_step(&self, answer: &Answer) -> bool {
        match answer {
            Answer::Failed(Fate::Judged(
                trouble,
                Verdict::NotRetried | Verdict::Exhausted(None),
            )) => self.faults.skip.allowance(&*trouble.error).is_none(),
            _ => false,
        }
    }
}
