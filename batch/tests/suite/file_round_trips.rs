//! For every format: write, crash anywhere, restart, and read the same items back through crashes
//! too.

use crate::support::*;
use batch::{
    __private::CrashInjector, FileWriter, Format, ReadError, Reader, parquet,
    store::MemoryRepository, to_parquet, to_xml, xml,
};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::{fmt::Debug, fs};

const CASES: u64 = 24;

#[derive(Clone, Debug, Serialize, Deserialize, FixedWidth)]
struct Item {
    #[fixed(width = 20, pad = '0')]
    id: i64,
    #[fixed(width = 30)]
    text: String,
    #[fixed(width = 22)]
    price: Decimal,
    #[fixed(width = 8)]
    day: Option<NaiveDate>,
    #[fixed(width = 25)]
    ratio: f64,
    #[fixed(width = 5)]
    is_on: bool,
}

/// Fixed-width text has no line breaks, and cannot end in its padding.
fn text(random: &mut Rng, has_breaks: bool) -> String {
    let letters = "007,;|\t\"'\\<>&]{}#= é漢😀\u{feff}\n\r"
        .chars()
        .filter(|letter| has_breaks || !"\n\r".contains(*letter));
    let letters: Vec<_> = letters.collect();
    let text: String =
        (0..random.usize(..25)).map(|_| letters[random.usize(..letters.len())]).collect();
    if has_breaks { text } else { format!("x{}", text.trim_end_matches(' ')) }
}

fn item(random: &mut Rng, has_breaks: bool) -> Item {
    Item {
        id: random.i64(..),
        text: text(random, has_breaks),
        price: Decimal::new(random.i64(..) / 10_i64.pow(random.u32(..18)), random.u32(..7)),
        day: NaiveDate::from_epoch_days(random.i32(-20_000..40_000)).filter(|_| random.bool()),
        ratio: (random.f64() - 0.5) * 10_f64.powi(random.i32(-30..30)),
        is_on: random.bool(),
    }
}

/// Runs the step until it completes, with a crash at a random commit of each of its first runs.
async fn through_crashes<P: Pipeline>(random: &mut Rng, pipeline: impl Fn() -> P) {
    let (launcher, chunk) = (Launcher::new(MemoryRepository::default()), random.usize(1..8));
    for _ in 0..random.usize(..4) {
        let injector = CrashInjector::at(random.u64(..16));
        let body =
            async |job: &Job| Ok(job.run(lenient(pipeline()).chunk(chunk)).await.map(drop)?);
        let report = launcher
            .clone()
            .crash_injector(injector.clone())
            .launch(Launch::new("test"), body)
            .await;
        if !injector.has_fired() {
            return assert_eq!(Ran(report.unwrap()).completed().counts().skipped(), 0);
        }
    }
    assert_eq!(
        run_with(launcher, lenient(pipeline()).chunk(chunk)).await.completed().counts().skipped(),
        0
    );
}

async fn round_trip<T, F, R>(
    extension: &str,
    make: impl Fn(&mut Rng) -> T,
    writer: impl Fn(&Path, bool) -> FileWriter<F>,
    reader: impl Fn(PathBuf) -> R,
) where
    T: Clone + Debug + Send + 'static,
    F: Format<T>,
    R: Reader<Item = T, Error = ReadError>,
{
    for seed in 0..CASES {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let items: Vec<_> = (0..random.usize(..30)).map(|_| make(&mut random)).collect();
        let compression =
            random.choice(["", "", ".gz", ".zst"]).filter(|_| extension != "parquet").unwrap_or("");
        let (is_utf16, rolling, limit) = (random.bool(), random.u8(..3), random.u64(1..9));
        let output = folder.path().join(format!("out/items.{extension}{compression}"));
        let write = || {
            let file = writer(&output, is_utf16);
            let file = match rolling {
                0 => file,
                1 => file.roll_after(limit),
                _ => file.roll_at_size(limit * 150),
            };
            read(iter(items.clone()).replayable()).write(file)
        };
        through_crashes(&mut random, write).await;
        let names = names_in(&folder.path().join("out"));
        assert!(
            names.iter().all(|name| name.ends_with(&format!(".{extension}{compression}"))),
            "{names:?}"
        );

        let (input, copy) = (
            folder.path().join(format!("out/{}", if rolling == 0 { &names[0] } else { "items-*" })),
            folder.path().join("copy"),
        );
        let shown = |item: &T| format!("{item:?}");
        through_crashes(&mut random, || {
            read(reader(input.clone())).write(to_lines(&copy).map(shown))
        })
        .await;
        let expected: String = items.iter().map(|item| shown(item) + "\n").collect();
        assert_eq!(fs::read_to_string(&copy).unwrap(), expected, "seed {seed}");
    }
}

fn label(is_utf16: bool) -> &'static str {
    if is_utf16 { "utf-16le" } else { "utf-8" }
}

#[tokio::test]
async fn of_csv() {
    let columns = ["is_on", "text", "id", "price", "day", "ratio"];
    let writer = |path: &Path, is_utf16| to_csv(path).columns(columns).encoding(label(is_utf16));
    round_trip("csv", |random| item(random, true), writer, csv::<Item>).await;
}

#[tokio::test]
async fn of_csv_by_position_with_a_long_separator() {
    let writer = |path: &Path, _| to_csv(path).without_header().separator("||").quote('\'').crlf();
    let reader = |path| csv::<Item>(path).by_position().separator("||").quote('\'');
    round_trip("txt", |random| item(random, true), writer, reader).await;
}

#[tokio::test]
async fn of_fixed_width() {
    let writer = |path: &Path, is_utf16| to_fixed_width(path).encoding(label(is_utf16));
    round_trip("dat", |random| item(random, false), writer, fixed_width::<Item>).await;
}

#[tokio::test]
async fn of_json() {
    round_trip("json", |random| item(random, true), |path, _| to_json(path), json::<Item>).await;
}

#[tokio::test]
async fn of_json_lines() {
    let writer = |path: &Path, is_utf16| to_json_lines(path).encoding(label(is_utf16));
    round_trip("jsonl", |random| item(random, true), writer, json_lines::<Item>).await;
}

#[tokio::test]
async fn of_xml() {
    let writer = |path: &Path, is_utf16| to_xml(path, "items", "item").encoding(label(is_utf16));
    round_trip("xml", |random| item(random, true), writer, |path| xml::<Item>(path, "item")).await;
}

#[tokio::test]
async fn of_lines() {
    let line =
        |random: &mut Rng| if random.u8(..4) == 0 { String::new() } else { text(random, false) };
    round_trip(
        "txt",
        line,
        |path, is_utf16| to_lines(path).crlf().encoding(label(is_utf16)),
        lines,
    )
    .await;
}

#[tokio::test]
async fn of_parquet() {
    round_trip("parquet", |random| item(random, true), |path, _| to_parquet(path), parquet::<Item>)
        .await;
}
