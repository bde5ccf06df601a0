//! JSON arrays and JSON Lines.

use crate::support::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    id: u32,
    unit_price: Decimal,
    day: Option<NaiveDate>,
}

const ROW: &str = r#"{"id":1,"unit_price":10.50,"day":"2026-03-02"}"#;

async fn array(content: impl AsRef<[u8]>, options: &[&str]) -> Parsed<Row> {
    parse("in.json", content, options, json::<Row>).await
}

#[tokio::test]
async fn every_way_to_save_an_array_gives_the_same_rows() {
    for content in [
        format!("[{ROW},{ROW}]"),
        format!("\u{feff}\r\n[\r\n  {},\r\n  {ROW},\r\n]\r\n\r\n", ROW.replace(',', ",\r\n")),
        format!(
            r#"[{ROW}, {{"Day": "2 Mar 2026", "extra": [{{"a": "]}}\""}}], "unitPrice": " 10.50", "ID": 1.0}}]"#
        ),
        format!(
            r#"[{ROW}, {{"ID": 9, "\u0069d": "1", "unit_price": 1.050e1, "day": "2026/03/02"}}]"#
        ),
    ] {
        let rows = array(&content, &[]).await.all();
        assert_eq!(
            format!("{rows:?}"),
            format!("[{0}, {0}]", "Row { id: 1, unit_price: 10.50, day: Some(2026-03-02) }"),
            "{content}"
        );
    }
}

#[tokio::test]
async fn a_bad_element_is_one_skip() {
    for (bad, cause) in [
        (r#"{"id":2,"unit_price":"n/a"}"#, "`unit_price`: \"n/a\" is not a number"),
        (r#"{"id":null,"unit_price":1}"#, "`id`: it is null, and must have a value"),
        (r#"{"id":2}"#, "it has no `unit_price`"),
        (r#"{"id":2,"unit_price":NaN}"#, "it is not valid JSON: expected value, at byte 22"),
        ("[2,3]", "\"[2,3]\" is not an object"),
    ] {
        for parsed in [
            array(format!("[{ROW},\n{bad},\n{ROW}]"), &[]).await,
            parse("in.jsonl", format!("{ROW}\n{bad}\n\n{ROW}"), &[], json_lines::<Row>).await,
        ] {
            assert_eq!(
                (parsed.rows.len(), &parsed.rejects[..]),
                (2, &[(2, bad.to_owned(), cause.to_owned())][..])
            );
        }
    }
    let on_one_line = array(format!("[{ROW},7]"), &[]).await;
    assert_eq!(on_one_line.causes(), ["after byte 48: \"7\" is not an object"]);
}

#[tokio::test]
async fn a_problem_of_the_whole_file_fails_the_step_and_skips_nothing() {
    for (content, words) in [
        (String::new(), "the file is empty"),
        (format!("[{ROW}"), "the file ends half-way"),
        (format!("[{ROW} {ROW}]"), "a comma or `]` should follow"),
        (format!("[{ROW}] []"), "follows the end of the JSON"),
        (format!("{ROW}\n{ROW}\n"), "read it with `json_lines`"),
        (format!("```json\n[{ROW}]\n```"), "JSON would start with `[`"),
        (format!("[{{\"id\":1,{ROW},{ROW}}}]"), "not valid JSON"),
        (format!("[{{\"id\":\"1,\n{ROW}]"), "a string is not closed"),
        (format!("[{}]", [r#"{"id":1}"#; 20].join(",")), "None of the first 10"),
    ] {
        let parsed = array(&content, &[]).await;
        assert_eq!(parsed.ran.failed(&["in.json:", words]).counts().skipped(), 0, "{content}");
    }
    for (content, words) in
        [(format!("[{ROW}]"), "one JSON array"), (ROW.replace('{', "{\n"), "spread over lines")]
    {
        parse("in.jsonl", content, &[], json_lines::<Row>).await.ran.failed(&[words]);
    }
}

#[tokio::test]
async fn an_array_inside_an_object_is_named_by_an_option() {
    let content = format!(r#"{{"page": {{"of": [1]}}, "data": [{ROW}], "more": [false]}}"#);
    assert_eq!(
        array(&content, &[]).await.ran.failed(&["the file is an object"]).remedy(),
        Remedy::Set(vec!["element=data".to_owned()])
    );
    assert_eq!(array(&content, &["element=data"]).await.all().len(), 1);
    array(&content, &["element=rows"]).await.ran.failed(&["no array under \"rows\""]);
}

#[tokio::test]
async fn no_decimal_is_rounded_wherever_it_stands() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Fee { amount: Decimal, rate: f64 },
    }
    type Nested = (Vec<Decimal>, BTreeMap<u8, Option<Decimal>>, Tagged);

    let exact = "1234567890123456.78";
    let content = format!(
        r#"[[{exact}], {{"7": {exact}}}, {{"type": "Fee", "amount": {exact}, "rate": 0.1}}]"#
    );
    let (amount, rows) =
        (decimal(exact), parse("in", content, &[], json_lines::<Nested>).await.all());
    assert_eq!(
        rows,
        [(vec![amount], [(7, Some(amount))].into(), Tagged::Fee { amount, rate: 0.1 })]
    );
}

#[tokio::test]
async fn nesting_has_a_limit_that_can_be_raised() {
    let nested = |levels: usize| format!("[{}1{}]", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    parse("in", nested(129), &[], json::<Value>).await.ran.failed(&["more than 128 levels"]);
    parse("in", nested(1_000_000), &[], json_lines::<Value>)
        .await
        .ran
        .failed(&["more than 128 levels"]);
    assert_eq!(
        parse("in", nested(500), &["deepest-nesting=500"], json::<Value>).await.all().len(),
        1
    );
}

#[tokio::test]
async fn an_array_is_valid_whatever_is_filtered_or_skipped() {
    assert_eq!(written("out", [0_u8; 0], to_json).await.text(), "[]\n");
    let file =
        written("out", [Some(f64::NAN), Some(f64::INFINITY), Some(0.5), None], to_json).await;
    assert_eq!(
        (file.text(), file.causes()),
        ("[\n0.5,\nnull\n]\n", vec!["JSON has no NaN", "JSON has no inf"])
    );

    let folder = tempfile::tempdir().unwrap();
    let step =
        lenient(read(iter(1..=5)).filter(|id| *id > 2).write(to_json(folder.path().join("out"))));
    run_with(Launcher::new(batch::store::MemoryRepository::default()), step).await.completed();
    assert_eq!(std::fs::read_to_string(folder.path().join("out")).unwrap(), "[\n3,\n4,\n5\n]\n");
}
