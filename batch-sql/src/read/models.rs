//! Reads an entity's decimals exactly where they are text, which sea-orm would take through a float.

use crate::backend::Dialect;
use rust_decimal::Decimal;
use sea_orm::{
    DbErr, EntityTrait, FromQueryResult, IdenStatic, Iterable, ModelTrait, QueryResult,
    sea_query::ArrayType,
};

/// More of a select list: each column's text, and a zero that takes its name for sea-orm to read.
pub fn exact_decimals(columns: &[String], table: &str, dialect: &Dialect) -> String {
    let both = |name: &String| {
        let (column, text) = (dialect.quoted(name), dialect.quoted(&text_of(name)));
        format!(
            ", CAST({table}{column} AS text) AS {text}, CASE WHEN {table}{column} IS NOT NULL THEN 0.0 END AS {column}"
        )
    };
    columns.iter().filter(|_| dialect.decimals_are_text).map(both).collect()
}

fn text_of(column: &str) -> String {
    format!("batch_text_{column}")
}

pub fn decode_model<E: EntityTrait>(
    row: &QueryResult,
    prefix: &str,
    are_text: bool,
) -> Result<E::Model, DbErr> {
    let model = E::Model::from_query_result(row, prefix)?;
    if are_text { with_exact_decimals::<E>(model, row, prefix) } else { Ok(model) }
}

pub fn with_exact_decimals<E: EntityTrait>(
    mut model: E::Model,
    row: &QueryResult,
    prefix: &str,
) -> Result<E::Model, DbErr> {
    for column in
        E::Column::iter().filter(|column| E::Model::get_value_type(*column) == ArrayType::Decimal)
    {
        let name = format!("{prefix}{}", column.as_str());
        if let Some(text) = row.try_get_by::<Option<String>, _>(&*text_of(&name))? {
            let decimal =
                Decimal::from_str_exact(&text).or_else(|_| Decimal::from_scientific(&text));
            let unfit = |_| DbErr::Type(format!("column `{name}`: {text:?} is not a decimal"));
            model.try_set(column, decimal.map_err(unfit)?.into())?;
        }
    }
    Ok(model)
}
