//! Gives writers that may affect each other their items in input order, so that the chunk size makes no difference.

use super::{
    Halt,
    chunk::Chunk,
    faults::{Run, Trouble},
    stage::input_of,
};
use crate::{
    Destination, Reach,
    pipeline::erased::{Role, Stage, Work},
};

fn reach(stage: &Stage) -> Reach {
    match &stage.work {
        Work::Slices(writer) => writer.reach(),
        Work::Items(_) => Reach::Unknown,
    }
}

/// Whether it matters which of two writers gets an item first, if they are different items.
fn interfere(one: &Stage, other: &Stage) -> bool {
    let both = |is: fn(&Stage) -> bool| is(one) && is(other);
    both(|stage| stage.role == Role::Writer(Destination::Database))
        && match (reach(one), reach(other)) {
            (Reach::Table(one), Reach::Table(other)) => one == other,
            // Users' functions keep their slices, unless each writer takes its own kind of change.
            (Reach::Unknown, _) | (_, Reach::Unknown) => {
                both(|stage| !stage.routes.is_empty())
                    || both(|stage| matches!(stage.work, Work::Items(_)))
            }
            _ => true,
        }
}

/// The indexes of the stages that interfere with another.
fn interfering(stages: &[Stage]) -> Vec<usize> {
    let has_rival = |&own: &usize| {
        (0..stages.len()).any(|other| other != own && interfere(&stages[own], &stages[other]))
    };
    (0..stages.len()).filter(has_rival).collect()
}

impl Run<'_> {
    /// Runs the stages over these records, up to the first trouble.
    pub(super) async fn in_order(
        &self,
        stages: &mut [Stage],
        chunk: &mut Chunk,
        window: &[usize],
    ) -> Result<Option<Trouble>, Halt> {
        let rivals = interfering(stages);
        // A writer whose output later stages take must be done with a record before they begin on it.
        let (last, earlier): (Vec<usize>, Vec<_>) =
            rivals.iter().partition(|&&index| stages[index].passes_input_on);
        let at_once = if earlier.is_empty() { window.len().max(1) } else { 1 };
        for window in window.chunks(at_once).chain(window.is_empty().then_some(window)) {
            for index in 0..stages.len() {
                let trouble = match last.iter().position(|&rival| rival == index) {
                    None => self.until_trouble(&mut stages[index], chunk, window).await?,
                    Some(0) => self.by_turns(stages, &last, chunk, window).await?,
                    Some(_) => None,
                };
                if trouble.is_some() {
                    return Ok(trouble);
                }
            }
        }
        Ok(None)
    }

    /// Each writer gets as many items at once as follow each other without one for another writer between them.
    async fn by_turns(
        &self,
        stages: &mut [Stage],
        writers: &[usize],
        chunk: &mut Chunk,
        window: &[usize],
    ) -> Result<Option<Trouble>, Halt> {
        let (mut calls, mut marks) = (Vec::new(), Vec::new());
        for &writer in writers {
            calls.extend(
                input_of(&stages[writer], chunk, window).into_iter().map(|entry| (writer, entry)),
            );
            let output = stages[writer].wiring.output;
            marks.push((output, chunk.outputs[output].start(window, chunk.records.len())));
        }
        calls.sort_by_key(|(writer, entry)| (entry.record, entry.item, *writer));
        let mut trouble = None;
        for turn in calls.chunk_by(|one, next| one.0 == next.0) {
            let entries = turn.iter().map(|(_, entry)| *entry).collect();
            trouble = self.give(&mut stages[turn[0].0], chunk, entries).await?;
            if trouble.is_some() {
                break;
            }
        }
        marks.into_iter().for_each(|(output, mark)| chunk.outputs[output].index_since(mark));
        Ok(trouble)
    }
}
