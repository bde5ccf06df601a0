//! Files in the dialects of other programs. Each gives the right values, or fails and names the option that reads it.

use crate::support::*;
use batch::chrono::NaiveTime;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Row {
    id: u32,
    price: Decimal,
    note: Option<String>,
}

fn row(id: u32, price: &str, note: Option<&str>) -> Row {
    Row { id, price: decimal(price), note: note.map(str::to_owned) }
}

async fn parsed<T: DeserializeOwned + Clone + Send + 'static>(
    content: &str,
    options: &[&str],
) -> Parsed<T> {
    parse("in.csv", content, options, csv::<T>).await
}

/// Checks that the file fails without the last option and offers that option, and returns the rows with all the options.
async fn asking<T: DeserializeOwned + Clone + Send + 'static>(
    content: &str,
    options: &[&str],
) -> Vec<T> {
    let (wanted, earlier) = options.split_last().unwrap();
    let failed = parsed::<T>(content, earlier)
        .await
        .ran
        .failed(&["set the option", wanted.split('=').next().unwrap()]);
    assert!(
        matches!(failed.remedy(), Remedy::Set(offered) if offered.iter().any(|setting| setting == wanted)),
        "{failed:?}"
    );
    assert_eq!(failed.counts().skipped(), 0);
    parsed(content, options).await.all()
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct One<T> {
    v: T,
}

async fn value<T: DeserializeOwned + Clone + Send + 'static>(
    text: &str,
    options: &[&str],
) -> Option<T> {
    let parsed = parsed::<One<T>>(&format!("v,id\n\"{text}\",1\n"), options).await;
    parsed.ran.completed();
    parsed.rows.into_iter().next().map(|row| row.v)
}

#[tokio::test]
async fn spaces_around_quotes_are_not_part_of_a_value() {
    let rows = "1, 1.50, \"first\"\n2, \"2\" , \" buy, then\n\"\"hold\"\"\"  \n3, 3,  \"x,\"\n";
    for header in ["id, price, note\n", "id,price,note\n", "\"id\", \"price\", \"note\"\n"] {
        let expected = [
            row(1, "1.5", Some("first")),
            row(2, "2", Some(" buy, then\n\"hold\"")),
            row(3, "3", Some("x,")),
        ];
        assert_eq!(parsed::<Row>(&[header, rows].concat(), &[]).await.all(), expected);
    }
}

#[tokio::test]
async fn only_case_and_word_separators_may_differ_in_a_name() {
    parsed::<Row>("id,Price %,Unit price,note\n1,4.2,1.50,a\n", &[])
        .await
        .ran
        .failed(&["no column `price`"]);
    for other in ["Price %", "Price -", "price#", "$price"] {
        let content = format!("ID,{other},Price,note\n1,4.2,1.50,a\n");
        assert_eq!(parsed::<Row>(&content, &[]).await.all(), [row(1, "1.5", Some("a"))]);
    }
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Answers {
        q11: u8,
        buy_sell: u8,
    }
    assert_eq!(
        parsed::<Answers>("q1.1,Q 11,Buy/Sell\n1,2,3\n", &[]).await.all(),
        [Answers { q11: 2, buy_sell: 3 }]
    );
}

#[tokio::test]
async fn a_repeated_header_is_no_row_and_another_header_fails() {
    let repeated = "name,city\nAnna,Oslo\n\u{feff}Name,City\nname,Rome\n";
    let cities = parsed::<BTreeMap<String, String>>(repeated, &[]).await.all();
    assert_eq!(cities.iter().map(|row| &*row["city"]).collect::<Vec<_>>(), ["Oslo", "Rome"]);
    let quoted = "\u{feff}\"id\",\"price\",\"note\"\n1,2,a\n";
    assert_eq!(parsed::<Row>(&quoted.repeat(2), &[]).await.all().len(), 2);
    assert_eq!(parsed::<BTreeMap<String, u8>>("0,1,2\n0,1,2\n1,0,0\n", &[]).await.all().len(), 2);
    assert_eq!(
        asking::<Row>("id,price,note\n--,-----,----\n1,2,a\n", &["comments=--"]).await.len(),
        1
    );
    for header in ["price,id,note", "price,id,remark", "id,price,note,more"] {
        let parsed = parsed::<Row>(&format!("id,price,note\n1,2,a\n{header}\n3,4,b\n"), &[]).await;
        assert_eq!(parsed.rows, []);
        parsed.ran.failed(&["in.csv:3: this line is another header"]);
    }
}

#[tokio::test]
async fn a_point_between_semicolons_may_group_thousands() {
    let content = "id;price;note\n1;1.250;\n2;980;\n";
    assert_eq!(
        asking::<Row>(content, &["decimal-mark=comma"]).await,
        [row(1, "1250", None), row(2, "980", None)]
    );
    assert_eq!(asking::<Row>(content, &["decimal-mark=point"]).await[0], row(1, "1.25", None));
    assert_eq!(parsed::<Row>("id;price;note\n1;0.125;\n2;12.50;\n", &[]).await.all().len(), 2);
}

#[tokio::test]
async fn timestamps_are_read_as_databases_and_spreadsheets_spell_them() {
    for (text, options, expected) in [
        ("2026-03-25 18:50:30.25", &[][..], "18:50:30.25"),
        ("2026-03-25 18:50:30.1234567", &[], "18:50:30.1234567"),
        ("3/25/2026 6:50 PM", &[], "18:50"),
        ("3/25/2026 12:05:30\u{202f}am", &[], "00:05:30"),
        ("25.03.2026 8:50", &[], "08:50"),
        ("Mar 25 2026  6:50PM", &[], "18:50"),
        ("Mar 25 2026  6:50:30:007PM", &[], "18:50:30.007"),
        ("2026-03-25", &[], "00:00"),
        ("25/03/26 6:50 PM", &["date-format=%d/%m/%y"], "18:50"),
        ("260325-1850", &["date-format=%y%m%d-%H%M"], "18:50"),
        ("46106.784722222219", &["date-format=serial"], "18:50"),
        ("2026-03-25 18:50:00+02", &["time-zone=+01:00"], "17:50"),
    ] {
        assert_eq!(
            value(text, options).await,
            Some(day("2026-03-25").and_time(expected.parse().unwrap())),
            "{text}"
        );
    }
    for text in [
        "2026-03-02 10:15:30+00",
        "2026-03-02 15:45:30+05:30",
        "2026-03-02T10:15:30.000000+0000",
        "2026-03-02 09:15:30.0000000 -01:00",
        "2026-03-02 11:08:58+00:53:28",
        "2 Mar 2026 10:15:30 UTC",
    ] {
        assert_eq!(
            value::<DateTime<Utc>>(text, &[]).await,
            "2026-03-02T10:15:30Z".parse().ok(),
            "{text}"
        );
    }
    for (text, options) in [
        ("6:50 PM", &[][..]),
        ("18:50:00.0000000", &[]),
        ("18h50", &["date-format=%Hh%M"]),
        ("18:50", &["date-format=%d/%m/%y"]),
    ] {
        assert_eq!(value::<NaiveTime>(text, options).await, "18:50".parse().ok(), "{text}");
    }
    for (text, options) in [
        ("3/25/2026 12:00:00 AM", &[][..]),
        ("2026-03-25 00:00:00.000", &[]),
        ("25/03/26", &["date-format=%d/%m/%y %H:%M"]),
    ] {
        assert_eq!(value(text, options).await, Some(day("2026-03-25")), "{text}");
    }
}

#[tokio::test]
async fn no_part_of_a_timestamp_is_dropped_or_guessed() {
    assert_eq!(value::<NaiveDate>("25/03/26 10:00", &["date-format=%d/%m/%y %H:%M"]).await, None);
    assert_eq!(value::<NaiveDate>("46106.5", &["date-format=serial"]).await, None);
    assert_eq!(value::<NaiveTime>("2026-03-25 10:00", &[]).await, None);
    for text in [
        "2026-03-25 13:00 PM",
        "2026-03-25 24:00",
        "2026-02-30 10:00",
        "2026-03-25 10:00 EST",
        "-10:00",
    ] {
        assert_eq!(value::<NaiveDateTime>(text, &[]).await, None, "{text}");
    }
    let instants =
        asking::<One<DateTime<Utc>>>("v\n2026-03-02 10:15:30\n", &["time-zone=UTC"]).await;
    let local =
        asking::<One<NaiveDateTime>>("v\n2026-03-02 12:15:30+02\n", &["time-zone=UTC"]).await;
    assert_eq!(
        [instants[0].v.naive_utc(), local[0].v],
        ["2026-03-02T10:15:30".parse::<NaiveDateTime>().unwrap(); 2]
    );
    asking::<One<NaiveDateTime>>("v\n3/4/2026 6:50 PM\n", &["date-order=mdy"]).await;
}

#[tokio::test]
async fn a_currency_sign_needs_its_option_and_another_currency_is_a_bad_record() {
    let content = "id,price,note\n1,$20.00,$\n2,\"-$1,250.00\",\n3, $ (7.25),\n4, $-   ,\n5,5,\n";
    let expected = [
        row(1, "20", Some("$")),
        row(2, "-1250", None),
        row(3, "-7.25", None),
        row(4, "0", None),
        row(5, "5", None),
    ];
    assert_eq!(asking::<Row>(content, &["currency=$"]).await, expected);
    assert_eq!(
        asking::<Row>("id;price;note\n1;1.234,50 €;\n", &["decimal-mark=comma", "currency=€"])
            .await,
        [row(1, "1234.5", None)]
    );
    assert_eq!(asking::<One<i32>>("v\nCHF 12\n", &["currency=CHF"]).await, [One { v: 12 }]);
    for text in ["kr.500", "kr. 500", "500 kr."] {
        assert_eq!(value(text, &["currency=kr"]).await, Some(decimal("500")), "{text}");
    }
    for text in ["€5", "1$2", "$", "5 %"] {
        assert_eq!(value::<Decimal>(text, &["currency=$"]).await, None, "{text}");
    }
}

#[tokio::test]
async fn a_null_mark_needs_its_option_and_changes_text_only_with_it() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Payment {
        amount: Option<Decimal>,
        paid_on: Option<NaiveDate>,
    }
    let marked = "id,amount,paid_on\n1,\\N,\\N\n2,NULL,NULL\n3,,NA\n";
    parsed::<Payment>(marked, &[])
        .await
        .ran
        .failed(&["in.csv:2: column `amount`", "set the option null"]);
    let none = Payment { amount: None, paid_on: None };
    assert_eq!(
        asking::<Payment>(marked, &["null=\\N,NULL", "null=\\N,NULL,NA"]).await,
        [none.clone(), none.clone(), none]
    );
    assert_eq!(parsed::<Payment>("amount,paid_on\n1,\nNULL,\n", &["null="]).await.rejects.len(), 1);

    let text = "id,price,note\n1,1,NULL\n2,2,\"NULL\"\n3,3,\n4,n/a,\n";
    let [plain, with_option] = [parsed::<Row>(text, &[]).await, parsed(text, &["null=NULL"]).await];
    assert_eq!(
        plain.rows,
        [row(1, "1", Some("NULL")), row(2, "2", Some("NULL")), row(3, "3", None)]
    );
    assert_eq!(
        with_option.rows,
        [row(1, "1", None), row(2, "2", Some("NULL")), row(3, "3", Some(""))]
    );
    assert_eq!(
        [plain.causes(), with_option.causes()],
        [["column `price`: \"n/a\" is not a number"]; 2]
    );
    assert_eq!(value::<i32>("-999", &["null=-999"]).await, None);

    let json = parse("in.jsonl", r#"{"id":1,"price":"1","note":"-"}"#, &[], |path| {
        json_lines::<Row>(path).null("-")
    })
    .await;
    assert_eq!(json.all(), [row(1, "1", None)]);
}

#[tokio::test]
async fn empty_text_differs_from_none_where_a_file_quotes_sparingly() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Noted {
        code: String,
        note: Option<String>,
    }
    let notes = [Some(String::new()), None].map(|note| Noted { code: "a".to_owned(), note });
    let file = written("out.csv", notes.clone(), to_csv).await;
    assert_eq!(
        (file.text(), parsed::<Noted>(file.text(), &[]).await.all()),
        ("code,note\na,\"\"\na,\n", notes.to_vec())
    );
    for content in [
        "\"id\",\"price\",\"note\"\n1,1,\"\"\n",
        "id,price,note\n\"1\",\"1\",\"\"\n",
        "id, price, note\n1, 1, \"\"\n",
        "id,price,note\n1,\"1\",\"\"\n",
    ] {
        assert_eq!(parsed::<Row>(content, &[]).await.all(), [row(1, "1", None)]);
    }
}

#[tokio::test]
async fn text_is_trimmed_only_with_the_option() {
    let content = "id,price,note\n1,1,  a b \n2,2,   \n";
    assert_eq!(
        parsed::<Row>(content, &[]).await.all(),
        [row(1, "1", Some("  a b ")), row(2, "2", Some("   "))]
    );
    assert_eq!(
        parsed::<Row>(content, &["trim=yes"]).await.all(),
        [row(1, "1", Some("a b")), row(2, "2", None)]
    );
}

#[tokio::test]
async fn a_record_that_another_dialect_would_read_fails_the_step() {
    for (note, option, expected) in [
        (r#""a 24\" screen""#, "escape=\\", "a 24\" screen"),
        (r#""called \"urgent\"""#, "escape=\\", "called \"urgent\""),
        (r#""ends in \"""#, "escape=\\", "ends in \""),
        ("'a, b'", "quote='", "a, b"),
        ("\"big\" Bob's", "quote=none", "\"big\" Bob's"),
    ] {
        let rows =
            asking::<Row>(&format!("id,price,note\n1,1,{note}\n2,2,plain\n"), &[option]).await;
        assert_eq!(rows, [row(1, "1", Some(expected)), row(2, "2", Some("plain"))]);
    }
    assert_eq!(
        asking::<Row>("'id','price','note'\n1,1,'a'\n", &["quote='"]).await,
        [row(1, "1", Some("a"))]
    );
    let stray = parsed::<Row>("id,price,note\n1,1,\"big\" screen\n2,2,\n", &["quote=\""]).await;
    assert_eq!((stray.rows.len(), stray.rejects.len()), (1, 1));

    let escaped = "id\tprice\tnote\n1\t1\ta\\tb\\nc\\\\\n2\t2\t\\N\n3\t3\t\\\\N\n4\t4\t\"x\"\n";
    let expected = [
        row(1, "1", Some("a\tb\nc\\")),
        row(2, "2", None),
        row(3, "3", Some("\\N")),
        row(4, "4", Some("\"x\"")),
    ];
    assert_eq!(asking::<Row>(escaped, &["escape=unquoted"]).await, expected);
    assert_eq!(parsed::<Row>(escaped, &["escape=unquoted", "null=NULL"]).await.all(), expected);
    assert_eq!(
        parsed::<Row>("id\tprice\tnote\n1\t1\tC:\\Users\\tom\n", &[]).await.all(),
        [row(1, "1", Some("C:\\Users\\tom"))]
    );
}

#[tokio::test]
async fn a_file_of_which_nothing_can_be_read_fails_with_the_first_cause() {
    let failed = parsed::<Row>("id,price,note\n1,x,\n# remark\n2,y,\n3\n", &["comments=#"]).await;
    assert_eq!(
        failed
            .ran
            .failed(&["in.csv:2: column `price`: \"x\"", "None of the file's 3 records"])
            .counts()
            .records(),
        0
    );
    parse("in.json", r#"[{"id": "x"}, {"id": "y"}]"#, &[], json::<Row>)
        .await
        .ran
        .failed(&["None of the file's 2 records"]);
    assert_eq!(
        parsed::<Row>("id,price,note\n1,x,\n# remark\n", &["comments=#"])
            .await
            .ran
            .completed()
            .counts()
            .skipped(),
        1
    );
    let late = parsed::<Row>(&format!("id,price,note\n{}2,2,\n", "1,x,\n".repeat(50)), &[]).await;
    assert_eq!((late.rows.len(), late.rejects.len()), (1, 50));
}

#[tokio::test]
async fn a_title_is_not_taken_for_a_maps_header() {
    for rows in ["1;a;2\n2;b;3\n", "1;a;2,50\n", "1;a;2,50\n2;b;3,50\n"] {
        let maps = asking::<BTreeMap<String, String>>(
            &format!("Vendor report, March\n\nid;name;price\n{rows}"),
            &["skip-lines=2"],
        )
        .await;
        assert_eq!((maps.len(), &*maps[0]["name"]), (rows.lines().count(), "a"));
    }
    for plain in [
        "id,tags,note\n1,a;b;c;d,\n2,x,\n3,y,z\n",
        "a,b,c\n1,2,\n3,4,\n5,6,\n",
        "a;b\n1,5;2,5\n3,5;4,5\n5,5;6,5\n",
    ] {
        assert_eq!(parsed::<BTreeMap<String, String>>(plain, &[]).await.all().len(), 3);
    }
}

#[tokio::test]
async fn an_optional_column_may_be_missing_only_if_no_column_is_unused() {
    assert_eq!(parsed::<Row>("id,price,\n1,1,\n", &[]).await.all(), [row(1, "1", None)]);
    let renamed = "id,price,comment\n1,1,a\n";
    parsed::<Row>(renamed, &[])
        .await
        .ran
        .failed(&["no column `note`, and nothing reads its `comment`"]);
    assert_eq!(asking::<Row>(renamed, &["absent=note"]).await, [row(1, "1", None)]);

    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Aliased {
        #[serde(alias = "comment")]
        note: Option<String>,
        #[serde(default)]
        id: u8,
    }
    assert_eq!(
        parsed::<Aliased>(renamed, &[]).await.all(),
        [Aliased { note: Some("a".to_owned()), id: 1 }]
    );
    asking::<Aliased>("number,note\n1,a\n", &["absent=id"]).await;
}

#[tokio::test]
async fn a_number_that_its_field_would_round_is_a_reject() {
    for (text, expected) in [
        ("0.10000000000000001", Some(0.1)),
        ("9007199254740993", None),
        ("0.1234567890123456789", None),
        ("1e-400", None),
        ("5e-324", Some(5e-324)),
    ] {
        assert_eq!(value::<f64>(text, &[]).await, expected, "{text}");
    }
    assert_eq!(
        [value::<f32>("1234567.89", &[]).await, value("1234567.9", &[]).await],
        [None, Some(1_234_567.9)]
    );
    assert_eq!(
        [value::<Decimal>("1.25e-27", &[]).await, value("1.5e-3", &[]).await],
        [None, Some(decimal("0.0015"))]
    );
}

#[tokio::test]
async fn a_json_number_keeps_every_digit_under_flatten_and_in_a_value() {
    #[derive(Clone, Debug, Deserialize)]
    struct Inner {
        price: Decimal,
        ratio: f64,
    }
    #[derive(Clone, Debug, Deserialize)]
    struct Outer {
        whole: Value,
        #[serde(flatten)]
        inner: Inner,
        #[serde(flatten)]
        rest: BTreeMap<String, Value>,
    }
    const LONG: &str = "12345678901234567890.12";
    let line = |price| {
        format!(
            r#"{{"whole": [{LONG}{LONG:.10}, 10.50], "price": {price}, "ratio": 1.2345678901234568e-15, "more": {LONG}}}"#
        ) + "\n"
    };
    let content = [
        LONG,
        "1.2345678901234568e-15",
        "0.12345678901234567890123456789012",
        "\"0.12345678901234567890123456789012\"",
    ]
    .map(line)
    .concat();
    let Parsed { rows, rejects, .. } = parse("in.jsonl", content, &[], json_lines::<Outer>).await;
    assert_eq!(rows[0].whole.to_string(), format!("[{LONG}{LONG:.10},10.50]"));
    assert_eq!(
        (rows[0].inner.price, rows[0].inner.ratio, rows[0].rest["more"].to_string(), rejects.len()),
        (decimal(LONG), 1.2345678901234568e-15, LONG.to_owned(), 3)
    );

    let items = [format!(r#"{{"a": {LONG}, "b": 1}}"#).parse::<Value>().unwrap()];
    assert_eq!(
        written("out", items.clone(), |path| to_csv(path).columns(["a", "b"])).await.text(),
        format!("a,b\n{LONG},1\n")
    );
    assert_eq!(
        written("out", items.clone(), to_json_lines).await.text(),
        format!("{{\"a\":{LONG},\"b\":1}}\n")
    );
    assert!(
        written("out", items, |path| to_xml(path, "all", "one"))
            .await
            .text()
            .contains(&format!("<one><a>{LONG}</a><b>1</b></one>"))
    );
}
