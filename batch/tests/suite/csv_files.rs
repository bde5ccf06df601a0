//! CSV as people save it.

use crate::support::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    code: String,
    unit_price: Decimal,
    day: NaiveDate,
    note: Option<String>,
}

async fn parse_with(content: impl AsRef<[u8]>, options: &[&str]) -> Parsed<Row> {
    parse("in.csv", content, options, csv::<Row>).await
}

fn row(code: &str, price: &str, note: Option<&str>) -> Row {
    let day = NaiveDate::from_ymd_opt(2026, 3, 2).unwrap();
    Row {
        code: code.to_owned(),
        unit_price: price.parse().unwrap(),
        day,
        note: note.map(str::to_owned),
    }
}

const HEADER: &str = "code,unit_price,day,note\n";
const CLEAN: &str =
    "code,unit_price,day,note\n007,1234567890123456.78,2026-03-02,Müller\n#2,10.50,2026-03-02,\n";

#[tokio::test]
async fn every_way_to_save_a_file_gives_the_same_rows() {
    let utf16: Vec<u8> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(HEADER, " CODE ,Unit Price,\"Day\",Note\n"),
        format!("Prices by code, March\n\"as of\",today\n\n{CLEAN}"),
        CLEAN.replace('\n', "\n,,,\n\n  \n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(",10.50,", ", 10.50 ,"),
        CLEAN.replacen("2026-03-02", "2026/03/02", 1).replace("2026-03-02", "2 Mar 2026"),
        "note,extra,day,code,unit_price\nMüller,x,2026-03-02,007,1234567890123456.78\n\
         ,y,2026-03-02,#2,10.50\n"
            .to_owned(),
    ];
    for content in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        let Parsed { ran, rows, rejects } = parse_with(&content, &[]).await;
        let shown = String::from_utf8_lossy(&content);
        assert_eq!(
            rows,
            [row("007", "1234567890123456.78", Some("Müller")), row("#2", "10.50", None)],
            "{shown}"
        );
        assert_eq!(
            (rows[1].unit_price.to_string(), rejects, ran.completed().counts().records()),
            ("10.50".to_owned(), vec![], 2)
        );
    }
}

#[tokio::test]
async fn a_reject_has_its_first_line_its_record_and_its_cause() {
    for line_break in ["\n", "\r\n"] {
        let content = format!(
            "title\n{HEADER}a,1,2026-03-02,\"two\nlines\"\n\nb,x,2026-03-02,\"more\nlines\"\nc,1\n\
             d,1,2026-03-02,12\"\ne,,2026-03-02,\nf,1,2026-03-02,\""
        );
        let parsed = parse_with(content.replace('\n', line_break), &[]).await;
        assert_eq!(
            parsed.rows,
            [row("a", "1", Some(&format!("two{line_break}lines"))), row("d", "1", Some("12\""))]
        );
        let expected = [
            (
                6,
                format!("b,x,2026-03-02,\"more{line_break}lines\""),
                "column `unit_price`: \"x\" is not a number",
            ),
            (8, "c,1".to_owned(), "it has 2 field(s), and the header has 4"),
            (
                10,
                "e,,2026-03-02,".to_owned(),
                "column `unit_price`: it is empty, and must be a number",
            ),
            (11, "f,1,2026-03-02,\"".to_owned(), "a quote is not closed at the end of its field"),
        ];
        assert_eq!(
            parsed.rejects,
            expected.map(|(line, record, message)| (line, record, message.to_owned()))
        );
    }
}

#[tokio::test]
async fn a_problem_of_the_whole_file_fails_the_step_and_skips_nothing() {
    let swallowing = format!(
        "{HEADER}a,1,2026-03-02,\"open\nb,1,2026-03-02,\nc,1,2026-03-02,\"said \"\"so\"\"\"\n"
    );
    for (content, words) in [
        ("".to_owned(), "it is empty"),
        ("a,1,2026-03-02,\n".to_owned(), "no line near its top names"),
        (CLEAN.replace("unit_price", "cost"), "no column `unit_price`, only code, cost, day, note"),
        (CLEAN.replace("note", "notes"), "no column `note`, but it has `notes`"),
        (CLEAN.replace("note", "day"), "`day` twice"),
        (swallowing, "in.csv:2: a quote opens here and runs on over 3 lines"),
        (
            format!("{HEADER}a,1,2026-03-02,\"open\nb,1,2026-03-02,\n"),
            "in.csv:2: a quote opens here",
        ),
        (
            format!("{HEADER}a,1,2026-03-02,\"{}", "x".repeat(17 << 20)),
            "in.csv:2: the record is larger than 16 MB",
        ),
    ] {
        let parsed = parse_with(content, &[]).await;
        assert_eq!(parsed.ran.failed(&["in.csv", words]).counts().records(), 0);
    }
}

#[tokio::test]
async fn what_is_ambiguous_fails_the_step_and_names_the_option_that_settles_it() {
    for (line, setting, settled) in [
        (&b"a,1,02/03/2026,\n"[..], "date-order=dmy", row("a", "1", None)),
        (b"a,\"1,234\",2026-03-02,\n", "decimal-mark=comma", row("a", "1.234", None)),
        (b"a,1,02/03/26,\n", "date-format=%d/%m/%y", row("a", "1", None)),
        (b"a,1,46083,\n", "date-format=serial", row("a", "1", None)),
        (b"a,1,2026-03-02,M\xfcller\n", "encoding=windows-1252", row("a", "1", Some("Müller"))),
    ] {
        let content = [HEADER.as_bytes(), line].concat();
        let remedy = parse_with(&content, &[]).await.ran.failed(&["in.csv:2: "]).remedy();
        assert!(
            matches!(&remedy, Remedy::Set(choices) if choices.contains(&setting.to_owned())),
            "{remedy:?}"
        );
        assert_eq!(parse_with(&content, &[setting]).await.rows, [settled]);
    }
}

#[tokio::test]
async fn a_decimal_that_would_be_rounded_is_a_reject() {
    let parsed =
        parse_with(format!("{HEADER}a,0.12345678901234567890123456789012,2026-03-02,\n"), &[])
            .await;
    assert!(parsed.rejects[0].2.contains("at most 28 digits"), "{:?}", parsed.rejects);
}

#[tokio::test]
async fn a_value_that_contradicts_an_option_fails_the_step() {
    for (line, option) in [
        ("a,1,03/25/2026,", "date-order=dmy"),
        ("a,1,03/25/26,", "date-format=%d/%m/%y"),
        ("a,\"1,234.50\",2026-03-02,", "decimal-mark=comma"),
    ] {
        let parsed = parse_with(format!("{HEADER}{line}\n"), &[option]).await;
        parsed.ran.failed(&["in.csv:2: ", "does not fit the option"]);
    }
}

#[tokio::test]
async fn stray_quotes_do_not_swallow_the_records_between_them() {
    let content = format!("{HEADER}a,1,2026-03-02,\"x\nb,2,2026-03-02,\nc,3,2026-03-02,y\"\n");
    parse_with(&content, &[]).await.ran.failed(&["in.csv:2: ", "multiline"]);
    assert_eq!(parse_with(&content, &["multiline=yes"]).await.rows.len(), 1);
}

#[tokio::test]
async fn a_header_padded_with_separators_and_a_replacement_character_are_read() {
    let parsed = parse_with("code,unit_price,day,note,,\na,1,2026-03-02,\u{fffd},,\n", &[]).await;
    assert_eq!(parsed.rows, [row("a", "1", Some("\u{fffd}"))]);
}

#[tokio::test]
async fn a_value_under_a_headers_padding_is_a_field_too_many() {
    let parsed = parse_with("code,day,unit_price,\na,2026-03-02,1,200\n", &[]).await;
    assert_eq!((parsed.rows.len(), parsed.rejects.len()), (0, 1));
}

#[tokio::test]
async fn any_separator_quote_and_escape_can_be_named() {
    for (line, options) in [
        ("a||b¦1¦2026-03-02¦\"x¦y\"", &["separator=¦"][..]),
        ("a||b::1::2026-03-02::x¦y", &["separator=::"]),
        ("'a||b',1,2026-03-02,'x¦y'", &["quote='"]),
    ] {
        let separator = options[0].strip_prefix("separator=").unwrap_or(",");
        let parsed =
            parse_with(format!("{}{line}\n", HEADER.replace(',', separator)), options).await;
        assert_eq!(parsed.all(), [row("a||b", "1", Some("x¦y"))]);
    }
    let quotes =
        |line: &str, option| parse_with(format!("{HEADER}a,1,2026-03-02,{line}\n"), option);
    assert_eq!(quotes("\"so", &["quote=none"]).await.all(), [row("a", "1", Some("\"so"))]);
    assert_eq!(
        quotes(r#""\"so\",\\""#, &["escape=\\"]).await.all(),
        [row("a", "1", Some("\"so\",\\"))]
    );
}

#[tokio::test]
async fn comments_and_lines_to_skip_are_opt_in() {
    let content =
        format!("code,unit_price,day,note of the sender\n# code,unit_price,day,note\n{CLEAN}");
    let parsed = parse_with(&content, &["skip-lines=1", "comments=#"]).await;
    assert_eq!(parsed.all(), [row("007", "1234567890123456.78", Some("Müller"))]);
    let refusing = |path| csv::<Row>(path).skip_lines(1).on_skipped_line(|line| Err(line.into()));
    parse("in.csv", &content, &[], refusing).await.ran.failed(&["in.csv", "note of the sender"]);
}

#[tokio::test]
async fn a_file_without_a_header_is_told_of_by_position() {
    let parsed = parse("in.csv", "a,1,2026-03-02,\nb,2,2026-03-02,\n", &[], csv::<Row>).await;
    parsed.ran.failed(&["`.by_position()`"]);
}

#[tokio::test]
async fn a_short_date_is_not_said_to_be_one_day_or_the_same() {
    let parsed =
        parse("in.csv", "a,1,26/03/26,\n", &[], |path| csv::<Row>(path).by_position()).await;
    parsed.ran.failed(&["may be 2026-03-26; set the option date-format"]);
}

#[tokio::test]
async fn fields_are_taken_by_position_from_a_file_without_a_header() {
    let parsed = parse("in.csv", ",b,c\na,b,\n\n,,\n", &[], csv::<(String, String, String)>).await;
    assert_eq!(format!("{:?}", parsed.all()), r#"[("", "b", "c"), ("a", "b", "")]"#);
    let by_position = |path| csv::<Row>(path).by_position();
    for content in ["a;1;2026-03-02;x,y\n", "Note|Code|Unit Price|Day\nx,y|a|1|2026-03-02\n"] {
        assert_eq!(
            parse("in.csv", content, &[], by_position).await.all(),
            [row("a", "1", Some("x,y"))]
        );
    }
    let parsed = parse(
        "in.csv",
        "a,1,2026-03-02,\nb,1\nc,1,2026-03-02,,more\nd,x,2026-03-02,\n",
        &[],
        by_position,
    )
    .await;
    let causes = [
        "it has 2 field(s), and should have 4",
        "it has 5 field(s), and should have 4",
        "field 2: \"x\" is not a number",
    ];
    assert_eq!((parsed.rows.len(), parsed.causes()), (1, causes.to_vec()));
}

#[tokio::test]
async fn a_file_of_which_no_record_fits_is_not_a_thousand_skips() {
    let parsed = parse_with(HEADER.to_owned() + &"a;1;2026-03-02;\n".repeat(50), &[]).await;
    assert_eq!(parsed.ran.failed(&["in.csv:2: ", "None of the first 10"]).counts().records(), 0);
    let parsed =
        parse_with(HEADER.to_owned() + "units\n" + &"a,1,2026-03-02,\n".repeat(50), &[]).await;
    assert_eq!((parsed.rows.len(), parsed.rejects.len()), (50, 1));
}

#[tokio::test]
async fn the_largest_record_can_be_changed_either_way() {
    let content = |length| format!("{HEADER}a,1,2026-03-02,{}\n", "x".repeat(length));
    let failed = parse_with(content(2000), &["largest-record=1KB"])
        .await
        .ran
        .failed(&["in.csv:2: ", "larger than 1KB"]);
    assert_eq!(failed.remedy(), Remedy::Set(vec!["largest-record=1MB".to_owned()]));
    assert_eq!(parse_with(content(17 << 20), &["largest-record=18MB"]).await.all().len(), 1);
    parse_with(format!("{HEADER}a{}", ",".repeat(70_000)), &[])
        .await
        .ran
        .failed(&["more than 65536 fields"]);
}

#[tokio::test]
async fn no_row_is_misread_for_a_guess_about_the_layout() {
    let unclear = parse("in.csv", "Meier;12,50\n", &[], csv::<(String, Decimal)>).await;
    assert_eq!(
        unclear.ran.failed(&["its fields may be separated by"]).remedy(),
        Remedy::Set(vec!["separator=,".to_owned(), "separator=;".to_owned()])
    );
    parse("in.csv", "1,\"Ann\n2,Bob\n3,Cy\"\n", &[], csv::<(u8, String)>)
        .await
        .ran
        .failed(&["multiline"]);
    let joined = parse_with(format!("code,unit_price,day\na,1,2026-03-02\n{CLEAN}"), &[]).await;
    joined.ran.failed(&["in.csv:3: this line is another header"]);
}

#[tokio::test]
async fn zeros_beyond_a_decimals_digits_are_no_loss() {
    let content = format!(
        "{HEADER}a,12345678901234.56{0},2026-03-02,\nb,0.{0},2026-03-02,\n",
        "0".repeat(30)
    );
    assert_eq!(
        parse_with(content, &[]).await.all(),
        [row("a", "12345678901234.56", None), row("b", "0", None)]
    );
}
