//! A schedule that has been checked: its ticks, and the launch for each.

use super::{Missed, Schedule};
use crate::spelling::nearest;
use batch_core::{
    JobDefinition, Launch, LaunchError,
    store::{Digest, Parameter},
};
use batch_cron::Expression;
use chrono::{DateTime, Datelike, SecondsFormat, SubsecRound, TimeDelta, Utc};
use chrono_tz::Tz;
use croner::Direction;

/// The parameter that tells one tick's instance from the next. A job may declare it.
const SCHEDULED_TIME: &str = "scheduled-time";

/// A tick counts as missed once it is more than this late.
const GRACE: TimeDelta = TimeDelta::seconds(5);

/// If the last handled tick is further in the future than this, a wrong clock has recorded it.
const CLOCKS_DIFFER_BY: TimeDelta = TimeDelta::minutes(5);

pub struct Timetable {
    pub name: String,
    pub job: &'static JobDefinition,
    pub schedule: Schedule,
    cron: Option<Expression>,
    zone: Tz,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Fire(DateTime<Utc>),
    /// Every tick up to and including this time is dropped.
    Drop(DateTime<Utc>),
    At(DateTime<Utc>),
    Never,
}

impl Timetable {
    pub fn new(name: &str, mut schedule: Schedule) -> Result<Self, String> {
        let jobs = JobDefinition::all().map_err(|error| error.to_string())?;
        let unknown = || {
            format!(
                "there is no job `{}`{}",
                schedule.job,
                nearest(&schedule.job, jobs.iter().map(|job| job.name))
            )
        };
        let job = *jobs.iter().find(|job| job.name == schedule.job).ok_or_else(unknown)?;
        // Only the schedule that has the job's name inherits the job's cron expression. Otherwise each tick would fire
        // twice.
        schedule.cron =
            schedule.cron.or(job.schedule.filter(|_| name == job.name).map(str::to_owned));
        let zone = schedule.zone.get_or_insert_with(|| job.zone.unwrap_or("UTC").to_owned());
        let zone = zone.parse().map_err(|_| {
            format!(
                "there is no time zone `{zone}`{}",
                nearest(zone, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()))
            )
        })?;
        let cron = schedule.cron.as_deref().map(batch_cron::parse).transpose()?;
        if cron.is_none() && !schedule.at_start {
            return Err("give it a `cron`, or `at-start = true`".to_owned());
        }
        if schedule.missed == Missed::Auto {
            // A job that uses its scheduled time needs every tick, or it would never process the days that were missed.
            let takes_time =
                job.parameters.iter().any(|parameter| parameter.name == SCHEDULED_TIME);
            schedule.missed = if takes_time { Missed::All } else { Missed::Once };
        }
        let timetable = Self { name: name.to_owned(), job, schedule, cron, zone };
        // Check only that the required parameters are given. A value may become valid later, such as a file that has
        // not arrived yet.
        let given = |flag| {
            flag == SCHEDULED_TIME
                || timetable.schedule.parameters.iter().any(|(own, _)| own == flag)
        };
        if let Some(missing) = job
            .parameters
            .iter()
            .find(|parameter| parameter.is_required() && !given(parameter.name))
        {
            return Err(format!(
                "{} needs `{}`; give it in the schedule's `parameters`",
                job.name, missing.name
            ));
        }
        for (flag, text) in &timetable.schedule.parameters {
            if flag == SCHEDULED_TIME {
                return Err(format!("the scheduler gives `{flag}`; leave it out"));
            }
            let unknown = || {
                format!(
                    "{} has no parameter `{flag}`{}",
                    job.name,
                    nearest(flag, job.parameters.iter().map(|known| known.name))
                )
            };
            let parameter =
                job.parameters.iter().find(|known| known.name == flag).ok_or_else(unknown)?;
            if (parameter.parse)(text).map_err(|why| format!("`{flag}`: {why}"))? == true
                && parameter.rehearsal
            {
                return Err("a rehearsal has no identity, so each replica would run it".to_owned());
            }
        }
        Ok(timetable)
    }

    /// The key under which the schedule's last tick is stored. A changed expression or zone gives a new key, so that
    /// past times do not count as missed ticks.
    pub fn key(&self) -> String {
        let times = format!("{} {:?} {}", self.job.name, self.schedule.cron, self.zone);
        format!("{} {}", self.name, Digest::of(times.as_bytes()))
    }

    pub fn next_after(&self, moment: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.nearest_tick(moment + TimeDelta::seconds(1), Direction::Forward)
    }

    /// The nearest tick in this direction, including a tick in the same second as `moment`.
    fn nearest_tick(&self, moment: DateTime<Utc>, direction: Direction) -> Option<DateTime<Utc>> {
        let Expression { candidates, days_before_last } = self.cron.as_ref()?;
        let is_the_day = |tick: &DateTime<Tz>| {
            days_before_last
                .is_none_or(|days| tick.day() + days == u32::from(tick.num_days_in_month()))
        };
        let start = moment.trunc_subsecs(0).with_timezone(&self.zone);
        candidates.iter_from(start, direction).find(is_the_day).map(|tick| tick.to_utc())
    }

    /// What to do next, given that every tick up to `handled` has been fired or dropped.
    pub fn due(&self, handled: DateTime<Utc>, now: DateTime<Utc>) -> Due {
        let Some(first) = self.next_after(handled) else {
            return Due::Never;
        };
        let last =
            self.nearest_tick(now, Direction::Backward).map_or(first, |last| last.max(first));
        match self.schedule.missed {
            _ if handled - now > CLOCKS_DIFFER_BY => Due::Drop(now),
            _ if first > now => Due::At(first),
            Missed::All => Due::Fire(first),
            Missed::Drop if now - last > GRACE => Due::Drop(last),
            Missed::Auto | Missed::Once | Missed::Drop => Due::Fire(last),
        }
    }

    /// Builds the launch for a tick, or for the service's start if `tick` is `None`.
    pub fn launch(&self, tick: Option<DateTime<Utc>>) -> Result<Launch, LaunchError> {
        // Give the time in the schedule's zone, so that a job can take the local date from it.
        let time = tick
            .unwrap_or_else(Utc::now)
            .with_timezone(&self.zone)
            .to_rfc3339_opts(SecondsFormat::Secs, true);
        let declared =
            self.job.parameters.iter().find(|parameter| parameter.name == SCHEDULED_TIME);
        let given = self.schedule.parameters.iter().map(|(flag, text)| (&**flag, &**text));
        let told = declared
            .filter(|declared| tick.is_some() || declared.is_required())
            .map(|_| (SCHEDULED_TIME, &*time));
        let mut launch = self.job.bind(&given.chain(told).collect::<Vec<_>>())?;
        launch.exclusive |= !self.schedule.overlap;
        if tick.is_some() {
            launch.again = false;
            match launch.parameters.iter_mut().find(|parameter| parameter.name == SCHEDULED_TIME) {
                Some(own) => own.identifying = true,
                None => launch.parameters.push(Parameter {
                    name: SCHEDULED_TIME.to_owned(),
                    type_name: "DateTime".to_owned(),
                    value: time.into(),
                    identifying: true,
                    rehearses: false,
                }),
            }
        }
        Ok(launch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static JOB: JobDefinition = JobDefinition {
        name: "job",
        about: "",
        restartable: true,
        repeatable: false,
        exclusive: false,
        schedule: None,
        zone: None,
        parameters: &[],
        body: |_, _| Box::pin(async { Ok(()) }),
    };

    fn timetable(cron: &str, zone: &str, missed: Missed) -> Timetable {
        let (cron, zone) = (Some(batch_cron::parse(cron).unwrap()), zone.parse().unwrap());
        Timetable {
            name: String::new(),
            job: &JOB,
            schedule: Schedule { missed, ..Schedule::default() },
            cron,
            zone,
        }
    }

    fn at(time: &str) -> DateTime<Utc> {
        format!("2026-{time}Z").parse().unwrap()
    }

    #[test]
    fn daylight_saving_neither_drops_nor_doubles_a_daily_run() {
        for (zone, cron) in [
            ("Europe/Berlin", "0 30 2 * * ?"),
            ("America/New_York", "0 30 1 * * ?"),
            ("America/Santiago", "0 0 0 * * ?"),
        ] {
            for missed in [Missed::Once, Missed::All, Missed::Drop] {
                let (timetable, mut handled, mut days) =
                    (timetable(cron, zone, missed), at("01-01T12:00:00"), Vec::new());
                while days.len() < 364 {
                    let Due::At(next) = timetable.due(handled, handled) else {
                        panic!("{zone} {handled}")
                    };
                    assert_eq!(
                        timetable.due(handled, next + TimeDelta::milliseconds(300)),
                        Due::Fire(next)
                    );
                    days.push(next.with_timezone(&timetable.zone).date_naive());
                    handled = next;
                }
                assert!(days.windows(2).all(|pair| pair[0].succ_opt() == Some(pair[1])), "{zone}");
            }
        }
    }

    #[test]
    fn missed_ticks_fire_once_all_or_not_at_all() {
        let due = |missed| {
            timetable("@hourly", "UTC", missed).due(at("03-02T01:00:00"), at("03-02T05:30:00"))
        };
        assert_eq!(
            [Missed::Once, Missed::All, Missed::Drop].map(due),
            [
                Due::Fire(at("03-02T05:00:00")),
                Due::Fire(at("03-02T02:00:00")),
                Due::Drop(at("03-02T05:00:00"))
            ]
        );
    }

    #[test]
    fn a_cursor_that_a_wrong_clock_has_set_goes_back_to_now() {
        let (hourly, now) = (timetable("@hourly", "UTC", Missed::All), at("03-02T00:59:00"));
        assert_eq!(hourly.due(at("04-02T01:00:00"), now), Due::Drop(now));
        assert_eq!(hourly.due(at("03-02T01:00:00"), now), Due::At(at("03-02T02:00:00")));
    }

    #[test]
    fn springs_and_quartzs_expressions_mean_what_they_do_there() {
        for (cron, next) in [
            ("0 0/15 9-17 * * MON-FRI", "03-02T09:00:00"),
            ("*/10 * * * * *", "03-01T00:00:10"),
            ("0 15 10 L * ?", "03-31T10:15:00"),
            ("0 0 0 L-3 * *", "03-28T00:00:00"),
            ("0 0 0 L-1 APR ?", "04-29T00:00:00"),
            ("0 0 1 L-30 * ?", "03-01T01:00:00"),
            ("0 0 0 LW MAY *", "05-29T00:00:00"),
            ("0 0 0 14W * ?", "03-13T00:00:00"),
            ("0 15 10 ? * FRI#3", "03-20T10:15:00"),
            ("0 0 0 * * THUL", "03-26T00:00:00"),
            ("0 0 0 ? * sat-sun", "03-07T00:00:00"),
            ("0 0 0 13 * FRI", "03-13T00:00:00"),
            ("0 15 10 * 7 ? 2026", "07-01T10:15:00"),
        ] {
            assert_eq!(
                timetable(cron, "UTC", Missed::Once).next_after(at("03-01T00:00:00")),
                Some(at(next)),
                "{cron}"
            );
        }
        for unclear in [
            "0 0 2 ? * 1",
            "0 0 2 ? * 2-6",
            "0 0 2 ? * 6L",
            "0 0 2 ? * 6#3",
            "0 0 2 ? * L",
            "0 0 2 ? * */2",
            "0 2 * * *",
        ] {
            assert!(batch_cron::parse(unclear).is_err(), "{unclear}");
        }
    }
}
