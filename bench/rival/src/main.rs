//! The trades jobs in spring-batch-rs, with its stock parts: `import CHUNK IN URL` or `convert CHUNK IN OUT`.

use chrono::NaiveDate;
use rust_decimal::{Decimal, prelude::ToPrimitive};
use serde::{Deserialize, Serialize};
use spring_batch_rs::{
    BatchError,
    core::{
        item::{ItemProcessor, ItemProcessorResult, ItemWriter},
        step::{Step, StepBuilder, StepExecution},
    },
    item::{
        csv::csv_reader::CsvItemReaderBuilder, json::json_writer::JsonItemWriterBuilder,
        rdbc::RdbcItemWriterBuilder,
    },
};
use sqlx::postgres::PgPoolOptions;
use std::error::Error;

#[derive(Clone, Serialize, Deserialize)]
struct Trade {
    id: i64,
    account: String,
    symbol: String,
    quantity: i32,
    price: Decimal,
    traded_on: NaiveDate,
    note: Option<String>,
    #[serde(skip_deserializing)]
    value: Decimal,
}

struct Pricing;

impl ItemProcessor<Trade, Trade> for Pricing {
    fn process(&self, trade: Trade) -> ItemProcessorResult<Trade> {
        if trade.quantity < 1 {
            return Err(BatchError::ItemProcessor("quantity must be positive".to_owned()));
        }
        Ok(Some(Trade { value: trade.price * Decimal::from(trade.quantity), ..trade }))
    }
}

fn run(chunk: u16, input: &str, writer: &dyn ItemWriter<Trade>) -> Result<(), BatchError> {
    let reader = CsvItemReaderBuilder::<Trade>::new().has_headers(true).from_path(input);
    let step = StepBuilder::new("step").chunk::<Trade, Trade>(chunk).reader(&reader);
    let mut execution = StepExecution::new("step");
    step.processor(&Pricing).writer(writer).build().execute(&mut execution)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [job, chunk, input, target] = &arguments[..] else { return Err("four arguments".into()) };
    if job == "convert" {
        run(chunk.parse()?, input, &JsonItemWriterBuilder::new().from_path(target))?;
        return Ok(std::fs::File::open(target)?.sync_all()?);
    }
    let pool = PgPoolOptions::new().max_connections(1).test_before_acquire(false);
    let pool = pool.connect(target).await?;
    sqlx::raw_sql("set synchronous_commit = off").execute(&pool).await?;
    // Its writer binds neither decimals nor dates, so they go as floats and text.
    let writer = RdbcItemWriterBuilder::<Trade>::new()
        .postgres(&pool)
        .table("trades")
        .column("id", |trade| trade.id.into())
        .column("account", |trade| trade.account.as_str().into())
        .column("symbol", |trade| trade.symbol.as_str().into())
        .column("quantity", |trade| trade.quantity.into())
        .column("price", |trade| trade.price.to_f64().into())
        .column("traded_on", |trade| trade.traded_on.to_string().into())
        .column("note", |trade| trade.note.clone().into())
        .column("value", |trade| trade.value.to_f64().into());
    run(chunk.parse()?, input, &writer.build_postgres())?;
    let durably = "set synchronous_commit = on; create table if not exists finished (); insert into finished default values";
    Ok(sqlx::raw_sql(durably).execute(&pool).await.map(drop)?)
}
