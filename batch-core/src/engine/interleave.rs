//! Runs stages one after another.
//! Writers that may affect each other take turns, so that the chunk size makes no difference.

use super::{
    chunk::Chunk,
    error::{Halt, StageError},
    items::ItemCalls,
    slices::write_slice,
    stage_env::StageEnv,
};
use crate::pipeline::{
    Reach,
    erased::{Entry, Stage, Work},
};

/// Runs the stages over these records, up to the first error.
pub async fn run_stages(
    env: StageEnv<'_>,
    stages: &mut [Stage],
    chunk: &mut Chunk,
    records: &[usize],
) -> Result<Option<StageError>, Halt> {
    let has_conflict = |&own: &usize| {
        (0..stages.len()).any(|other| other != own && interfere(&stages[own], &stages[other]))
    };
    // If such a writer returns items to later stages, the records go through all the stages one at a time.
    let (by_turns, returning): (Vec<_>, Vec<_>) =
        (0..stages.len()).filter(has_conflict).partition(|&index| stages[index].passes_input_on);
    let at_once = if returning.is_empty() { records.len().max(1) } else { 1 };
    for records in records.chunks(at_once).chain(records.is_empty().then_some(records)) {
        for index in 0..stages.len() {
            let failed = match by_turns.iter().position(|&other| other == index) {
                None => run_stage(env, &mut stages[index], chunk, records).await?,
                Some(0) => take_turns(env, stages, &by_turns, chunk, records).await?,
                Some(_) => None,
            };
            if failed.is_some() {
                return Ok(failed);
            }
        }
    }
    Ok(None)
}

async fn run_stage(
    env: StageEnv<'_>,
    stage: &mut Stage,
    chunk: &mut Chunk,
    records: &[usize],
) -> Result<Option<StageError>, Halt> {
    let (entries, mark) =
        (chunk.input_of(stage, records), chunk.start_output(stage.wiring.output, records));
    let failed = call(env, stage, chunk, entries).await?;
    chunk.outputs[stage.wiring.output].index_since(mark);
    Ok(failed)
}

async fn call(
    env: StageEnv<'_>,
    stage: &mut Stage,
    chunk: &mut Chunk,
    entries: Vec<Entry>,
) -> Result<Option<StageError>, Halt> {
    match stage.work {
        Work::Items(_) => ItemCalls::new(env, stage, entries).run_until_error(chunk).await,
        Work::Slices(_) => write_slice(env, stage, chunk, entries).await,
    }
}

/// Gives the writers their items in input order. Consecutive items for the same writer are passed in one call.
async fn take_turns(
    env: StageEnv<'_>,
    stages: &mut [Stage],
    writers: &[usize],
    chunk: &mut Chunk,
    records: &[usize],
) -> Result<Option<StageError>, Halt> {
    let (mut calls, mut marks) = (Vec::new(), Vec::new());
    for &writer in writers {
        calls.extend(
            chunk.input_of(&stages[writer], records).into_iter().map(|entry| (writer, entry)),
        );
        let output = stages[writer].wiring.output;
        marks.push((output, chunk.start_output(output, records)));
    }
    calls.sort_by_key(|(writer, entry)| (entry.record, entry.item, *writer));
    let mut failed = None;
    for turn in calls.chunk_by(|one, next| one.0 == next.0) {
        let entries = turn.iter().map(|(_, entry)| *entry).collect();
        failed = call(env, &mut stages[turn[0].0], chunk, entries).await?;
        if failed.is_some() {
            break;
        }
    }
    marks.into_iter().for_each(|(output, mark)| chunk.outputs[output].index_since(mark));
    Ok(failed)
}

fn reach(stage: &Stage) -> Reach {
    match &stage.work {
        Work::Slices(writer) => writer.reach(),
        Work::Items(_) => Reach::Unknown,
    }
}

/// Whether it matters which of two writers gets an item first, if they are different items.
fn interfere(one: &Stage, other: &Stage) -> bool {
    let both = |is: fn(&Stage) -> bool| is(one) && is(other);
    both(|stage| stage.capabilities().is_some_and(|writer| writer.uses_transaction))
        && match (reach(one), reach(other)) {
            (Reach::Table(one), Reach::Table(other)) => one == other,
            // Users' functions still get whole slices, unless both writers use `only` or both take single items.
            (Reach::Unknown, _) | (_, Reach::Unknown) => {
                both(|stage| !stage.routes.is_empty())
                    || both(|stage| matches!(stage.work, Work::Items(_)))
            }
            _ => true,
        }
}
