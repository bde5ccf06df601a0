//! Calls a writer that takes many items at once.

use super::{
    chunk::Chunk,
    error::{Halt, RetryKey, StageError},
    items::recover,
    stage_env::StageEnv,
};
use crate::{
    pipeline::{
        Context, Event, Moment,
        erased::{Entry, Stage, Work, gather},
    },
    store::{Failure, Phase, catching},
};

/// Gives the writer these items as one slice, and returns its error if it fails.
pub async fn write_slice(
    env: StageEnv<'_>,
    stage: &mut Stage,
    chunk: &mut Chunk,
    mut entries: Vec<Entry>,
) -> Result<Option<StageError>, Halt> {
    if !chunk.recoveries.is_empty() {
        let recovered: Vec<_> =
            entries.extract_if(.., |entry| chunk.has_recovery(stage, *entry)).collect();
        for entry in recovered {
            if let Some(failed) = recover(env, stage, chunk, entry).await? {
                return Ok(Some(failed));
            }
        }
    }
    if stage.is_throttled() && !entries.is_empty() {
        env.step.throttle.pace().await;
    }
    entries.sort_by_key(|entry| entry.item);
    let key = env.key_for(stage, chunk).inspect(|key| key.point_at(&entries, 0..entries.len()));
    let (context, wiring) = (Context { key: key.as_ref(), ..env.context }, stage.wiring);
    let (Some(&first), Some(&last), Work::Slices(writer)) =
        (entries.first(), entries.last(), &mut stage.work)
    else {
        return Ok(None);
    };

    let (items, output) = chunk.input_and_output(wiring);
    let (places, made) = (gather(items, &entries, true), output.items.length());
    let event = Event { items: Some((items, places.start, places.end)), ..env.event() };
    let written = async {
        env.step.listeners.notify(Moment::Before(Phase::Write), event).await?;
        let written = catching(writer.write(items, places, output.items, &context)).await?;
        if written.is_ok() {
            env.step.listeners.notify(Moment::After(Phase::Write), event).await?;
        }
        Ok::<_, Failure>(written)
    };
    let written = written.await;
    gather(items, &entries, false);

    let (error, suspect) = match written {
        Ok(Ok(())) if stage.passes_input_on => {
            let mut dropped = writer.dropped().iter().peekable();
            let kept = entries
                .iter()
                .enumerate()
                .filter(|(index, _)| dropped.next_if_eq(&index).is_none());
            output.entries.extend(kept.map(|(_, entry)| entry));
            return Ok(None);
        }
        Ok(Ok(())) => {
            output
                .entries
                .extend((made..).zip(entries).map(|(item, entry)| Entry { item, ..entry }));
            return Ok(None);
        }
        Ok(Err(failed)) => failed,
        Err(failure) => return Err(failure.at(env.describe(chunk).whole_chunk()).into()),
    };
    let (key, record, items) = match first.record == last.record {
        true => (
            RetryKey::Record { stage: wiring.output, record: first.record },
            Some(first.record),
            entries.iter().map(|entry| entry.item).collect(),
        ),
        false => (
            RetryKey::Slice { stage: wiring.output },
            suspect.and_then(|suspect| Some(entries.get(suspect)?.record)),
            Vec::new(),
        ),
    };
    let failed = StageError {
        error_type: stage.error_type,
        key,
        record,
        store: wiring.store,
        items,
        ..StageError::of_transaction(error)
    };
    env.notify_error(chunk, &failed).await?;
    Ok(Some(failed))
}
