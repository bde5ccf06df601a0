//! Parses a chunk's records in its lane, where the reader has only cut them out.

use super::{
    Halt, catching,
    chunk::{Chunk, Spot},
    faults::{Run, Trouble},
};
use crate::{BoxError, Phase};

impl Run<'_> {
    pub(super) async fn parse(&self, chunk: &mut Chunk) -> Result<(), Halt> {
        let Some(mut parser) = chunk.parser.take() else { return Ok(()) };
        let mut next = 0;
        while next < chunk.records.len() {
            let parsed = catching(async {
                parser.run(&chunk.records, &mut next, chunk.outputs[0].outlet())
            })
            .await;
            if let Err(error) = parsed.map_err(|panic| panic.at(self.place(chunk, next)))? {
                let trouble = self.reading(error, Some(next));
                self.tell_of_error(chunk, &trouble).await?;
                self.skip(chunk, trouble, true)?;
                next += 1;
            }
        }
        chunk.outputs[0].index_since(0);
        chunk.parser = Some(parser);
        Ok(())
    }

    /// `None` is an error of the reader that no record has.
    pub(super) fn reading(&self, error: BoxError, record: Option<usize>) -> Trouble {
        Trouble {
            error_type: self.faults.origin.error_type,
            phase: Phase::Read,
            spot: Spot::Record { stage: 0, record: record.unwrap_or(0) },
            record,
            ..Trouble::of_chunk(error)
        }
    }
}
