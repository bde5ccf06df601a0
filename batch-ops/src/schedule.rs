//! When a job is to run by itself.

use crate::spelling::nearest;
use serde::{Serialize, Serializer};
use toml::Value;

/// Has `serve` launch a job at times. `#[job(schedule = ..)]` and `batch.toml` make these too.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema))]
pub struct Schedule {
    /// The job's name.
    pub job: String,
    /// Six fields from seconds to weekdays. `None` keeps the job's own.
    pub cron: Option<String>,
    /// A time zone such as `Europe/Oslo`. `None` keeps the job's own, or else is UTC.
    pub zone: Option<String>,
    /// Each parameter's flag and text.
    #[serde(serialize_with = "without_passwords")]
    pub parameters: Vec<(String, String)>,
    /// What becomes of ticks that could not fire in their time.
    pub missed: Missed,
    /// Whether a tick fires while an earlier run of the job goes on.
    pub overlap: bool,
    /// Whether it is also launched, as by `run`, whenever the service starts.
    pub at_start: bool,
}

/// What becomes of ticks that passed while no replica ran, or while an earlier run went on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "serve", derive(schemars::JsonSchema))]
pub enum Missed {
    /// Each fires if the job takes its `scheduled_time`, and else the last.
    #[default]
    Auto,
    /// The last of them fires.
    Once,
    /// Each fires, in order.
    All,
    /// None does.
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
    /// A section of `batch.toml`, whose name is also the job's unless it says otherwise.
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
                    let choices =
                        [("once", Missed::Once), ("all", Missed::All), ("drop", Missed::Drop)];
                    let chosen = choices.into_iter().find(|(word, _)| value.as_str() == Some(word));
                    schedule.missed = chosen.ok_or("`missed` is \"once\", \"all\" or \"drop\"")?.1;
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

/// A string, number, date or switch, as it would be typed.
pub fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(switch) => Some(switch.to_string()),
        Value::Datetime(moment) => Some(moment.to_string()),
        // A float has lost its digits.
        Value::Float(_) | Value::Array(_) | Value::Table(_) => None,
    }
}
