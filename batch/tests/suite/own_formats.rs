//! An input format of the user's own.

use crate::support::*;
use batch::{
    InputFile, InputFormat, ReadError, TestKit,
    row::{Cell, Column, Kind, Rows, Schema},
    tabular,
};
use serde::Deserialize;
use std::io::{BufRead, BufReader};

/// Words between blanks, below a line of names.
#[derive(Default)]
struct Words {
    lines: std::vec::IntoIter<String>,
    claimed_rows: Option<u64>,
    is_careless: bool,
}

impl InputFormat for Words {
    fn open(&mut self, file: InputFile) -> Result<Schema, BoxError> {
        self.lines = BufReader::new(file).lines().collect::<Result<Vec<_>, _>>()?.into_iter();
        let names = self.lines.next().ok_or("it is empty")?;
        Ok(names.split(' ').map(|name| Column::new(name, Kind::Text)).collect())
    }

    fn read(&mut self, columns: &[usize], rows: &mut Rows) -> Result<bool, ReadError> {
        let Some(line) = self.lines.next() else { return Ok(false) };
        for &column in columns {
            match line.split(' ').nth(column) {
                Some(word) => rows.push(Cell::Text(word)),
                None if self.is_careless => {}
                None => return Err(ParseError::new("it is too short", None, line).into()),
            }
        }
        Ok(true)
    }

    fn row_count(&self) -> Option<u64> {
        self.claimed_rows
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Entry {
    id: i64,
    booked_on: NaiveDate,
}

const SAMPLE: &str = "ID Note BookedOn\n1 a 2026-03-02\n2\nx c 2026-03-04\n4 d 25/03/2026\n";

#[tokio::test]
async fn its_columns_are_matched_its_text_is_parsed_and_its_bad_rows_are_rejects() {
    let parsed = parse("in", SAMPLE, &[], |path| tabular::<Entry>(path, Words::default())).await;
    let entries = [(1, "2026-03-02"), (4, "2026-03-25")];
    assert_eq!(parsed.rows, entries.map(|(id, on)| Entry { id, booked_on: day(on) }));
    let rejects = [
        (2, "2", "it is too short"),
        (3, r#"{"id":"x","booked_on":"2026-03-04"}"#, r#"`id`: "x" is not a whole number"#),
    ];
    assert_eq!(
        parsed.rejects,
        rejects.map(|(row, record, cause)| (row, record.into(), cause.into()))
    );
}

#[tokio::test]
async fn it_resumes_after_any_row_good_or_bad() {
    let kit = TestKit::new().await.unwrap();
    let path = kit.file("in", SAMPLE).unwrap();
    assert_eq!(kit.check_reader(|| tabular::<Entry>(&path, Words::default())).await.unwrap(), 4);
}

#[tokio::test]
async fn a_row_that_a_later_stage_skips_is_kept_as_json_whichever_batch_it_was_in() {
    let db = Db::sqlite().await;
    let rows: String = (1..=1500).map(|id| format!("{id} 2026-03-02\n")).collect();
    let entries =
        tabular::<Entry>(db.file("in", format!("id booked_on\n{rows}")), Words::default());
    let check = |entry: &Entry| if entry.id % 700 == 0 { Err(Rejected) } else { Ok(()) };
    let ran = db.run(&Script::default(), lenient(read(entries).write(check)).chunk(999)).await;
    let records = db.rejects(&ran.completed()).await.into_iter().map(|reject| reject.record);
    let expected = [700, 1400].map(|id| format!(r#"{{"id":"{id}","booked_on":"2026-03-02"}}"#));
    assert_eq!(records.collect::<Vec<_>>(), expected.map(String::into_bytes));
}

#[tokio::test]
async fn a_format_that_would_shift_cells_or_lose_rows_fails_the_step() {
    let run = async |format| parse("in", SAMPLE, &[], |path| tabular::<Entry>(path, format)).await;
    let careless = run(Words { is_careless: true, ..Words::default() }).await;
    careless.ran.failed(&["a cell for each column"]);
    let cut_short = run(Words { claimed_rows: Some(5), ..Words::default() }).await;
    cut_short.ran.failed(&["it should have 5 rows, and has 4"]);
}
