//! How a job's parameters are defined, parsed, stored and restored.

use crate::{
    fault::{BoxError, short_type_name},
    storage::resolve,
    store::Parameter,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{any::Any, fmt::Display, path::PathBuf, str::FromStr};

/// A type that a job can take: it is parsed from a flag, and stored for a restart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a job's parameter",
    note = "a parameter is an owned type with `FromStr`, `Serialize` and `Deserialize`, such as `String`, `PathBuf`, a number or a date; or an `Option` or `Vec` of one"
)]
pub trait ParameterType: Sized {
    /// The type's conversions.
    const CODEC: Codec<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: FromStr<Err: Display> + Serialize + DeserializeOwned + 'static> ParameterType for T {
    const CODEC: Codec<Self> = Codec {
        type_name: short_type_name::<T>,
        parse: |text| store(&text.parse::<T>().map_err(|error| error.to_string())?),
        store,
        restore: |stored| T::deserialize(stored).map_err(|error| error.to_string()),
    };
}

/// Converts a parameter between its flag, its stored form and its type.
pub struct Codec<T> {
    /// The type's name.
    pub type_name: fn() -> &'static str,
    /// From a flag's text to the stored form.
    pub parse: fn(&str) -> Result<Value, String>,
    /// To the stored form, in which a path is absolute.
    pub store: fn(&T) -> Result<Value, String>,
    /// From the stored form.
    pub restore: fn(&Value) -> Result<T, String>,
}

fn store<T: Serialize + 'static>(value: &T) -> Result<Value, String> {
    let stored = match (value as &dyn Any).downcast_ref::<PathBuf>() {
        Some(path) => serde_json::to_value(resolve(path).map_err(|error| error.to_string())?),
        None => serde_json::to_value(value),
    };
    stored.map_err(|error| error.to_string())
}

/// How many values a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// `T`: exactly one.
    One,
    /// `Option<T>`: one or none.
    Optional,
    /// `Vec<T>`: the flag is repeated.
    Many,
    /// `bool`: the flag is there or not.
    Flag,
}

type Validate = fn(&Value) -> Result<(), String>;

/// One argument of a job.
#[derive(Clone, Copy, Debug)]
pub struct ParameterDefinition {
    /// The parameter's flag, without the dashes.
    pub name: &'static str,
    /// The parameter's doc comment.
    pub help: &'static str,
    /// How many values it takes.
    pub arity: Arity,
    /// Whether the parameter is a part of the instance's identity.
    pub identifying: bool,
    /// Whether the parameter is a switch that makes the run a rehearsal (a dry run), with an instance of its own.
    pub rehearsal: bool,
    /// Makes the value that it has when its flag is left out.
    pub default: Option<fn() -> Result<Value, String>>,
    /// Checks each value before anything is stored.
    pub validate: Option<Validate>,
    /// The name of one value's type.
    pub type_name: fn() -> &'static str,
    /// Parses one value into its stored form.
    pub parse: fn(&str) -> Result<Value, String>,
}

impl ParameterDefinition {
    /// Whether a launch must give it.
    pub fn is_required(&self) -> bool {
        self.arity == Arity::One && self.default.is_none()
    }

    pub(super) fn bind(&self, texts: &[&str]) -> Result<Parameter, String> {
        self.parse_and_validate(texts).map_err(|why| crate::passwords::hide_passwords(&why))
    }

    fn parse_and_validate(&self, texts: &[&str]) -> Result<Parameter, String> {
        let name = self.name;
        let parse =
            |text: &&str| (self.parse)(text).map_err(|why| format!("--{name} {text:?}: {why}"));
        let mut values = texts.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        if let Some(default) = self.default.filter(|_| values.is_empty()) {
            values.push(default().map_err(|why| format!("the default of --{name}: {why}"))?);
        }
        if let Some(validate) = self.validate {
            values.iter().try_for_each(|value| {
                validate(value).map_err(|why| format!("--{name} {value}: {why}"))
            })?;
        }
        let value = match (self.arity, values.len()) {
            (Arity::Many, _) => Value::Array(values),
            (_, 1) => values.remove(0),
            (Arity::Optional, 0) => Value::Null,
            (Arity::Flag, 0) => Value::Bool(false),
            (Arity::One, 0) => return Err(format!("--{name} is required")),
            _ => return Err(format!("--{name} takes one value")),
        };
        let (name, type_name) = (name.to_owned(), (self.type_name)().to_owned());
        let rehearses = self.rehearsal && value == true;
        Ok(Parameter { name, type_name, value, identifying: self.identifying, rehearses })
    }
}

/// An execution's parameters, as its job's body takes them.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub(super) &'a [Parameter]);

impl Arguments<'_> {
    /// A parameter of [`Arity::One`] or [`Arity::Flag`].
    pub fn one<T>(&self, name: &str, codec: &Codec<T>) -> Result<T, BoxError> {
        let missing =
            || format!("the execution was launched without --{name}; run the job with it");
        Ok(self.optional(name, codec)?.ok_or_else(missing)?)
    }

    /// A parameter of [`Arity::Optional`].
    pub fn optional<T>(&self, name: &str, codec: &Codec<T>) -> Result<Option<T>, BoxError> {
        self.stored(name).map(|value| restore(name, value, codec)).transpose()
    }

    /// A parameter of [`Arity::Many`].
    pub fn many<T>(&self, name: &str, codec: &Codec<T>) -> Result<Vec<T>, BoxError> {
        let values = self.stored(name).and_then(Value::as_array);
        values.into_iter().flatten().map(|value| restore(name, value, codec)).collect()
    }

    fn stored(&self, name: &str) -> Option<&Value> {
        let parameter = self.0.iter().find(|parameter| parameter.name == name)?;
        Some(&parameter.value).filter(|value| !value.is_null())
    }
}

fn restore<T>(name: &str, stored: &Value, codec: &Codec<T>) -> Result<T, BoxError> {
    Ok((codec.restore)(stored)
        .map_err(|why| format!("the stored --{name} no longer fits the job: {why}"))?)
}
