//! Lines whose fields have fixed places.

use crate::support::*;

#[derive(Clone, Debug, PartialEq, FixedWidth)]
#[fixed(bytes)]
struct InBytes {
    #[fixed(width = 1)]
    id: u8,
    #[fixed(width = 6)]
    name: String,
    #[fixed(width = 8)]
    day: NaiveDate,
}

#[derive(Clone, Debug, PartialEq, FixedWidth)]
#[fixed(tag = "P", length = 34)]
struct Payment {
    #[fixed(at = 27..=32, format = "%d%m%y")]
    due: Option<NaiveDate>,
    #[fixed(at = 2..=6, pad = '0')]
    code: String,
    #[fixed(width = 6)]
    name: String,
    #[fixed(width = 8, pad = '0', decimals = 2)]
    amount: Decimal,
    #[fixed(width = 5, pad = '*', align = "right")]
    count: Option<i32>,
}

fn payment(name: &str, amount: &str) -> Payment {
    let (code, name) = ("00700".to_owned(), name.to_owned());
    Payment { due: Some(day("2026-03-02")), code, name, amount: decimal(amount), count: Some(12) }
}

#[tokio::test]
async fn bytes_are_those_of_the_files_encoding() {
    let row = InBytes { id: 1, name: "あああ".to_owned(), day: day("2020-12-18") };
    let line = b"1\x82\xa0\x82\xa0\x82\xa020201218\n";
    let file =
        written("out", [row.clone()], |path| to_fixed_width(path).encoding("shift_jis")).await;
    assert_eq!(file.all(), [line]);

    let bad: [&[u8]; 3] = [
        b"2x\x82\xa0\x82\xa0\x82\xa00201218\n",
        b"3x\x82\xa0\x82\xa0\x8220201218\n",
        b"4\x82\xa0    2020\n",
    ];
    let parsed = parse(
        "in",
        [&line[..], &bad.concat()].concat(),
        &["encoding=shift_jis"],
        fixed_width::<InBytes>,
    )
    .await;
    let cut = "`name` at 2-7 cuts through a character";
    assert_eq!(parsed.causes(), [cut, cut, "it has 11 bytes, and should have 15"]);
    assert_eq!(parsed.rows, [row]);
    parse("in", line, &[], fixed_width::<InBytes>).await.ran.failed(&["in:1: ", "not UTF-8"]);
}

#[tokio::test]
async fn padding_and_implied_decimals_go_both_ways() {
    let nothing = Payment { due: None, count: None, ..payment("", "0.00") };
    let rows = vec![payment("Müller", "10.50"), payment(" Li", "-0.07"), nothing];
    let lines = "P00700Müller00001050***12 020326  \nP00700 Li   -0000007***12 020326  \n\
         P00700      00000000              \n";
    assert_eq!(written("out", rows.clone(), to_fixed_width).await.text(), lines);
    let read =
        parse("in", lines.replace("-0000007", "0000007-") + "\n\x1a", &[], fixed_width::<Payment>)
            .await
            .all();
    assert_eq!(format!("{read:?}"), format!("{rows:?}"));
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_never_cut_or_rounded() {
    let too_late = Payment { due: Some(day("2126-03-02")), ..payment("a", "1") };
    let rows = [
        payment("Schmidt", "1"),
        payment("a", "0.125"),
        payment("a", "1000000"),
        payment("a\nb", "1"),
        too_late,
    ];
    let file = written("out", rows, to_fixed_width).await;
    assert_eq!(file.text(), "");
    let causes = [
        "`name`: \"Schmidt\" is wider than its 6 places",
        "`amount`: \"0.125\" is no number with at most 2 decimals; round it first",
        "`amount`: \"100000000\" is wider than its 8 places",
        "it has a line break, which this format cannot hold",
        "`due`: \"2126-03-02\" cannot be written as %d%m%y",
    ];
    assert_eq!(file.causes(), causes);
}

#[tokio::test]
async fn a_line_that_has_slipped_is_a_reject() {
    let good = payment("Li", "10.50").to_line().unwrap();
    let lines = [
        good.clone(),
        good.replace("Li", "Li   "),
        good.replace("00001050", "00010.50"),
        good.replacen('P', "Q", 1),
    ];
    let parsed = parse("in", lines.join("\r\n"), &[], fixed_width::<Payment>).await;
    assert_eq!(
        parsed.causes()[..2],
        [
            "it has 37 characters, and should have 34",
            "`amount` at 13-20: \"00010.50\" is not digits without a point"
        ]
    );
    assert!(parsed.causes()[2].ends_with("does not start with P"));
}

#[tokio::test]
async fn a_date_drops_no_time_of_day() {
    #[derive(Clone, Debug, PartialEq, FixedWidth)]
    struct Dated {
        #[fixed(width = 12, format = "%Y%m%d%H%M")]
        day: NaiveDate,
    }
    let parsed = parse("in", "202603020000\n202603021030\n", &[], fixed_width::<Dated>).await;
    assert_eq!(parsed.rows, [Dated { day: day("2026-03-02") }]);
    assert_eq!(parsed.causes(), ["`day` at 1-12: \"202603021030\" would lose its time"]);
}
