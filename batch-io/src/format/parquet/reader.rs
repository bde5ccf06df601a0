use super::{
    column::{self, Values},
    schema::{Kind, columns_of},
};
use crate::{
    FileReader, JsonLines, ReadError, Text,
    error::{Problem, cannot, shown},
    format::json::value::Json,
    read::{Dialect, Part},
    value::{
        members::Members,
        names::{Column, check_columns, lacks_column, match_columns},
        shape::Shape,
    },
};
use batch_core::{
    BoxError, Position, Record,
    fault::Refusal,
    store::{DataFile, Digest, ExportFormat, FileRole, Stamp},
};
use parquet::{
    basic::Compression as Codec,
    file::reader::{FileReader as _, SerializedFileReader},
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, value::MapAccessDeserializer},
};
use std::{borrow::Cow, fs::File, ops::Range, path::Path};

/// Reads a Parquet file's rows. Only the columns that the item has are decoded, and they must be flat.
pub fn parquet<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<Parquet<T>> {
    FileReader::new(path, Parquet { rows: None, replay: Text::new(JsonLines::default()) })
}

/// The format that [`parquet()`] reads.
pub struct Parquet<T> {
    /// `None` in a replay, since a reject's record is its row as JSON.
    rows: Option<Rows>,
    replay: Text<JsonLines, T>,
}

#[derive(Serialize, Deserialize)]
struct Committed {
    /// Of the whole file, since no row can be repaired on its own.
    hash: String,
    rows: u64,
}

struct Rows {
    file: SerializedFileReader<File>,
    whole: Option<DataFile>,
    committed: Committed,
    names: Vec<String>,
    wanted: Vec<Wanted>,
    next_group: usize,
    left_in_group: usize,
    values: Vec<Box<dyn Values>>,
    /// The last row as a JSON object, and where each value is in it.
    json: Vec<u8>,
    places: Vec<Range<usize>>,
}

struct Wanted {
    field: Cow<'static, str>,
    /// As it starts a member in JSON.
    key: String,
    leaf: usize,
    is_text: bool,
}

fn digest(path: &Path) -> Result<Digest, BoxError> {
    let (mut digest, file) =
        (Digest::default(), File::open(path).map_err(|error| cannot("open", path, error))?);
    digest.update_from(file).map(|()| digest).map_err(|error| cannot("read", path, error))
}

impl Rows {
    fn open<T: DeserializeOwned>(
        path: &Path,
        content: &Digest,
        stamp: Option<Stamp>,
    ) -> Result<Self, BoxError> {
        let file = SerializedFileReader::new(File::open(path)?).map_err(|error| {
            format!("it is cut short, compressed as a whole, or not Parquet ({error})")
        })?;
        let (schema, fields) =
            (file.metadata().file_metadata().schema_descr(), Shape::of::<T>().fields());
        let names: Vec<_> =
            schema.root_schema().get_fields().iter().map(|root| root.name().to_owned()).collect();
        let (columns, kinds) =
            (match_columns(&names, fields), columns_of::<T>().unwrap_or_default());
        check_columns(&names, &columns, fields.unwrap_or_default())?;
        if let Some([first, ..]) = fields.filter(|_| columns.is_empty()) {
            return Err(lacks_column(first, &names).into());
        }
        let wanted = |Column { field, index }| {
            let is_flat = |leaf: &usize| {
                schema.column(*leaf).path().parts().len() == 1
                    && schema.column(*leaf).max_rep_level() == 0
            };
            let leaf = (0..schema.num_columns())
                .find(|&leaf| schema.get_column_root_idx(leaf) == index)
                .filter(is_flat);
            let leaf = leaf.ok_or_else(|| {
                format!(
                    "its column `{field}` is a list, map or struct, and only single values are read"
                )
            })?;
            let is_text =
                kinds.iter().any(|column| column.name == field && column.kind == Kind::Text);
            Ok::<_, BoxError>(Wanted {
                key: serde_json::to_string(&field)? + ":",
                field,
                leaf,
                is_text,
            })
        };
        let wanted = columns.into_iter().map(wanted).collect::<Result<_, _>>()?;
        let opened = stamp.and_then(|stamp| DataFile::new(path, FileRole::Read, stamp));
        let (whole, committed) = (
            opened.map(|file| DataFile { hash: Some(content.hash()), ..file }),
            Committed { hash: content.hash(), rows: 0 },
        );
        let (next_group, left_in_group, values, json, places) = Default::default();
        Ok(Self {
            file,
            whole,
            committed,
            names,
            wanted,
            next_group,
            left_in_group,
            values,
            json,
            places,
        })
    }

    /// Enters the row group that has the row after the next `skipped`. Returns false if there is none.
    fn enter_group(&mut self, mut skipped: u64) -> Result<bool, BoxError> {
        while let Some(group) = self.file.metadata().row_groups().get(self.next_group) {
            self.next_group += 1;
            let rows = u64::try_from(group.num_rows())?;
            if skipped >= rows {
                skipped -= rows;
                continue;
            }
            let reader = self.file.get_row_group(self.next_group - 1)?;
            self.values.clear();
            for Wanted { field, leaf, is_text, .. } in &self.wanted {
                if let codec @ (Codec::BROTLI(_) | Codec::LZO) = group.column(*leaf).compression() {
                    return Err(format!("its pages are compressed with {codec:?}; have it written with Snappy, gzip, LZ4 or zstd").into());
                }
                let values = column::values(
                    reader.get_column_reader(*leaf)?,
                    group.column(*leaf).column_descr(),
                    *is_text,
                );
                let mut values = values.ok_or_else(|| {
                    format!("its column `{field}` has a type that cannot be read")
                })?;
                values.skip(skipped as usize)?;
                self.values.push(values);
            }
            self.left_in_group = (rows - skipped) as usize;
            return Ok(true);
        }
        Ok(false)
    }

    fn next(&mut self) -> Result<bool, BoxError> {
        if self.left_in_group == 0 && !self.enter_group(0)? {
            return Ok(false);
        }
        self.json.clear();
        self.places.clear();
        for (wanted, values) in self.wanted.iter().zip(&mut self.values) {
            self.json.push(if self.json.is_empty() { b'{' } else { b',' });
            self.json.extend_from_slice(wanted.key.as_bytes());
            let start = self.json.len();
            values.write_next(&mut self.json)?;
            self.places.push(start..self.json.len());
        }
        self.json.push(b'}');
        self.left_in_group -= 1;
        self.committed.rows += 1;
        Ok(true)
    }

    fn item<T: DeserializeOwned>(&self, dialect: &Dialect) -> Result<T, crate::error::Flaw> {
        dialect.check_size(self.json.len())?;
        let text = dialect.text(&self.json)?;
        let values = self.wanted.iter().zip(&self.places);
        let members: Vec<_> = values
            .map(|(wanted, place)| {
                (Cow::Borrowed(&*wanted.field), Json { text: &text[place.clone()], dialect })
            })
            .collect();
        T::deserialize(MapAccessDeserializer::new(Members::new(&members, &[]))).map_err(|flaw| {
            match *flaw.0 {
                Problem::Missing(field) => Problem::File(lacks_column(field, &self.names)).into(),
                _ => flaw,
            }
        })
    }
}

impl<T: DeserializeOwned + Send + 'static> Part for Parquet<T> {
    type Item = T;

    fn open(
        &mut self,
        path: &Path,
        from: Option<&Position>,
        dialect: &mut Dialect,
    ) -> Result<(), BoxError> {
        if dialect.is_replay {
            return self.replay.open(path, from, dialect);
        }
        if path == "-" || path.metadata().is_ok_and(|file| !file.is_file()) {
            return Err(cannot(
                "read",
                path,
                "Parquet is read from its end, so it must be a plain file",
            ));
        }
        let stamp = Stamp::at(path);
        let (content, committed) =
            (digest(path)?, from.map(Position::parse::<Committed>).transpose()?);
        if committed.as_ref().is_some_and(|committed| committed.hash != content.hash()) {
            return Err(Refusal(format!(
                "{} has changed since a part of it was committed",
                shown(path)
            ))
            .into());
        }
        let rows = self.rows.insert(
            Rows::open::<T>(path, &content, stamp).map_err(|error| cannot("read", path, error))?,
        );
        rows.committed.rows = committed.map_or(0, |committed| committed.rows);
        rows.enter_group(rows.committed.rows).map(drop).map_err(|error| cannot("read", path, error))
    }

    fn read(&mut self, record: &mut Record<'_>, dialect: &Dialect) -> Option<Result<T, ReadError>> {
        let Some(rows) = &mut self.rows else { return self.replay.read(record, dialect) };
        match rows.next() {
            Ok(true) => {}
            Ok(false) => return None,
            Err(damage) => return Some(Err(ReadError::Input(damage))),
        }
        record.keep(&rows.json, None);
        Some(rows.item(dialect).map_err(|flaw| flaw.in_record(None, &rows.json)))
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        self.rows
            .as_ref()
            .map_or_else(|| self.replay.position(), |rows| Position::of(&rows.committed))
    }

    fn progress(&self) -> Option<f64> {
        let Some(Rows { file, committed, .. }) = &self.rows else { return self.replay.progress() };
        Some(committed.rows as f64 / file.metadata().file_metadata().num_rows().max(1) as f64)
    }

    fn starts_with(&self, path: &Path, other: &Position, _: &Dialect) -> Result<bool, BoxError> {
        let Ok(other) = other.parse::<Committed>() else { return Ok(false) };
        Ok(digest(path)?.hash() == other.hash)
    }

    fn export_format(&self) -> Option<ExportFormat> {
        Some(ExportFormat::Marked)
    }

    fn file(&self) -> Option<DataFile> {
        self.rows.as_ref().map_or_else(|| self.replay.file(), |rows| rows.whole.clone())
    }
}
