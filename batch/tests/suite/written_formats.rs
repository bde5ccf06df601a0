//! What the CSV writer's options, and encodings, make of items.

use crate::support::*;
use batch::Quoting;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize)]
struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
    price: Decimal,
    code: &'static str,
}

fn rows() -> Vec<Row> {
    vec![
        Row { note: None, price: decimal("-10.50"), code: "007" },
        Row { note: Some("a,\"b\""), price: Decimal::ONE, code: "=1+1" },
    ]
}

#[tokio::test]
async fn each_option_of_csv_changes_what_it_names() {
    type Writer = batch::FileWriter<batch::CsvFormat>;
    type Options = fn(Writer) -> Writer;
    let cases: [(Options, _); 7] = [
        (|file| file, "note,price,code\n,-10.50,007\n\"a,\"\"b\"\"\",1,=1+1\n"),
        (
            |file| file.columns(["code", "price"]).header(["Code", "€"]).crlf(),
            "Code,€\r\n007,-10.50\r\n=1+1,1\r\n",
        ),
        (
            |file| file.without_header().quoting(Quoting::Text).quote('\''),
            ",-10.50,'007'\n'a,\"b\"',1,'=1+1'\n",
        ),
        (|file| file.columns(["price"]).quoting(Quoting::Always), "\"price\"\n\"-10.50\"\n\"1\"\n"),
        (|file| file.without_header().quoting(Quoting::Never), ",-10.50,007\n"),
        (
            |file| file.columns(["note"]).title("T").footer(|all| Ok(format!("{}", all.written))),
            "T\nnote\n\"\"\n\"a,\"\"b\"\"\"\n2\n",
        ),
        (
            |file| file.columns(["price", "code"]).for_spreadsheet(),
            "\u{feff}price,code\n-10.50,007\n1,'=1+1\n",
        ),
    ];
    for (options, expected) in cases {
        assert_eq!(written("out.csv", rows(), |path| options(to_csv(path))).await.text(), expected);
    }
    assert_eq!(written("out.TSV", [(1, "a,b")], to_csv).await.text(), "1\ta,b\n");
}

#[tokio::test]
async fn columns_that_do_not_fit_the_item_fail_the_step() {
    written("out", rows(), |path| to_csv(path).columns(["cost"]))
        .await
        .ran
        .failed(&["`cost`", "no such field"]);
    written("out", rows(), |path| to_csv(path).header(["a"]))
        .await
        .ran
        .failed(&["the header has 1 names"]);
    written("out", [(1, vec![2])], to_csv).await.ran.failed(&["records are flat"]);
    let maps = [BTreeMap::from([("b", 1)]), BTreeMap::from([("a", 2), ("c", 3)])];
    written("out", maps.clone(), to_csv).await.ran.failed(&["`.columns(..)`"]);
    assert_eq!(
        written("out", maps, |path| to_csv(path).columns(["a", "b"])).await.text(),
        "a,b\n,1\n2,\n"
    );
}

#[tokio::test]
async fn a_character_that_the_encoding_lacks_is_a_reject() {
    let file = written("out", ["Müller", "Łódź", "€"], |path| {
        to_lines(path).encoding("windows-1252")
    })
    .await;
    assert_eq!(
        (&file.rows[0][..], file.causes()),
        (&b"M\xfcller\n\x80\n"[..], vec!["windows-1252 has no 'Ł'"])
    );
    let read_as_backslash =
        written("out", ["¥"], |path| to_lines(path).encoding("shift_jis")).await;
    assert_eq!(read_as_backslash.rejects.len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn utf16_has_one_byte_order_mark_after_a_restart() {
    let db = &Db::sqlite().await;
    let step = |script: &Script| {
        lenient(read(script.reader(1..=5)).write(to_lines(db.path("out")).encoding("utf-16be")))
    };
    db.run(&Script::default(), step(&Script::default().broken("read", 4)))
        .await
        .failed(&["broken item 4"]);
    db.run(&Script::default(), step(&Script::default())).await.completed();
    let expected: Vec<_> =
        "\u{feff}1\n2\n3\n4\n5\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(std::fs::read(db.path("out")).unwrap(), expected);
}

#[tokio::test]
async fn items_whose_fields_vary_never_end_up_under_other_columns() {
    #[derive(Debug, Serialize)]
    #[serde(tag = "type")]
    enum Entry {
        Sale { id: u8, amount: u8 },
        Refund { amount: u8, id: u8 },
    }
    for sales in [1, 2] {
        let entries = (0..sales)
            .map(|id| Entry::Sale { id, amount: 9 })
            .chain([Entry::Refund { amount: 9, id: 7 }]);
        written("out", entries.collect::<Vec<_>>(), to_csv)
            .await
            .ran
            .failed(&["other fields than the file's header"]);
    }
}

#[tokio::test]
async fn raw_json_stays_on_its_line() {
    let spread = serde_json::value::RawValue::from_string("[1,\r\n2]".to_owned()).unwrap();
    assert_eq!(written("out", [spread], to_json_lines).await.text(), "[1,2]\n");
}
