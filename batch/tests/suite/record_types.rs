//! Several types of record in one file: headers, trailers, and records of several lines.

use crate::support::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Line {
    #[serde(rename = "ORDER")]
    Order { id: u32 },
    #[serde(rename = "ITEM")]
    Item(String, Decimal),
    #[serde(rename = "END")]
    End,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Payment {
    id: u32,
    amount: Decimal,
}

#[derive(Deserialize)]
struct Totals {
    records: u64,
    sum: Decimal,
}

fn payments(path: PathBuf) -> impl batch::Reader<Item = Payment, Error = batch::ReadError> {
    let trailer = Trailer::tagged("TRAILER").count(|end: &Totals| end.records);
    csv::<Payment>(path).trailer(trailer.sum(|end| end.sum, |payment: &Payment| payment.amount))
}

const PAYMENTS: &str = "id,amount\n1,1.50\n2,2\n3,3\n";

#[tokio::test]
async fn an_enum_is_a_tag_and_its_fields_both_ways() {
    let lines =
        vec![Line::Order { id: 1 }, Line::Item("a;b".to_owned(), decimal("10.50")), Line::End];
    let file = written("out.csv", lines.clone(), |path| to_csv(path).separator(';')).await;
    assert_eq!(file.text(), "ORDER;1\nITEM;\"a;b\";10.50\nEND\n");
    for content in [file.text(), "order,1,\n ITEM ,a;b,10.50\nEND,,\n"] {
        assert_eq!(parse("in.csv", content, &[], csv::<Line>).await.all(), lines);
    }
    let parsed = parse("in.csv", "END\nNOTE,x\nEND,1\n", &[], csv::<Line>).await;
    assert_eq!(
        parsed.causes(),
        ["its type is \"NOTE\", and not one of ORDER, ITEM, END", "\"1\" is not empty"]
    );
}

#[tokio::test]
async fn a_trailer_that_matches_is_no_record() {
    let parsed = parse("in.csv", format!("{PAYMENTS}TRAILER,3,6.50\n\n"), &[], payments).await;
    assert_eq!((parsed.ran.counts().read, parsed.all().len()), (3, 3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_wrong_trailer_fails_the_step_before_its_file_is_published() {
    let db = &Db::sqlite().await;
    let step = || lenient(read(payments(db.path("in.csv"))).write(to_json_lines(db.path("out"))));
    for (ending, words) in [
        ("TRAILER,4,6.50\n", "in.csv:5: the trailer counts 4 records, and the file has 3"),
        ("TRAILER,3,6.51\n", "the trailer's sum is 6.51, and the records add up to 6.50"),
        ("TRAILER,three,6.50\n", "the trailer: field 2: \"three\" is not a whole number"),
        ("TRAILER,3,6.50\n4,0\n", "in.csv:6: a record follows the trailer"),
        ("", "the file ends without its trailer"),
    ] {
        db.file("in.csv", format!("{PAYMENTS}{ending}"));
        assert_eq!(db.run(&Script::default(), step()).await.failed(&[words]).counts().records(), 2);
        assert!(!db.path("out").exists());
    }
    db.file("in.csv", format!("{PAYMENTS}TRAILER,3,6.50"));
    db.run(&Script::default(), step()).await.completed();
    assert_eq!(db.read("out").lines().count(), 3);
}

#[tokio::test]
async fn a_sum_that_lacks_an_unreadable_record_passes_only_on_request() {
    let content = format!("{PAYMENTS}x,1\nTRAILER,4,7.50\n");
    let failed = parse("in.csv", &content, &[], payments)
        .await
        .ran
        .failed(&["without the 1 that could not be read"]);
    assert_eq!(failed.remedy(), Remedy::Set(vec!["lenient-sum=yes".to_owned()]));
    parse("in.csv", &content, &["lenient-sum=yes"], payments).await.ran.completed();
    let wrong = format!("{PAYMENTS}TRAILER,3,7.50\n");
    parse("in.csv", wrong, &["lenient-sum=yes"], payments).await.ran.failed(&["the trailer's sum"]);
}

#[tokio::test]
async fn a_header_record_is_checked_and_is_no_record() {
    let check = |sent: &NaiveDate| {
        if *sent == day("2026-03-02") { Ok(()) } else { Err("another day".into()) }
    };
    let reader = |path| csv::<Payment>(path).header_record("HDR", check);
    assert_eq!(
        parse("in.csv", format!("HDR,2026-03-02\n{PAYMENTS}"), &[], reader).await.all().len(),
        3
    );
    parse("in.csv", format!("HDR,2026-03-01\n{PAYMENTS}"), &[], reader)
        .await
        .ran
        .failed(&["in.csv", "another day"]);
    parse("in.csv", PAYMENTS, &[], reader)
        .await
        .ran
        .failed(&["does not start with its header record"]);
}

#[tokio::test]
async fn a_bad_line_takes_its_own_order_with_it_and_no_other() {
    let content = "ITEM,stray,1\nORDER,1\nITEM,a,1\nORDER,x\nITEM,b,2\n\
                   ORDER,3\nITEM,c,n/a\nITEM,d,4\nORDER,4\nTRAILER,9\n";
    let trailer = || Trailer::tagged("TRAILER").count(|lines: &u64| *lines);
    let parsed = parse("in.csv", content, &[], |path| {
        csv::<Line>(path).trailer(trailer()).records_from("ORDER")
    })
    .await;
    assert_eq!(
        parsed.rows,
        [
            vec![Line::Order { id: 1 }, Line::Item("a".to_owned(), decimal("1"))],
            vec![Line::Order { id: 4 }]
        ]
    );
    let rejects: Vec<_> =
        parsed.rejects.iter().map(|(line, record, _)| (*line, &**record)).collect();
    assert_eq!(
        rejects,
        [(1, "ITEM,stray,1"), (4, "ORDER,x\nITEM,b,2"), (6, "ORDER,3\nITEM,c,n/a\nITEM,d,4")]
    );
    assert_eq!(parsed.causes()[2], "line 7: field 3: \"n/a\" is not a number");
    parsed.ran.completed();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_order_that_the_files_end_has_cut_is_never_loaded_in_part() {
    let db = &Db::sqlite().await;
    let orders = || {
        let file = csv::<Line>(db.path("in.csv")).trailer(Trailer::<u64, _>::tagged("T"));
        lenient(read(file.records_from("ORDER")).write(to_json_lines(db.path("out"))))
    };
    db.file("in.csv", "ORDER,1\nORDER,2\nITEM,a,1\n");
    db.run(&Script::default(), orders()).await.failed(&["without its trailer"]);
    assert!(!db.read("out.part").contains("ITEM"), "the second order may have more items");
    db.file("in.csv", "ORDER,1\nORDER,2\nITEM,a,1\nITEM,b,1\nORDER,3\nITEM,\"c\n\nd\n");
    db.run(&Script::default(), orders()).await.failed(&["quote"]);
    db.file("in.csv", "ORDER,1\nORDER,2\nITEM,a,1\nITEM,b,1\nITEM,c,1\nT,5\n");
    db.run(&Script::default(), orders()).await.refused(&["made longer"]);
    assert!(!db.path("out").exists());
}
