//! What the targets share. Each fails on a panic, and if the way that bytes arrive changes the items.

use batch::{chrono::NaiveDateTime, prelude::*};
use serde::Deserialize;
use std::fmt::Debug;

/// A field of each type that has a spelling.
#[derive(Debug, Deserialize)]
pub struct Row {
    pub id: i32,
    pub price: Option<Decimal>,
    pub day: Option<NaiveDate>,
    pub at: Option<NaiveDateTime>,
    pub ratio: Option<f32>,
    pub on: Option<bool>,
    pub note: Option<String>,
}

pub type Read<T> = (Vec<(u64, Option<T>)>, bool);

/// Returns the items, if the input was read to its end and none was bad.
pub fn both_ways<T: Debug>(read: impl Fn(usize) -> Read<T>) -> Option<Vec<T>> {
    let (whole, dribbled) = (read(usize::MAX), read(3));
    if whole.1 || dribbled.1 {
        assert_eq!(format!("{whole:?}"), format!("{dribbled:?}"));
    }
    assert!(whole.0.is_sorted_by_key(|(line, _)| *line));
    whole.1.then(|| whole.0.into_iter().map(|(_, item)| item).collect())?
}
