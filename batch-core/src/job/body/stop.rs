//! `job.stop`, which stops a job until an operator restarts it.

use super::{Job, State};
use crate::{
    engine::Halt,
    fault::BoxError,
    store::{Digest, Failure, Notes, Status},
};

impl Job {
    /// Stops the job with this exit status. The restart that follows goes on past this point.
    pub async fn stop(&self, exit_status: &str) -> Result<(), Failure> {
        let nth = {
            let mut stops_reached = self.state.stops_reached.borrow_mut();
            let met = stops_reached.entry(format!("{}{exit_status}", self.prefix)).or_default();
            *met += 1;
            *met
        };
        let name = format!("{}resume:{exit_status}:{nth}", self.prefix);
        if self.passes(&name, exit_status).await? {
            return Ok(());
        }
        self.state.stop_status.replace(Some(exit_status.to_owned()));
        self.leave(Err(Halt::Stopped)).await
    }

    /// Whether the instance has passed this stop before, or passes it now.
    async fn passes(&self, name: &str, exit_status: &str) -> Result<bool, BoxError> {
        let State { shared, last, earlier, replayed, entered, has_passed_a_stop, .. } =
            &*self.state;
        // Version 1 of the history has a step for each stop that was passed.
        if earlier.contains_key(name) || replayed.contains_key(name) {
            entered.borrow_mut().insert(name.to_owned());
            return Ok(true);
        }
        let (execution, database) = (&shared.execution, shared.launcher.repository.database());
        let instance =
            execution.replay.as_ref().map_or(&execution.instance.uuid, |replay| &replay.instance);
        let (notes, key) =
            (Notes::of(&*database, instance), format!("stop {}", Digest::of(name.as_bytes())));
        if notes.get::<i64>(&key).await?.is_some() {
            return Ok(true);
        }
        let has_stopped_here = last
            .as_ref()
            .is_some_and(|last| last.status == Status::Stopped && last.exit_status == exit_status);
        // One restart passes only one stop, even if a later stop has the same exit status.
        if !has_stopped_here || has_passed_a_stop.replace(true) {
            return Ok(false);
        }
        notes.put(&key, &execution.id).await.map(|_| true)
    }
}
