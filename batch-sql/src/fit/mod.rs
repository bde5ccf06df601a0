//! Fits each value to its column before it is sent, or refuses the value.
//!
//! A server converts a value of another type as it sees fit: it rounds, pads, truncates and shifts, and mostly says
//! nothing. So values are converted to the column's own type here, and the server has nothing left to convert.

mod affinity;
mod column_type;
mod number;
mod spelling;
mod text;
mod time;

pub use column_type::{Affinity, ColumnType, Length, Padding, Temporal, size_in};
pub use number::{Rounding, as_single};
pub use time::comparable;

use crate::dialect::Dialect;
use sea_orm::{DbErr, Value, sea_query::ArrayType};
use spelling::{shown, spell};
use std::sync::Arc;

/// What a column would do to a value. It completes a sentence that starts with the column's name.
type Loss = String;

/// A value that its column would change.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Misfit {
    /// The index of the value's item in the write.
    item: usize,
    message: String,
}

impl From<Box<Misfit>> for DbErr {
    fn from(misfit: Box<Misfit>) -> Self {
        Self::TryIntoErr { from: "item", into: "column", source: Arc::new(*misfit) }
    }
}

impl Misfit {
    /// The index of the item that caused the error, if the error is a misfit.
    pub fn item_in(error: &DbErr) -> Option<usize> {
        let DbErr::TryIntoErr { source, .. } = error else { return None };
        Some(source.downcast_ref::<Self>()?.item)
    }
}

/// Fits values to one column.
#[derive(Clone)]
pub struct Fit {
    /// The column's name and declared type, as messages show them.
    shown: String,
    column_type: ColumnType,
    pub rounding: Option<Rounding>,
    /// Whether the values are only compared with the column. Such a value is converted, and never refused or cut.
    is_compared: bool,
    dialect: &'static Dialect,
}

impl Fit {
    pub fn to(
        name: &str,
        declared: &str,
        column_type: ColumnType,
        dialect: &'static Dialect,
    ) -> Self {
        Self {
            shown: format!("column `{name}` ({declared})"),
            column_type,
            rounding: None,
            is_compared: false,
            dialect,
        }
    }

    /// Sends every value as it is, for a value that does not go straight into a column.
    pub fn none(dialect: &'static Dialect) -> Self {
        let column_type = ColumnType::Other;
        Self { shown: String::new(), column_type, rounding: None, is_compared: false, dialect }
    }

    pub fn compared(self) -> Self {
        Self { is_compared: true, ..self }
    }

    pub fn is_to_text(&self) -> bool {
        matches!(self.column_type, ColumnType::Text(..))
    }

    pub fn is_to_times(&self) -> bool {
        matches!(self.column_type, ColumnType::Temporal(..))
    }

    /// Whether the column holds instants, as opposed to dates and times without a zone.
    #[cfg(feature = "mysql")]
    pub fn is_to_instants(&self) -> bool {
        matches!(self.column_type, ColumnType::Temporal(Temporal::Instant, _))
    }

    /// The type that a value of the type `from` has once it is fitted.
    pub fn sent_as(&self, from: &ArrayType) -> ArrayType {
        self.column_type.null(from).map_or_else(|| from.clone(), |null| null.array_type())
    }

    /// Returns the value to send for the item with this index.
    #[inline]
    pub fn apply(&self, value: Value, item: usize) -> Result<Value, Box<Misfit>> {
        if self.keeps(&value) { Ok(value) } else { self.convert(value, item) }
    }

    /// A quick test for the usual case, in which the types match and the value is well within the column's limits.
    #[inline]
    fn keeps(&self, value: &Value) -> bool {
        match (&self.column_type, value) {
            (ColumnType::Other, _) | (ColumnType::Bool, Value::Bool(_)) => true,
            (ColumnType::Affinity(affinity, _), _) => affinity.keeps(value),
            (ColumnType::Integer(range), Value::BigInt(number)) => {
                *range.end() == i64::MAX.into()
                    && (*range.start() < 0 || number.is_none_or(|number| number >= 0))
            }
            (ColumnType::Integer(range), Value::Int(_)) => {
                *range == (i32::MIN.into()..=i32::MAX.into())
            }
            (ColumnType::Float { is_single: false, size: None }, Value::Double(number)) => {
                number.is_none_or(f64::is_finite)
            }
            (ColumnType::Decimal(size), Value::Decimal(number)) => {
                size.zip(*number).is_none_or(|(size, number)| number::is_within(number, size))
            }
            (ColumnType::Text(length, Padding::None), Value::String(text)) => {
                text.as_ref().is_none_or(|text| {
                    length.is_none_or(|(Length::Characters(most) | Length::Bytes(most))| {
                        text.len() <= most
                    }) && (self.dialect.text_takes_nul
                        || !text.bytes().fold(false, |found, byte| found | (byte == 0)))
                })
            }
            (ColumnType::Temporal(Temporal::Date, _), Value::ChronoDate(date)) => {
                date.is_none_or(|date| self.holds_year_of(date))
            }
            _ => false,
        }
    }

    #[inline(never)]
    fn convert(&self, value: Value, item: usize) -> Result<Value, Box<Misfit>> {
        if self.is_compared {
            return Ok(self.comparable(value));
        }
        let misfit = |loss| Box::new(Misfit { item, message: format!("{} {loss}", self.shown) });
        self.convert_to(&self.column_type, value).map_err(misfit)
    }

    fn convert_to(&self, column_type: &ColumnType, value: Value) -> Result<Value, Loss> {
        #[cfg(feature = "postgres")]
        if let Value::Array(of, elements) = value {
            let element_type = match column_type {
                ColumnType::Array(element_type) => element_type,
                // The other databases refuse arrays altogether.
                _ if matches!(column_type, ColumnType::Other)
                    || self.dialect.kind != sea_orm::DbBackend::Postgres =>
                {
                    return Ok(Value::Array(of, elements));
                }
                _ if elements.is_some() => return Err("cannot hold a list".to_owned()),
                _ => return Ok(column_type.null(&of).unwrap_or(Value::Array(of, None))),
            };
            let convert = |element| self.convert_to(element_type, element);
            let elements = elements
                .map(|all| all.into_iter().map(convert).collect::<Result<_, _>>().map(Box::new));
            let of = element_type.null(&of).map_or(of, |null| null.array_type());
            return Ok(Value::Array(of, elements.transpose()?));
        }
        // PostgreSQL prepares a statement for the types of its first values, so NULL must have the type of the others.
        if !value.is_some() {
            return Ok(column_type.null(&value.array_type()).unwrap_or(value));
        }
        match column_type {
            ColumnType::Integer(range) => self.integer(&value, range),
            ColumnType::Decimal(size) => self.decimal(value, *size),
            ColumnType::Float { is_single, size } => self.float(value, *is_single, *size),
            ColumnType::Text(length, padding) => self.text(value, *length, *padding),
            ColumnType::Bytes(length) => self.bytes(value, *length),
            ColumnType::Uuid { is_sent_as_text } => text::uuid(&value, *is_sent_as_text),
            ColumnType::Labels { all, is_set } => self.label(&value, all, *is_set),
            ColumnType::Json { has_only_floats } => text::json(value, *has_only_floats),
            ColumnType::Temporal(kind, places) => self.temporal(value, *kind, *places),
            ColumnType::Affinity(affinity, places) => self.with_affinity(value, *affinity, *places),
            ColumnType::Bool if matches!(value, Value::Bool(_)) => Ok(value),
            ColumnType::Bool | ColumnType::Array(_) | ColumnType::Parsed => {
                if matches!(value, Value::String(_)) { Ok(value) } else { Err(cannot_hold(&value)) }
            }
            ColumnType::Byte if matches!(value, Value::TinyInt(_)) => Ok(value),
            ColumnType::Byte if matches!(value, Value::String(_) | Value::Char(_)) => {
                self.text(value, Some(Length::Bytes(1)), Padding::None)
            }
            ColumnType::Byte => Err(cannot_hold(&value)),
            ColumnType::ShortInterval => Err(format!(
                "may cut or round {}; write it with `execute` and a cast to the column's type",
                shown(&value)
            )),
            ColumnType::Other => Ok(value),
        }
    }

    /// Gives a value the form in which the column stores it, where the server would compare another form wrongly.
    pub fn comparable(&self, value: Value) -> Value {
        match (&self.column_type, value) {
            (ColumnType::Text(..), Value::Uuid(uuid)) => uuid.map(|uuid| uuid.to_string()).into(),
            (ColumnType::Temporal(kind, _), value) => comparable(value, *kind),
            (_, value) => value,
        }
    }
}

fn cannot_hold(value: &Value) -> Loss {
    format!("cannot hold {}", shown(value))
}
