//! Parquet.

use crate::support::*;
use batch::{
    chrono::{DateTime, NaiveDateTime, Utc},
    parquet, to_parquet,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Side {
    Buy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    id: u64,
    small: i8,
    wide: u32,
    price: Decimal,
    value: Option<Decimal>,
    at: DateTime<Utc>,
    local: NaiveDateTime,
    side: Side,
    note: Option<String>,
    share: f32,
}

fn row(price: &str) -> Row {
    let at: DateTime<Utc> = "1969-12-31T23:59:59.000001Z".parse().unwrap();
    let (price, value, note) =
        (decimal(price), Some(decimal("-1234567890123456789012.7800")), Some(String::new()));
    Row {
        id: u64::MAX,
        small: -128,
        wide: u32::MAX,
        price,
        value,
        at,
        local: at.naive_utc(),
        side: Side::Buy,
        note,
        share: 0.1,
    }
}

async fn file_of(rows: impl Into<Vec<Row>>) -> Parsed<Vec<u8>> {
    written("out", rows, |path| to_parquet(path).decimal("price", 18, 2).decimal("value", 30, 4))
        .await
}

#[tokio::test]
async fn every_type_of_column_keeps_its_values() {
    let rows =
        [row("1234567890123456.78"), row("-0.05"), Row { value: None, note: None, ..row("10.50") }];
    let read = parse("in", &file_of(rows.clone()).await.all()[0], &[], parquet::<Row>).await.all();
    assert_eq!(format!("{read:?}"), format!("{rows:?}"));
}

#[tokio::test]
async fn a_value_that_would_be_rounded_is_a_reject() {
    let too_fine = Row { at: "2026-03-02T10:00:00.000000001Z".parse().unwrap(), ..row("1") };
    let file = file_of([row("0.125"), row("12345678901234567"), too_fine, row("0.120")]).await;
    assert_eq!(file.causes()[0], "`price`: \"0.125\" does not fit DECIMAL(18, 2); round it first");
    assert_eq!(
        (file.rejects.len(), parse("in", &file.rows[0], &[], parquet::<Row>).await.all()),
        (3, vec![row("0.12")])
    );
}

#[tokio::test]
async fn columns_are_matched_as_a_headers_are() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    struct Some {
        value: Decimal,
        absent: Option<String>,
    }

    #[derive(Clone, Deserialize)]
    struct Other {
        #[serde(rename = "small")]
        _small: i8,
        #[serde(rename = "cost")]
        _cost: i8,
    }

    let file = file_of([row("1"), Row { value: None, ..row("1") }]).await.all().remove(0);
    parse("in", &file, &[], parquet::<Some>)
        .await
        .ran
        .failed(&["no column `ABSENT`", "set the option absent"]);
    let parsed = parse("in", &file, &["absent=ABSENT"], parquet::<Some>).await;
    assert_eq!(parsed.rows, [Some { value: row("1").value.unwrap(), absent: None }]);
    assert_eq!(
        parsed.rejects,
        [(
            2,
            r#"{"VALUE":null}"#.to_owned(),
            "`VALUE`: it is null, and must have a value".to_owned()
        )]
    );
    parse("in", &file, &[], parquet::<Other>).await.ran.failed(&["no column `cost`"]);
    parse("in", &file[..file.len() - 1], &[], parquet::<Row>).await.ran.failed(&["or not Parquet"]);
}

#[tokio::test]
async fn a_field_that_is_a_list_fails_the_step() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Tagged {
        tags: Vec<String>,
    }
    written("out", [Tagged { tags: vec![] }], to_parquet)
        .await
        .ran
        .failed(&["`tags` is no single value"]);
}

/// A file with one column of half-precision floats, in a dictionary whose offset is recorded as 0.
fn unusual_file() -> Vec<u8> {
    use ::parquet::{
        data_type::FixedLenByteArrayType,
        file::{
            metadata::{ParquetMetaData, ParquetMetaDataWriter},
            properties::{WriterProperties, WriterVersion},
            writer::SerializedFileWriter,
        },
        schema::parser::parse_message_type,
    };
    let schema =
        parse_message_type("message m { required fixed_len_byte_array(2) share (FLOAT16); }")
            .unwrap();
    let (mut file, properties) = (
        Vec::new(),
        WriterProperties::builder().set_writer_version(WriterVersion::PARQUET_2_0).build(),
    );
    let mut writer =
        SerializedFileWriter::new(&mut file, schema.into(), properties.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let halves = [0x3e00_u16, 0xb400].map(|bits| bits.to_le_bytes().to_vec().into());
    column.typed::<FixedLenByteArrayType>().write_batch(&halves, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let written = writer.close().unwrap();

    let (group, chunk) = (written.row_group(0), written.row_group(0).column(0));
    let start = chunk.dictionary_page_offset().unwrap();
    let chunk = chunk
        .clone()
        .into_builder()
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(start)
        .build()
        .unwrap();
    let group = group.clone().into_builder().set_column_metadata(vec![chunk]).build().unwrap();
    // A reader uses only the last footer.
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(
        &mut footer,
        &ParquetMetaData::new(written.file_metadata().clone(), vec![group]),
    )
    .finish()
    .unwrap();
    [file, footer].concat()
}

#[tokio::test]
async fn half_floats_and_a_dictionary_at_offset_zero_are_read() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Share {
        share: f32,
    }
    assert_eq!(
        parse("in", unusual_file(), &[], parquet::<Share>).await.all(),
        [Share { share: 1.5 }, Share { share: -0.25 }]
    );
}

#[tokio::test]
async fn a_file_of_which_no_row_can_be_read_fails_the_step() {
    #[derive(Clone, Deserialize)]
    struct Dated {
        #[serde(rename = "side")]
        _side: NaiveDate,
    }
    let file = file_of([row("1"), row("2")]).await.all().remove(0);
    parse("in", file, &[], parquet::<Dated>)
        .await
        .ran
        .failed(&["`side`: \"Buy\"", "None of the file's 2 records"]);
}
