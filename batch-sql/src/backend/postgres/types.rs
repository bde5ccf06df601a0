//! What each of PostgreSQL's types can hold.

use crate::{
    backend::Driver,
    fit::{ColumnType, Length, Padding, Temporal, size_in},
};
use sea_orm::{DbErr, Values};

/// Describes a type that is not built in: its category, the type that a domain or an array is made of, and the labels
/// of an enum. The second parameter is the column's type modifier, which applies to an array's elements.
const OTHER_TYPE: &str = "
    SELECT typcategory::text, typtype = 'd', inner_type::bigint, modifier, format_type(inner_type, modifier),
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid)
    FROM pg_type t, LATERAL (
        SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE $2 END
    ) AS made_of (inner_type, modifier)
    WHERE t.oid = $1::oid";

/// The digits that `money` always holds.
const DIGITS_OF_MONEY: i64 = 18;

/// The longest `name`. The server truncates a longer one.
const LONGEST_NAME: usize = 63;

fn built_in(declared: &str) -> Option<ColumnType> {
    if let Some(element) = declared.strip_suffix("[]") {
        return built_in(element).map(|element| ColumnType::Array(element.into()));
    }
    let size = size_in(declared);
    let (length, places) = (
        size.map(|(most, _)| Length::Characters(most as usize)),
        size.map_or(6, |(places, _)| places as u32),
    );
    let name = declared.split_once('(').zip(declared.split_once(')'));
    Some(
        match &*name
            .map_or(declared.to_owned(), |((before, _), (_, after))| [before, after].concat())
        {
            "boolean" => ColumnType::Bool,
            "smallint" => ColumnType::integer(16, true),
            "integer" => ColumnType::integer(32, true),
            "bigint" => ColumnType::integer(64, true),
            "oid" => ColumnType::integer(32, false),
            "numeric" => ColumnType::Decimal(size),
            "real" => ColumnType::Float { is_single: true, size: None },
            "double precision" => ColumnType::Float { is_single: false, size: None },
            "text" | "character varying" => ColumnType::Text(length, Padding::None),
            "character" | "bpchar" => ColumnType::Text(length, Padding::Added),
            "name" => ColumnType::Text(Some(Length::Bytes(LONGEST_NAME)), Padding::None),
            "\"char\"" => ColumnType::Byte,
            "bytea" => ColumnType::Bytes(None),
            "uuid" => ColumnType::Uuid { is_sent_as_text: false },
            "json" | "jsonb" => ColumnType::Json { has_only_floats: false },
            "date" => ColumnType::Temporal(Temporal::Date, 0),
            "time without time zone" | "time with time zone" => {
                ColumnType::Temporal(Temporal::Time, places)
            }
            "timestamp without time zone" => ColumnType::Temporal(Temporal::Timestamp, places),
            "timestamp with time zone" => ColumnType::Temporal(Temporal::Instant, places),
            "interval" if places == 6 => ColumnType::Parsed,
            name if name == "interval" || name.starts_with("interval ") => {
                ColumnType::ShortInterval
            }
            _ => return None,
        },
    )
}

/// Finds what a column's type can hold, through any domains and arrays.
pub async fn look_up(
    driver: &mut dyn Driver,
    mut oid: i64,
    mut modifier: i32,
    declared: &str,
) -> Result<ColumnType, DbErr> {
    let (mut declared, mut is_array) = (declared.to_owned(), false);
    let element = loop {
        if let Some(known) = built_in(&declared) {
            break known;
        }
        if declared == "money" {
            // Its decimal places are those of the server's currency.
            let rows = driver
                .query("SELECT scale(0::money::numeric)".to_owned(), Values(Vec::new()))
                .await?;
            let scale: i32 = rows.first().map_or(Ok(2), |row| row.try_get_by_index(0))?;
            break ColumnType::Decimal(Some((DIGITS_OF_MONEY, scale.into())));
        }
        let rows =
            driver.query(OTHER_TYPE.to_owned(), Values(vec![oid.into(), modifier.into()])).await?;
        let Some(row) = rows.first() else { break ColumnType::Other };
        let (category, is_domain, all): (String, bool, Vec<String>);
        (category, is_domain, oid, modifier, declared, all) = row.try_get_many_by_index()?;
        match &*category {
            _ if is_domain => {}
            "A" => is_array = true,
            "E" => break ColumnType::Labels { all, is_set: false },
            "S" => break ColumnType::Text(None, Padding::None),
            _ => break ColumnType::Other,
        }
    };
    Ok(if is_array { ColumnType::Array(element.into()) } else { element })
}
