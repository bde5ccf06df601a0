//! Each format by a plain loop over its library: no checkpoint, no hash, and one sync at the end.

use crate::rows::Row;
use batch::BoxError;
use parquet::{
    basic::Compression,
    file::{
        properties::WriterProperties, reader::SerializedFileReader, writer::SerializedFileWriter,
    },
    schema::parser::parse_message_type,
};
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Read, Write},
    marker::PhantomData,
};

const BUFFER: usize = 128 * 1024;

/// The sum of a sequence's checksums, which keeps no row.
struct Sum<R>(i64, PhantomData<R>);

impl<'de, R: Row> Deserialize<'de> for Sum<R> {
    fn deserialize<D: Deserializer<'de>>(sequence: D) -> Result<Self, D::Error> {
        sequence.deserialize_seq(Self(0, PhantomData))
    }
}

impl<'de, R: Row> Visitor<'de> for Sum<R> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut rows: A) -> Result<Self, A::Error> {
        while let Some(row) = rows.next_element::<R>()? {
            self.0 += row.checksum();
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(bound = "R: Row")]
struct Document<R> {
    row: Sum<R>,
}

fn by_line(
    mut text: impl BufRead,
    checksum: impl Fn(&str) -> Result<i64, BoxError>,
) -> Result<i64, BoxError> {
    let (mut line, mut sum) = (String::new(), 0);
    while text.read_line(&mut line)? > 0 {
        sum += checksum(line.trim_end_matches('\n'))?;
        line.clear();
    }
    Ok(sum)
}

fn read_csv<R: Row>(text: impl Read) -> Result<i64, BoxError> {
    let mut reader = csv::ReaderBuilder::new().buffer_capacity(BUFFER).from_reader(text);
    reader.deserialize().map(|row: csv::Result<R>| Ok(row?.checksum())).sum()
}

pub fn read<R: Row>(format: &str, path: &str) -> Result<i64, BoxError> {
    let file = File::open(path)?;
    let buffered = |file| BufReader::with_capacity(BUFFER, file);
    match format {
        "csv" => read_csv::<R>(file),
        "csv.gz" => read_csv::<R>(flate2::read::MultiGzDecoder::new(file)),
        "csv.zst" => read_csv::<R>(zstd::Decoder::new(file)?),
        "fixed" => by_line(buffered(file), |line| Ok(R::from_fixed(line)?.checksum())),
        "lines" => {
            by_line(buffered(file), |line| Ok(std::hint::black_box(line.to_owned()).len() as i64))
        }
        "jsonl" => by_line(buffered(file), |line| Ok(serde_json::from_str::<R>(line)?.checksum())),
        "json" => Ok(serde_json::from_reader::<_, Sum<R>>(buffered(file))?.0),
        "xml" => Ok(quick_xml::de::from_reader::<_, Document<R>>(buffered(file))?.row.0),
        _ => SerializedFileReader::new(file)?
            .into_iter()
            .map(|row| Ok(R::from_parquet(&row?)?.checksum()))
            .sum(),
    }
}

fn write_csv<R: Row, W: Write>(mut rows: impl Iterator<Item = R>, out: W) -> Result<W, BoxError> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(BUFFER).from_writer(out);
    rows.try_for_each(|row| writer.serialize(row))?;
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

fn write_parquet<R: Row>(
    mut rows: impl Iterator<Item = R>,
    out: impl Write + Send,
) -> Result<(), BoxError> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(
        out,
        parse_message_type(&R::parquet_schema())?.into(),
        properties.into(),
    )?;
    loop {
        let batch: Vec<_> = rows.by_ref().take((8 << 20) / size_of::<R>()).collect();
        if batch.is_empty() {
            return Ok(writer.close().map(drop)?);
        }
        let (mut group, mut index) = (writer.next_row_group()?, 0);
        while let Some(mut column) = group.next_column()? {
            R::write_parquet(&batch, index, column.untyped())?;
            column.close()?;
            index += 1;
        }
        group.close()?;
    }
}

pub fn write<R: Row>(format: &str, path: &str, count: i64) -> Result<(), BoxError> {
    let (mut out, mut rows) =
        (BufWriter::with_capacity(BUFFER, File::create(path)?), (0..count).map(R::make));
    match format {
        "csv" => _ = write_csv(rows, &mut out)?,
        "csv.gz" => {
            _ = write_csv(rows, flate2::write::GzEncoder::new(&mut out, Default::default()))?
                .finish()?
        }
        "csv.zst" => _ = write_csv(rows, zstd::Encoder::new(&mut out, 0)?)?.finish()?,
        "fixed" => rows.try_for_each(|row| row.write_fixed(&mut out))?,
        "lines" => rows.try_for_each(|row| writeln!(out, "{}", crate::line_of(&row)))?,
        "jsonl" | "json" => {
            let (start, between, end) =
                if format == "json" { ("[\n", ",\n", "\n]\n") } else { ("", "\n", "\n") };
            for (index, row) in rows.enumerate() {
                out.write_all(if index == 0 { start } else { between }.as_bytes())?;
                serde_json::to_writer(&mut out, &row)?;
            }
            out.write_all(end.as_bytes())?;
        }
        "xml" => {
            writeln!(out, "<rows>")?;
            for row in rows {
                quick_xml::se::to_writer_with_root(
                    quick_xml::se::Utf8Writer(&mut out),
                    "row",
                    &row,
                )?;
                writeln!(out)?;
            }
            writeln!(out, "</rows>")?;
        }
        _ => write_parquet(rows, &mut out)?,
    }
    Ok(out.into_inner().map_err(|error| error.into_error())?.sync_all()?)
}
