//! XML with a repeated element.

use crate::support::*;
use batch::{to_xml, xml};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Trade {
    id: u32,
    price: Decimal,
    note: Option<String>,
}

const TRADE: &str = "<trade><id>1</id><price>10.50</price><note>Zürich &amp; Genf</note></trade>";

async fn trades(content: impl AsRef<[u8]>, options: &[&str]) -> Parsed<Trade> {
    parse("in.xml", content, options, |path| xml::<Trade>(path, "trade")).await
}

#[tokio::test]
async fn every_way_to_save_a_document_gives_the_same_rows() {
    let plain = format!("<trades>{TRADE}</trades>");
    let declared =
        |encoding: &str| format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\r\n{plain}");
    let texts = [
        declared("UTF-16"),
        format!(
            "<!DOCTYPE a [<!ENTITY x \"y\">]><!-- <trade/> \
             --><a><header id='7'/><b>text{TRADE}</b></a>\n\n"
        ),
        "<t:Trade xmlns:t='urn:x' ID='1' xsi:type='a'>\n <t:Note><![CDATA[Zürich &]]> \
         G&#101;nf</t:Note>\n <x><y/></x><t:Price> 10.50 </t:Price>\n</t:Trade>"
            .to_owned(),
        plain.replace("&amp;", "&"),
    ];
    let latin = declared("ISO-8859-1").chars().map(|letter| letter as u8).collect();
    let utf16 = format!("\u{feff}{}", declared("UTF-16"))
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    for content in texts.map(String::into_bytes).into_iter().chain([latin, utf16]) {
        let expected = r#"[Trade { id: 1, price: 10.50, note: Some("Zürich & Genf") }]"#;
        assert_eq!(
            format!("{:?}", trades(&content, &[]).await.all()),
            expected,
            "{}",
            String::from_utf8_lossy(&content)
        );
    }
    assert_eq!(trades("<trades><header><id>1</id></header></trades>", &[]).await.all(), []);
}

#[tokio::test]
async fn a_bad_element_is_one_skip() {
    for (bad, cause) in [
        (TRADE.replace("10.50", "n/a"), "`price`: \"n/a\" is not a number"),
        (TRADE.replace("<id>1</id>", ""), "it has no `id`"),
        (
            TRADE.replace("<id>1</id>", "<id>1</id><id>2</id>"),
            "`id`: it is there 2 times, and the field takes one",
        ),
        (
            TRADE.replace("Genf", "<b>Genf</b>"),
            "`note`: it has elements inside it, and must be a single value",
        ),
        (TRADE.replace("&amp;", "&nbsp;"), "`&nbsp;` is not one of XML's own entities"),
    ] {
        let parsed = trades(format!("<a>\n{TRADE}\n{bad}\n{TRADE}</a>"), &[]).await;
        assert_eq!((parsed.rows.len(), parsed.rejects), (2, vec![(3, bad, cause.to_owned())]));
    }
}

#[tokio::test]
async fn a_problem_of_the_whole_file_fails_the_step_and_skips_nothing() {
    let dtd = r#"<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt"><!ENTITY y "&x;&x;">]>"#;
    for (content, words) in [
        (String::new(), "the file is empty"),
        (format!("<a>{TRADE}"), "the file ends half-way"),
        (format!("<a>{TRADE}<trade><id"), "the file ends half-way"),
        (format!("<a><trade>{TRADE}</a>"), "not valid XML"),
        (format!("<a>{TRADE}</b>"), "`</b>` closes `<a>`"),
        ("id,price\n1,2\n".to_owned(), "text outside the root element"),
        (format!("<a>{}</a>", TRADE.replace("trade", "deal")), "`<deal>` has the item's fields"),
        (format!("{dtd}<a>{}</a>", TRADE.replace("Genf", "&y;")), "never expanded"),
        (format!("{dtd}<a>&x;</a>"), "never expanded"),
        ("<a>".repeat(100_000), "more than 128 levels"),
        (format!("<trade>{}", "<a>".repeat(100_000)), "more than 128 levels"),
    ] {
        assert_eq!(
            trades(&content, &[]).await.ran.failed(&["in.xml:", words]).counts().skipped(),
            0
        );
    }
}

#[tokio::test]
async fn attributes_lists_and_variants_go_both_ways() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Amount {
        #[serde(rename = "@currency")]
        currency: String,
        #[serde(rename = "$text")]
        value: Decimal,
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Entry {
        Order {
            #[serde(default)]
            amount: Vec<Amount>,
        },
        Refund(Amount),
    }

    let amount = Amount { currency: "\"€\"\n".to_owned(), value: decimal("10.50") };
    let entries = vec![
        Entry::Order { amount: vec![amount.clone(); 2] },
        Entry::Order { amount: vec![] },
        Entry::Refund(amount),
    ];
    let file =
        written("out", entries.clone(), |path| to_xml(path, "book", "entry").namespace("urn:a&b"))
            .await;
    assert!(
        file.text().contains("<book xmlns=\"urn:a&amp;b\">\n<order><amount currency="),
        "{}",
        file.text()
    );
    assert_eq!(
        parse("in", file.text(), &[], |path| xml::<Entry>(path, "order|refund")).await.all(),
        entries
    );
}

#[tokio::test]
async fn a_character_that_xml_cannot_hold_is_a_reject() {
    let trade = |note: &str| Trade { id: 1, price: Decimal::ONE, note: Some(note.to_owned()) };
    let file = written("out", [trade("\0"), trade("\u{ffff}"), trade("</note>")], |path| {
        to_xml(path, "a", "trade")
    })
    .await;
    assert_eq!(
        (file.rejects.len(), trades(file.text(), &[]).await.all()),
        (2, vec![trade("</note>")])
    );
}
