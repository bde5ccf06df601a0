//! A narrow and a wide row, each with what a bare loop needs to do by hand.

use batch::prelude::*;
use parquet::{
    column::writer::ColumnWriter,
    data_type::ByteArray,
    record::{Row as ParquetRow, RowAccessor},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{fmt::Debug, io::Write};

pub trait Row: Debug + FixedWidth + Serialize + DeserializeOwned + Send + 'static {
    fn make(number: i64) -> Self;
    /// Changes with every field, so that both sides must read them all, and alike.
    fn checksum(&self) -> i64;
    fn from_fixed(line: &str) -> Result<Self, BoxError>;
    fn write_fixed(&self, out: &mut impl Write) -> Result<(), BoxError>;
    fn parquet_schema() -> String;
    fn from_parquet(row: &ParquetRow) -> Result<Self, BoxError>;
    fn write_parquet(
        rows: &[Self],
        column: usize,
        out: &mut ColumnWriter<'_>,
    ) -> Result<(), BoxError>;
}

/// Left to themselves, the csv crate would read a decimal through a float, and quick-xml not at all.
fn from_text<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Decimal, D::Error> {
    struct Text;

    impl serde::de::Visitor<'_> for Text {
        type Value = Decimal;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a decimal")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Decimal, E> {
            text.parse().map_err(E::custom)
        }
    }
    text.deserialize_str(Text)
}

const WORDS: [&str; 5] = ["desk order", "ACC0012345", "rebalance, daily", "NVDA", "client call"];

/// Repeats four columns: an integer, a text, a decimal and a date.
macro_rules! row {
    ($name:ident: $($id:ident $text:ident $price:ident $day:ident),*) => {
        #[derive(Debug, FixedWidth, Serialize, Deserialize)]
        pub struct $name {$(
            #[fixed(width = 10)]
            $id: i64,
            #[fixed(width = 16)]
            $text: String,
            #[fixed(width = 12)]
            #[serde(deserialize_with = "from_text")]
            $price: Decimal,
            #[fixed(width = 10)]
            $day: NaiveDate,
        )*}

        impl Row for $name {
            fn make(number: i64) -> Self {
                let mut state = number;
                let mut next = |below: i64| {
                    state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                    (state >> 33).rem_euclid(below)
                };
                Self {$(
                    $id: next(1_000_000_000),
                    $text: WORDS[next(5) as usize].to_owned(),
                    $price: Decimal::new(next(10_000_000), 4),
                    $day: NaiveDate::from_epoch_days(20_000 + next(365) as i32).unwrap_or_default(),
                )*}
            }

            fn checksum(&self) -> i64 {
                0 $(+ self.$id + self.$text.len() as i64 + self.$price.mantissa() as i64 + i64::from(self.$day.to_epoch_days()))*
            }

            fn from_fixed(mut line: &str) -> Result<Self, BoxError> {
                let mut next = |width| {
                    let field;
                    (field, line) = line.split_at_checked(width).ok_or("a line is short")?;
                    Ok::<_, BoxError>(field.trim_ascii())
                };
                Ok(Self {$(
                    $id: next(10)?.parse()?,
                    $text: next(16)?.to_owned(),
                    $price: next(12)?.parse()?,
                    $day: next(10)?.parse()?,
                )*})
            }

            fn write_fixed(&self, out: &mut impl Write) -> Result<(), BoxError> {
                $(write!(out, "{:>10}{:<16}{:>12}{}", self.$id, self.$text, self.$price, self.$day)?;)*
                Ok(writeln!(out)?)
            }

            fn parquet_schema() -> String {
                let columns = concat!($(
                    "required int64 ", stringify!($id), "; required binary ", stringify!($text), " (STRING); ",
                    "required binary ", stringify!($price), " (STRING); required int32 ", stringify!($day), " (DATE); ",
                )*);
                format!("message schema {{ {columns} }}")
            }

            fn from_parquet(row: &ParquetRow) -> Result<Self, BoxError> {
                let mut columns = 0..;
                let mut next = || columns.next().unwrap_or(0);
                Ok(Self {$(
                    $id: row.get_long(next())?,
                    $text: row.get_string(next())?.clone(),
                    $price: row.get_string(next())?.parse()?,
                    $day: match row.get_column_iter().nth(next()) {
                        Some((_, parquet::record::Field::Date(days))) => NaiveDate::from_epoch_days(*days),
                        _ => None,
                    }.ok_or("no date")?,
                )*})
            }

            fn write_parquet(rows: &[Self], column: usize, out: &mut ColumnWriter<'_>) -> Result<(), BoxError> {
                type Four<'a> = (i64, &'a str, Decimal, NaiveDate);
                let groups: &[fn(&Self) -> Four<'_>] = &[$(|row| (row.$id, &row.$text, row.$price, row.$day)),*];
                let values = rows.iter().map(groups[column / 4]);
                let text = |(_, text, price, _): Four<'_>| match column % 4 {
                    1 => ByteArray::from(text),
                    _ => ByteArray::from(price.array_string().as_ref()),
                };
                match out {
                    ColumnWriter::Int64ColumnWriter(out) => out.write_batch(&values.map(|four| four.0).collect::<Vec<_>>(), None, None),
                    ColumnWriter::Int32ColumnWriter(out) => out.write_batch(&values.map(|four| four.3.to_epoch_days()).collect::<Vec<_>>(), None, None),
                    ColumnWriter::ByteArrayColumnWriter(out) => out.write_batch(&values.map(text).collect::<Vec<_>>(), None, None),
                    _ => return Err("another type of column".into()),
                }?;
                Ok(())
            }
        }
    };
}

row!(Narrow: id text price day);
row!(Wide:
    id_a text_a price_a day_a, id_b text_b price_b day_b, id_c text_c price_c day_c, id_d text_d price_d day_d,
    id_e text_e price_e day_e, id_f text_f price_f day_f, id_g text_g price_g day_g, id_h text_h price_h day_h,
    id_i text_i price_i day_i, id_j text_j price_j day_j, id_k text_k price_k day_k, id_l text_l price_l day_l,
    id_m text_m price_m day_m, id_n text_n price_n day_n, id_o text_o price_o day_o
);
