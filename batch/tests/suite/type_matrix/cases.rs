//! The Rust types with their edge values, and the column types of each database.

use super::oracle::Family::{self, *};
use crate::support::{Db, DbErr, Decimal, NaiveDate, NaiveDateTime, Utc};
use batch::{
    chrono::{DateTime, FixedOffset, NaiveTime},
    sea_orm::{JsonValue, QueryResult, Value, prelude::Uuid},
};
use std::{fmt::Debug, str::FromStr};

fn parsed<T: FromStr<Err: Debug>>(texts: &str) -> Vec<T> {
    texts.split('|').map(|text| text.parse().unwrap()).collect()
}

const UUID: &str = "123e4567-e89b-12d3-a456-426655440000";

macro_rules! types {
    ($($field:ident $column:ident: $type:ty = $values:expr;)*) => {
        /// A table with a column for each Rust type.
        pub mod sample {
            use super::{DateTime, FixedOffset, JsonValue, NaiveDateTime, NaiveTime, Utc};
            use batch::entity::prelude::*;

            #[derive(Clone, Debug, DeriveEntityModel)]
            #[sea_orm(table_name = "samples")]
            pub struct Model {
                #[sea_orm(primary_key, auto_increment = false)]
                pub id: i64,
                $(pub $field: Option<$type>,)*
            }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }

        pub fn values(field: sample::Column) -> Vec<Value> {
            match field {
                sample::Column::Id => Vec::new(),
                $(sample::Column::$column => Vec::<$type>::from($values).into_iter().map(Into::into).collect(),)*
            }
        }

        pub fn read(row: &QueryResult, field: &str) -> Result<Value, DbErr> {
            match field {
                $(stringify!($field) => row.try_get::<Option<$type>>("", field).map(Into::into),)*
                _ => unreachable!("{field}"),
            }
        }
    };
}

types! {
    a_bool ABool: bool = [true, false];
    an_i8 AnI8: i8 = [1, i8::MIN];
    an_i16 AnI16: i16 = [26, 2026, i16::MIN];
    an_i32 AnI32: i32 = [0, 2, 16_777_217, 20_260_302, i32::MIN];
    an_i64 AnI64: i64 = [7, -1, 1_772_445_600_000, (1 << 53) + 1, i64::MAX, i64::MIN];
    a_u32 AU32: u32 = [1, u32::MAX];
    a_u64 AU64: u64 = [1, u64::MAX];
    an_f32 AnF32: f32 = [1.0, 0.1, 19.99, f32::MAX, f32::NAN];
    an_f64 AnF64: f64 = [2.0, 0.5, 0.1 + 0.2, 1_234_567.89, 1e300, 5e-324, f64::INFINITY, f64::NAN];
    a_decimal ADecimal: Decimal = parsed("3.00|19.99|0.004|-0.5|1234567.89|99999999.995|9007199254740993|0.1234567890123456789012345678|79228162514264337593543950335");
    a_text AText: String = parsed(&format!(
        "|a|B|a,b|b,a|ab |abc  |abcdef|é|€😀|a\0b|1|00123|1.10|1.5| 7|1e3|12abc|12e4567890123456|0.123456789012345678901234567891|true|{{\"a\": 1.50}}|\
         2026-03-02|26-03-02|2026-03-02 10:15:30.6|2026-03-02T23:30:00-02:00|23:59:59.6|-101:30:00|{UUID}"
    ));
    some_bytes SomeBytes: Vec<u8> = [vec![], b"ab".into(), b"12".into(), b"abc".into(), vec![0xff, 0, 0xfe], vec![0x41; 16]];
    a_uuid AUuid: Uuid = parsed(UUID);
    a_json AJson: JsonValue = parsed(r#"{"a": 12345678901234567890.12}|[0.1, null, "é"]|"text"|"\u0000"|1.50|null"#);
    a_date ADate: NaiveDate = parsed("2026-03-02|0001-01-01|9999-12-31|-0044-03-15|+10000-01-01|-9999-01-01");
    a_time ATime: NaiveTime = parsed("00:00:00|23:59:59.6|23:59:59.999999999|23:59:60");
    a_timestamp ATimestamp: NaiveDateTime = parsed("2026-03-02T00:00:00|2026-12-31T23:59:59.6|1999-12-31T23:59:59.999999999|1900-01-01T10:00:00|2016-12-31T23:59:60");
    an_instant AnInstant: DateTime<Utc> = parsed("2026-03-02T00:00:00Z|2026-12-31T23:59:59.9999996Z|2100-01-01T00:00:01Z");
    with_offset WithOffset: DateTime<FixedOffset> = parsed("2026-03-02T00:00:00+09:00|2026-03-02T23:30:00.5-02:00");
    decimals Decimals: Vec<Decimal> = [vec![], parsed("1.50|-2"), parsed("1|0.004")];
    texts Texts: Vec<String> = [parsed("a|b"), parsed("a|abc  "), parsed("007")];
}

pub struct Column {
    pub declared: &'static str,
    pub family: Family,
    /// The expression that shows the value `?` without loss.
    pub shown_by: &'static str,
    /// Fields of which some value must be stored, and fields as which some value must be read.
    pub written_from: &'static str,
    pub read_as: &'static str,
    /// Literals that only another program can store.
    pub odd_values: &'static [&'static str],
}

type Row = (&'static str, Family, &'static str, &'static str, &'static [&'static str]);

const NUMBERS: &str = "an_i32 an_i64 a_u64 an_f64 a_decimal a_text";
const ANYTHING: &str =
    "a_bool an_i64 an_f64 a_decimal a_text a_uuid a_json a_date a_time a_timestamp an_instant";
const MOMENTS: &str = "a_date a_timestamp an_instant with_offset a_text";

const POSTGRES: &[Row] = &[
    ("boolean", Number, "a_bool", "a_bool", &[]),
    ("smallint", Number, NUMBERS, "an_i16", &[]),
    ("integer", Number, NUMBERS, "an_i32", &[]),
    ("bigint", Number, NUMBERS, "an_i64", &[]),
    (
        "numeric",
        Number,
        "an_i64 an_f64 a_decimal",
        "a_decimal",
        &["'NaN'", "0.12345678901234567890123456789012"],
    ),
    ("numeric(10,2)", Number, "an_i64 an_f64 a_decimal", "a_decimal", &[]),
    ("money", Number, "an_i64 a_decimal", "", &[]),
    ("real", Single, NUMBERS, "an_f32", &[]),
    ("double precision", Double, NUMBERS, "an_f64", &[]),
    ("text", Text, ANYTHING, "a_text", &[]),
    ("varchar(3)", Text, "a_text an_i32", "a_text", &[]),
    ("char(5)", Padded, "a_text", "a_text", &[]),
    ("name", Text, "a_text", "a_text", &[]),
    ("bytea", Bytes, "some_bytes a_uuid a_text", "some_bytes", &[]),
    ("uuid", Text, "a_uuid a_text", "a_uuid", &[]),
    ("json", Json, "a_json", "a_json", &[]),
    ("jsonb", Json, "a_json", "a_json", &[]),
    ("date", Moment(0), MOMENTS_OF_A_DAY, "a_date", &["'infinity'"]),
    ("time(0)", Moment(0), "a_time a_text", "a_time", &["'24:00'"]),
    ("time", Moment(6), "a_time", "a_time", &[]),
    ("timestamp(0)", Moment(0), MOMENTS, "a_timestamp", &["'-infinity'"]),
    ("timestamp", Moment(6), MOMENTS, "a_timestamp", &[]),
    ("timestamptz(3)", Moment(3), MOMENTS, "an_instant with_offset", &[]),
    ("letter", Text, "", "", &[]),
    ("cents", Number, "an_i64 a_decimal", "", &[]),
    ("numeric(10,2)[]", Number, "decimals", "decimals", &[]),
    ("numeric[]", Number, "decimals", "decimals", &["'{1, 0.12345678901234567890123456789012}'"]),
    ("cents[]", Number, "decimals", "", &[]),
    ("varchar(3)[]", Text, "texts", "texts", &[]),
];

const MOMENTS_OF_A_DAY: &str = "a_date a_timestamp a_text";

const MARIADB: &[Row] = &[
    ("boolean", Number, "a_bool", "a_bool an_i8", &[]),
    ("tinyint unsigned", Number, NUMBERS, "a_u32", &[]),
    ("mediumint", Number, NUMBERS, "an_i32", &[]),
    ("int", Number, NUMBERS, "an_i32", &[]),
    ("bigint", Number, NUMBERS, "an_i64", &[]),
    ("bigint unsigned", Number, NUMBERS, "a_u64", &[]),
    ("bit(4)", Number, NUMBERS, "a_bool", &[]),
    ("year", Number, "an_i16", "", &[]),
    ("decimal(10,2)", Number, NUMBERS, "a_decimal", &[]),
    ("decimal(65,30)", Number, NUMBERS, "", &[]),
    ("float", Single, NUMBERS, "an_f32", &[]),
    ("double", Double, NUMBERS, "an_f64", &[]),
    ("double(10,2)", Double, NUMBERS, "an_f64", &[]),
    ("text", Text, ANYTHING, "a_text a_uuid", &[]),
    ("varchar(3)", Text, "a_text an_i32", "a_text", &[]),
    ("varchar(36)", Text, ANYTHING, "a_text a_uuid", &[]),
    ("varchar(40) CHARACTER SET latin1", Text, "a_text", "a_text", &[]),
    ("varchar(40) CHARACTER SET utf8mb3", Text, "a_text", "a_text", &[]),
    ("char(5)", Padded, "a_text", "a_text", &[]),
    ("binary(3)", Bytes, "some_bytes", "some_bytes", &[]),
    ("binary(16)", Bytes, "a_uuid", "a_uuid", &[]),
    ("blob", Bytes, "some_bytes a_text", "some_bytes", &[]),
    ("enum('a','b','2')", Text, "a_text an_i32", "a_text", &[]),
    ("set('a','b')", Text, "a_text", "a_text", &[]),
    ("uuid", Text, "a_uuid a_text", "a_uuid", &[]),
    ("json", Text, "a_json", "a_json", &[]),
    ("date", Moment(0), MOMENTS_OF_A_DAY, "a_date", &["'0000-00-00'", "'2026-00-00'"]),
    ("time", Moment(0), "a_time a_text", "a_time", &["'-01:30'", "'25:00'"]),
    ("time(6)", Moment(6), "a_time", "a_time", &["'-00:00:00.5'"]),
    ("datetime", Moment(0), MOMENTS, "a_timestamp an_instant", &["'0000-00-00'"]),
    ("datetime(6)", Moment(6), MOMENTS, "a_timestamp", &[]),
    ("timestamp(3) NULL", Moment(3), MOMENTS, "an_instant", &["'0000-00-00'"]),
];

const SQLITE: &[Row] = &[
    (
        "",
        Any,
        ANYTHING,
        "a_bool an_i64 an_f64 a_text a_uuid a_json a_date a_time a_timestamp an_instant",
        &[],
    ),
    ("text", Any, ANYTHING, "a_text", &[]),
    ("varchar(3)", Any, ANYTHING, "a_text", &[]),
    ("blob", Any, ANYTHING, "some_bytes", &[]),
    ("integer", Any, ANYTHING, "an_i64 a_bool", &[]),
    ("boolean", Any, ANYTHING, "a_bool", &[]),
    ("real", Any, ANYTHING, "an_f32 an_f64 a_decimal", &[]),
    ("decimal(10,2)", Any, ANYTHING, "a_decimal", &[]),
    ("string", Any, ANYTHING, "a_text", &[]),
    ("json", Any, ANYTHING, "a_json", &[]),
    ("datetime", Any, ANYTHING, "a_timestamp an_instant", &["2461101.5", "'10:00:00+02:00'"]),
];

pub async fn columns(db: &Db) -> Vec<Column> {
    if db.is_postgres() {
        db.execute("CREATE TYPE letter AS ENUM ('a', 'b'); CREATE DOMAIN amount AS numeric(10,2); CREATE DOMAIN cents AS amount").await;
    }
    let column = |&(declared, family, written_from, read_as, odd_values): &Row| {
        let shown_by = match (declared, family) {
            (_, Bytes | Any | Single | Double) => "?",
            ("money", _) => "?::numeric::text",
            (array, _) if array.ends_with("[]") => "array_to_string(?, '|')",
            _ if db.is_postgres() => "format('%s', ?)",
            ("bit(4)", _) => "CAST(? + 0 AS CHAR)",
            _ => "CAST(? AS CHAR)",
        };
        Column { declared, family, shown_by, written_from, read_as, odd_values }
    };
    (if db.is_postgres() {
        POSTGRES
    } else if db.is_mariadb() {
        MARIADB
    } else {
        SQLITE
    })
    .iter()
    .map(column)
    .collect()
}
