//! Converts rows to items without loss, where sea-orm alone would round a decimal or drop a column.

use crate::{
    backend::{self, misread},
    dialect::Dialect,
    error::fatal,
};
use batch_core::__private::Digits;
use rust_decimal::Decimal;
use sea_orm::{
    DbErr, EntityTrait, FromQueryResult, IdenStatic, Iterable, ModelTrait, QueryResult, Value,
    sea_query::ArrayType,
};
use std::{any::Any, cell::OnceCell};

/// Extra entries for a select list, if the database stores decimals as text. Each decimal column is selected as it
/// is stored under another name, and as a dummy zero under its own name, which sea-orm can decode.
pub fn exact_decimals(columns: &[String], table: &str, dialect: &Dialect) -> String {
    let both = |name: &String| {
        let (column, text) = (dialect.quoted(name), dialect.quoted(&text_of(name)));
        format!(
            ", +{table}{column} AS {text}, CASE WHEN {table}{column} IS NOT NULL THEN 0.0 END AS {column}"
        )
    };
    columns.iter().filter(|_| dialect.decimals_are_text).map(both).collect()
}

fn text_of(column: &str) -> String {
    format!("{TEXT_PREFIX}{column}")
}

pub fn decode_model<E: EntityTrait>(
    row: &QueryResult,
    prefix: &str,
    are_text: bool,
) -> Result<E::Model, DbErr> {
    let model = E::Model::from_query_result(row, prefix)?;
    if are_text {
        return with_exact_decimals::<E>(model, row, prefix);
    }
    for column in decimals::<E>() {
        if let Value::Decimal(Some(decimal)) = model.get(column) {
            refuse_rounded(decimal, row, prefix, column.as_str())?;
        }
    }
    Ok(model)
}

/// Returns a decoder for a row type that is not an entity's model, so that its fields are unknown.
pub fn any_rows<Row: FromQueryResult + 'static>()
-> impl Fn(&QueryResult) -> Result<Row, DbErr> + Send {
    let known = OnceCell::new();
    move |row| {
        let (names, decimals): &(Vec<String>, Vec<String>) = known.get_or_init(|| {
            let mut names = row.column_names();
            names.retain(|name| !name.starts_with(KEY_PREFIX));
            let decimals =
                names.iter().filter(|name| backend::is_decimal(row, name)).cloned().collect();
            (names, decimals)
        });
        let mut item = Row::from_query_result(row, "")?;
        if let Some(serde_json::Value::Object(values)) = (&mut item as &mut dyn Any).downcast_mut()
        {
            values.retain(|name, _| !name.starts_with(KEY_PREFIX));
            if let Some(name) = names.iter().find(|name| !values.contains_key(*name)) {
                return Err(fatal(format!(
                    "the column `{name}` has no form in JSON; cast it to text"
                )));
            }
            for (index, name) in names.iter().enumerate() {
                let json = &values[name];
                let check =
                    misread::check_for(row, index, misread::wanted_for_json(row, index, json));
                // serde_json turns NaN and the infinities into null.
                let has_become_null = json.is_null()
                    && (row.try_get_by::<f64, _>(index).is_ok()
                        || row.try_get_by::<f32, _>(index).is_ok());
                let loss = check
                    .and_then(|check| check(row, index))
                    .or_else(|| has_become_null.then(|| "JSON has no such number".to_owned()));
                loss.map_or(Ok(()), |loss| Err(DbErr::Type(format!("column `{name}`: {loss}"))))?;
            }
        }
        for name in decimals {
            if let Ok(Some(decimal)) = row.try_get_by(&**name) {
                // The item may not use this column at all, so fail the step instead of blaming the item.
                let advise = |error| {
                    fatal(format!(
                        "{}; round it in the query, or leave it out",
                        batch_core::fault::describe(&error)
                    ))
                };
                refuse_rounded(decimal, row, "", name).map_err(advise)?;
            }
        }
        Ok(item)
    }
}

/// Fails if `decimal` was rounded when it was read from the column. Only a decimal that has no room for another digit
/// can have been rounded, so only such a decimal is compared with the column's digits.
pub fn refuse_rounded(
    decimal: Decimal,
    row: &QueryResult,
    prefix: &str,
    column: &str,
) -> Result<(), DbErr> {
    let is_full = decimal.scale() >= Decimal::MAX_SCALE
        || decimal.mantissa().abs() >= Decimal::MAX.mantissa() / 10;
    let Some(digits) =
        is_full.then(|| backend::digits_in(row, &format!("{prefix}{column}"))).flatten()
    else {
        return Ok(());
    };
    let needed = if digits.contains('.') {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        &digits
    };
    match Decimal::from_str_exact(needed) {
        Ok(exact) if exact == decimal => Ok(()),
        _ => Err(DbErr::Type(format!(
            "column `{column}`: {needed} has more digits than the 28 that a Decimal holds"
        ))),
    }
}

fn decimals<E: EntityTrait>() -> impl Iterator<Item = E::Column> {
    E::Column::iter().filter(|column| E::Model::get_value_type(*column) == ArrayType::Decimal)
}

fn with_exact_decimals<E: EntityTrait>(
    mut model: E::Model,
    row: &QueryResult,
    prefix: &str,
) -> Result<E::Model, DbErr> {
    for column in decimals::<E>() {
        let name = format!("{prefix}{}", column.as_str());
        if let Some(text) = stored_text(row, &text_of(&name))? {
            let in_range =
                |number: &Digits| number.is_below_power(29) && number.has_at_most_places(28);
            let with_exponent = || {
                Decimal::from_str_exact(&Digits::parse(&text).filter(in_range)?.to_string()).ok()
            };
            let decimal = Decimal::from_str_exact(&text).ok().or_else(with_exponent);
            let unfit = || {
                DbErr::Type(format!(
                    "column `{name}`: {text:?} is not a decimal of at most 28 digits"
                ))
            };
            model.try_set(column, decimal.ok_or_else(unfit)?.into())?;
        }
    }
    Ok(model)
}

/// A SQLite value as text. SQLite's own conversion may drop a float's last digits.
fn stored_text(row: &QueryResult, column: &str) -> Result<Option<String>, DbErr> {
    row.try_get_by(column).or_else(|not_text| {
        let whole = row.try_get_by::<i64, _>(column).map(|number| number.to_string());
        let number =
            whole.or_else(|_| row.try_get_by::<f64, _>(column).map(|number| format!("{number:?}")));
        number.map(Some).map_err(|_| not_text)
    })
}

/// The prefix of the aliases under which SQLite's decimals are selected as they are stored.
pub const TEXT_PREFIX: &str = "batch_text_";

/// The prefix of the aliases under which the key's columns are selected a second time.
pub const KEY_PREFIX: &str = "batch_key_";
