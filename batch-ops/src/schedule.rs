//! Schedules, which say when the service launches a job.

use crate::spelling::nearest;
use serde::{Serialize, Serializer};
use toml::Value;

/// Says when the service launches a job. Schedules also come from `#[job(schedule = ..)]` and `batch.toml`.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema))]
pub struct Schedule {
    /// The job's name.
    pub job: String,
    /// A cron expression with six fields, from seconds to weekdays. If it is not set, a schedule that has its job's
    /// name uses the expression that the job declares.
    pub cron: Option<String>,
    /// A time zone such as `Europe/Oslo`. The default is the zone that the job declares, or else UTC.
    pub zone: Option<String>,
    /// The job's parameters, as pairs of a flag's name and its value.
    #[serde(serialize_with = "without_passwords")]
    pub parameters: Vec<(String, String)>,
    /// What happens to ticks (scheduled times) that could not fire on time.
    pub missed: Missed,
    /// Whether a tick fires while an earlier run of the job is still running.
    pub overlap: bool,
    /// Whether the job is also launched, as by the `run` command, whenever the service starts.
    pub at_start: bool,
}

/// What happens to ticks (scheduled times) that passed while the service was down, or while an earlier run was still
/// running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema))]
pub enum Missed {
    /// Every missed tick fires if the job has a `scheduled_time` parameter. Otherwise only the last missed tick fires.
    #[default]
    Auto,
    /// Only the last missed tick fires.
    Once,
    /// Every missed tick fires, in order.
    All,
    /// No missed tick fires.
    Drop,
}

fn without_passwords<S: Serializer>(
    parameters: &[(String, String)],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(
        parameters.iter().map(|(flag, text)| (flag, batch_core::__private::hide_passwords(text))),
    )
}

impl Schedule {
    /// Parses a `[schedules.NAME]` section of `batch.toml`. The section's name is also the job's name, unless the
    /// section sets `job`.
    pub(crate) fn from_table(name: &str, table: toml::Table) -> Result<Self, String> {
        let mut schedule = Self { job: name.to_owned(), ..Self::default() };
        for (key, value) in &table {
            let text = |value: &Value| {
                text_of(value).ok_or(format!("write the value of `{key}` in quotes"))
            };
            let switch = || value.as_bool().ok_or(format!("`{key}` is true or false"));
            match (&**key, value) {
                ("job", _) => schedule.job = text(value)?,
                ("cron", _) => schedule.cron = Some(text(value)?),
                ("zone", _) => schedule.zone = Some(text(value)?),
                ("overlap", _) => schedule.overlap = switch()?,
                ("at-start", _) => schedule.at_start = switch()?,
                ("missed", _) => {
                    let choices = [
                        ("auto", Missed::Auto),
                        ("once", Missed::Once),
                        ("all", Missed::All),
                        ("drop", Missed::Drop),
                    ];
                    let chosen = choices.into_iter().find(|(word, _)| value.as_str() == Some(word));
                    schedule.missed =
                        chosen.ok_or("`missed` is \"auto\", \"once\", \"all\" or \"drop\"")?.1;
                }
                ("parameters", Value::Table(parameters)) => {
                    for (flag, given) in parameters {
                        for value in
                            given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice)
                        {
                            schedule.parameters.push((flag.clone(), text(value)?));
                        }
                    }
                }
                ("parameters", _) => {
                    return Err("write parameters = { name = \"value\" }".to_owned());
                }
                _ => {
                    let known =
                        ["job", "cron", "zone", "overlap", "at-start", "missed", "parameters"];
                    return Err(format!(
                        "it has no setting `{key}`{}",
                        nearest(key, known.into_iter())
                    ));
                }
            }
        }
        Ok(schedule)
    }
}

/// Converts a TOML string, integer, date or boolean to the text that would be typed on the command line.
pub fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(switch) => Some(switch.to_string()),
        Value::Datetime(moment) => Some(moment.to_string()),
        // A float is refused, since parsing it may already have lost digits.
        Value::Float(_) | Value::Array(_) | Value::Table(_) => None,
    }
}
