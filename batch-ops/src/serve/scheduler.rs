//! Fires ticks, and resumes the runs that a dead or stopped replica has left.
//!
//! Every replica runs the same scheduler, with no leader. Each tick is a job instance, which only one replica can
//! start.

use super::{
    Shared,
    timetable::{Due, Timetable},
    trigger,
};
use batch_core::{
    __private::{hide_passwords, locked},
    BoxError, Execution, JobDefinition, LaunchError, Settings, fault,
    store::{Action, Lock, Notes, Override, Trigger},
};
use chrono::{DateTime, Utc};
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

/// The name, used in place of an instance's UUID, under which the notes with each schedule's last tick are stored.
const CURSORS: &str = "schedules";

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_PAUSE: Duration = Duration::from_millis(200);

/// The scheduler wakes at least this often, since the clock may be changed or the machine suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub fn start(shared: &Arc<Shared>) {
    tokio::spawn(resume_orphans(shared.clone()));
    for index in 0..shared.timetables.len() {
        tokio::spawn(follow(shared.clone(), index));
    }
}

/// Sleeps, and returns false at shutdown. Shutdown interrupts only these pauses, since a cancelled query would close
/// the connection that holds the locks.
async fn pause(shared: &Shared, length: Duration) -> bool {
    tokio::time::timeout(length, shared.launcher.stopper().stopped()).await.is_err()
}

async fn follow(shared: Arc<Shared>, index: usize) {
    let timetable = &shared.timetables[index];
    let (started, mut is_start_due, mut has_told) =
        (Utc::now(), timetable.schedule.at_start, false);
    let mut wait = Duration::ZERO;
    while pause(&shared, wait).await {
        let turn = async {
            is_start_due = is_start_due && !fire(&shared, timetable, None).await?;
            if is_start_due { Ok(BUSY_PAUSE) } else { take_turn(&shared, timetable, started).await }
        };
        let turn = turn.await.map_err(LaunchError::Repository);
        if let (Err(error), false) = (&turn, std::mem::replace(&mut has_told, turn.is_err()))
            && !shared.launcher.stopper().is_stopped()
        {
            shared.cannot_launch(timetable.job.name, Some(&timetable.name), error);
        }
        wait = turn.unwrap_or(POLL_INTERVAL);
    }
}

/// Fires or drops the schedule's due tick, if there is one. Returns how long to wait before checking again.
async fn take_turn(
    shared: &Arc<Shared>,
    timetable: &Timetable,
    started: DateTime<Utc>,
) -> Result<Duration, BoxError> {
    let (repository, key) = (shared.launcher.repository(), timetable.key());
    let database = repository.database();
    let cursors = Notes::of(&*database, CURSORS);
    let cursor = || cursors.get(&key);
    let due = |cursor: Option<_>| {
        cursor.map_or(Due::Drop(started), |handled| timetable.due(handled, Utc::now()))
    };
    match due(cursor().await?) {
        Due::Never => return Ok(Duration::MAX),
        Due::At(next) => {
            return Ok((next - Utc::now()).to_std().unwrap_or_default().min(LONGEST_SLEEP));
        }
        Due::Fire(_) | Due::Drop(_) => {}
    }
    // Lock the schedule. Replicas with different parameters could otherwise each start an instance for the same tick.
    let lock = Lock::Schedule(timetable.name.clone());
    if !repository.lock(&lock).await? {
        return Ok(BUSY_PAUSE);
    }
    let turn = async {
        let before = cursor().await?;
        let (handled, has_fired) = match due(before) {
            Due::Never | Due::At(_) => return Ok(Duration::ZERO),
            Due::Fire(tick) if !fire(shared, timetable, Some(tick)).await? => {
                return Ok(BUSY_PAUSE);
            }
            Due::Fire(tick) => (tick, true),
            Due::Drop(tick) => (tick, false),
        };
        if let Some(first) = before.and_then(|before| timetable.next_after(before))
            && (first < handled || (first == handled && !has_fired))
        {
            let (name, to) = (&timetable.name, if has_fired { "before" } else { "up to" });
            tracing::warn!(
                "{name}: the ticks from {first} {to} {handled} are missed; `missed = \"all\"` would fire each"
            );
        }
        cursors.put(&key, &handled).await.map(|_| Duration::ZERO)
    };
    let turn = turn.await;
    repository.unlock(&lock).await;
    turn
}

/// Launches the job for a tick, or for the service's start if `tick` is `None`. Returns false if the launch has to wait
/// and be tried again.
async fn fire(
    shared: &Arc<Shared>,
    timetable: &Timetable,
    tick: Option<DateTime<Utc>>,
) -> Result<bool, BoxError> {
    let (job, name) = (timetable.job, Some(&*timetable.name));
    let awaited = shared.launcher.repository().awaited().await?;
    // Skip the start-up launch if this schedule already has a run. A launch that waited for that run would resume it as
    // soon as an operator stopped it.
    let is_own =
        |run: &Execution| run.trigger.as_ref().is_some_and(|by| by.schedule.as_deref() == name);
    if tick.is_none() && awaited.iter().any(is_own) {
        return Ok(true);
    }
    // An interrupted run must be resumed before the next tick. It holds no lock while it waits, so check for it here.
    if !timetable.schedule.overlap && awaited.iter().any(|run| run.instance.job == job.name) {
        return Ok(false);
    }
    let Ok(place) = shared.run_permits.clone().try_acquire_owned() else { return Ok(false) };
    let launcher = shared
        .launcher
        .clone()
        .triggered_by(Trigger { is_unattended: tick.is_some(), ..trigger(job, name) });
    match async { launcher.start(timetable.launch(tick)?).await }.await {
        Ok(handle) => shared.supervise(handle, job.name, name, place),
        Err(LaunchError::RunningElsewhere(other)) => {
            return Ok(tick.is_none() && other.is_some_and(|run| is_own(&run)));
        }
        Err(LaunchError::Repository(error)) => return Err(error),
        Err(error @ LaunchError::Usage(_)) => shared.cannot_launch(job.name, name, &error),
        Err(error) if error.is_refusal() && tick.is_none() => {
            shared.cannot_launch(job.name, name, &error)
        }
        // This instance has already run.
        Err(_) => {}
    }
    Ok(true)
}

async fn resume_orphans(shared: Arc<Shared>) {
    let (mut heartbeats, mut wait) = (HashMap::new(), Duration::ZERO);
    while pause(&shared, std::mem::replace(&mut wait, POLL_INTERVAL)).await {
        match shared.launcher.repository().awaited().await {
            Ok(awaited) => {
                *locked(&shared.repository_answered) = Instant::now();
                let before = std::mem::replace(
                    &mut heartbeats,
                    awaited.iter().map(|run| (run.id, run.heartbeat)).collect(),
                );
                // An unchanged heartbeat is only a hint that the owner has died. The instance's lock decides.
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
        super::prometheus::run_upkeep();
    }
}

async fn resume(shared: &Arc<Shared>, run: &Execution) {
    let (Some(trigger), Ok(place)) = (&run.trigger, shared.run_permits.clone().try_acquire_owned())
    else {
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
    // Passwords are not stored, so take them from the schedule's parameters again.
    let timetable = shared.timetables.iter().find(|timetable| Some(&*timetable.name) == schedule);
    let given = timetable.iter().flat_map(|timetable| &timetable.schedule.parameters);
    let is_stored = |name: &str, text: &str| {
        run.parameters.iter().any(|own| own.name == name && own.text() == hide_passwords(text))
    };
    overrides.extend(
        given.filter(|(name, text)| hide_passwords(text) != *text && is_stored(name, text)).map(
            |(name, text)| Override {
                action: Action::Parameter { name: name.clone(), text: text.clone() },
                user: String::new(),
                reason: None,
            },
        ),
    );
    match launcher.start_restart(&run.instance, overrides).await {
        Ok(handle) => shared.supervise(handle, job, schedule, place),
        Err(LaunchError::NotRestartable(last)) if trigger.resumes_left == 0 || last.is_awaited => {
            // If this fails, the next poll tries again.
            shared.launcher.repository().stop_awaiting(last.id).await.ok();
            shared.cannot_launch(job, schedule, &LaunchError::NotRestartable(last));
        }
        // Trying again would not help, so an operator has to restart the run.
        Err(error)
            if (error.is_refusal() || matches!(error, LaunchError::Usage(_)))
                && JobDefinition::find(job).is_ok() =>
        {
            shared.launcher.repository().stop_awaiting(run.id).await.ok();
            shared.cannot_launch(job, schedule, &error);
        }
        // Usually another replica is running this instance, or is the one whose program has the job.
        Err(error) => tracing::debug!("execution {} is not resumed here: {error}", run.id),
    }
}
