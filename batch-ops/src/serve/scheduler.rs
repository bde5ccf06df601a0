//! Fires ticks, and resumes the runs that a dead or stopped replica has left.
//!
//! Every replica does the same, with no leader. A tick is an instance, which only one of them can start.

use super::{
    Shared,
    timetable::{Due, Timetable},
    trigger,
};
use batch_core::{
    BoxError, Execution, LaunchError, Settings, fault,
    store::{Action, Trigger},
};
use chrono::{DateTime, Utc};
use std::{
    collections::HashMap,
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

/// In place of an instance's UUID, for the notes of how far each schedule has come.
const CURSORS: &str = "schedules";

const LOOK_EVERY: Duration = Duration::from_secs(1);
const BUSY_PAUSE: Duration = Duration::from_millis(200);

/// The clock may be set, or the machine suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub fn start(shared: &Arc<Shared>) {
    let until_shutdown = |work: std::pin::Pin<Box<dyn Future<Output = ()> + Send>>| {
        let stopper = shared.launcher.stopper();
        tokio::spawn(async move {
            tokio::select! { biased; () = stopper.stopped() => {}, () = work => {} }
        });
    };
    until_shutdown(Box::pin(resume_orphans(shared.clone())));
    (0..shared.timetables.len())
        .for_each(|index| until_shutdown(Box::pin(follow(shared.clone(), index))));
}

async fn follow(shared: Arc<Shared>, index: usize) {
    let timetable = &shared.timetables[index];
    let (started, mut is_start_due, mut has_told) =
        (Utc::now(), timetable.schedule.at_start, false);
    loop {
        let turn = async {
            is_start_due = is_start_due && !fire(&shared, timetable, None).await?;
            if is_start_due { Ok(BUSY_PAUSE) } else { take_turn(&shared, timetable, started).await }
        };
        let turn = turn.await.map_err(LaunchError::Repository);
        if let (Err(error), false) = (&turn, std::mem::replace(&mut has_told, turn.is_err())) {
            shared.cannot_launch(timetable.job.name, Some(&timetable.name), error);
        }
        tokio::time::sleep(turn.unwrap_or(LOOK_EVERY)).await;
    }
}

/// Returns how long to wait before the next turn.
async fn take_turn(
    shared: &Arc<Shared>,
    timetable: &Timetable,
    started: DateTime<Utc>,
) -> Result<Duration, BoxError> {
    let (notes, key) = (shared.launcher.repository().database(), timetable.key());
    // If a slow replica sets the cursor back, the ticks after it are found to have run.
    let handled = match notes.checkpoint(CURSORS, &key).await? {
        None => started,
        Some(cursor) => match timetable.due(serde_json::from_value(cursor.value)?, Utc::now()) {
            Due::Never => return Ok(Duration::MAX),
            Due::At(next) => {
                return Ok((next - Utc::now()).to_std().unwrap_or_default().min(LONGEST_SLEEP));
            }
            Due::Fire(tick) if !fire(shared, timetable, Some(tick)).await? => {
                return Ok(BUSY_PAUSE);
            }
            Due::Fire(tick) | Due::Drop(tick) => tick,
        },
    };
    notes.note(CURSORS, &key, serde_json::to_value(handled)?).await.map(|_| Duration::ZERO)
}

/// Returns whether the tick is dealt with, as opposed to having to wait.
async fn fire(
    shared: &Arc<Shared>,
    timetable: &Timetable,
    tick: Option<DateTime<Utc>>,
) -> Result<bool, BoxError> {
    let (job, name) = (timetable.job, Some(&*timetable.name));
    // An interrupted run goes first, and holds no lock meanwhile.
    if !timetable.schedule.overlap
        && shared
            .launcher
            .repository()
            .awaited()
            .await?
            .iter()
            .any(|other| other.instance.job == job.name)
    {
        return Ok(false);
    }
    let Ok(place) = shared.room.clone().try_acquire_owned() else { return Ok(false) };
    let launcher = shared
        .launcher
        .clone()
        .triggered_by(Trigger { is_unattended: tick.is_some(), ..trigger(job, name) });
    match async { launcher.start(timetable.launch(tick)?).await }.await {
        Ok(handle) => shared.attend(handle, job.name, name, place),
        Err(LaunchError::RunningElsewhere(_)) => return Ok(false),
        Err(LaunchError::Repository(error)) => return Err(error),
        Err(error @ LaunchError::Usage(_)) => shared.cannot_launch(job.name, name, &error),
        // It has had its run.
        Err(_) => {}
    }
    Ok(true)
}

async fn resume_orphans(shared: Arc<Shared>) {
    let mut heartbeats = HashMap::new();
    loop {
        match shared.launcher.repository().awaited().await {
            Ok(awaited) => {
                *shared.repository_answered.lock().unwrap_or_else(PoisonError::into_inner) =
                    Instant::now();
                let before = std::mem::replace(
                    &mut heartbeats,
                    awaited.iter().map(|run| (run.id, run.heartbeat)).collect(),
                );
                // Silence only makes it worth asking for the lock, which decides.
                for run in awaited.iter().filter(|run| {
                    !run.status.is_running() || before.get(&run.id) == Some(&run.heartbeat)
                }) {
                    resume(&shared, run).await;
                }
            }
            Err(error) => {
                tracing::warn!("cannot look for interrupted runs: {}", fault::describe(&*error))
            }
        }
        super::prometheus::tidy();
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn resume(shared: &Arc<Shared>, run: &Execution) {
    let (Some(trigger), Ok(place)) = (&run.trigger, shared.room.clone().try_acquire_owned()) else {
        return;
    };
    let resumes_left =
        trigger.resumes_left.saturating_sub((run.status != batch_core::Status::Stopped).into());
    let (mut overrides, mut settings): (_, Settings) =
        (run.overrides.clone(), shared.launcher.settings_so_far().clone());
    overrides.retain(|change| matches!(&change.action, Action::Set(assignment) if settings.set(assignment).is_ok()));
    let launcher = shared.launcher.clone().settings(settings).triggered_by(Trigger {
        resumes_left,
        is_unattended: true,
        ..trigger.clone()
    });
    let (job, schedule) = (&run.instance.job, trigger.schedule.as_deref());
    match launcher.start_again(&run.instance, overrides).await {
        Ok(handle) => shared.attend(handle, job, schedule, place),
        Err(error @ LaunchError::NotRestartable(_)) if trigger.resumes_left == 0 => {
            shared.cannot_launch(job, schedule, &error)
        }
        // Another replica has it, or has its job.
        Err(error) => tracing::debug!("execution {} is not resumed here: {error}", run.id),
    }
}
