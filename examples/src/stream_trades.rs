//! A file into a topic, and a topic into a table, each exactly once.

use crate::trade::{self, BadQuantity, TradeCsv, price};
use batch::prelude::*;

pub fn cluster() -> Kafka {
    Kafka::new(&std::env::var("KAFKA_BROKERS").unwrap_or_else(|_| "localhost:9092".to_owned()))
}

#[step(skip(ParseError, limit = 100), retry(Transient, limit = 10))]
fn send_trades(input: &Path, topic: &str) -> impl Pipeline {
    let messages = cluster().to_topic(topic).key(|trade: &TradeCsv| trade.id.to_string());
    read(csv::<TradeCsv>(input)).write(messages.transactional())
}

/// Send a CSV file of trades to a topic of $KAFKA_BROKERS.
#[job]
async fn produce_trades(
    job: &Job,
    /// The CSV file to send.
    input: PathBuf,
    /// The topic, which must exist.
    topic: String,
) -> JobResult {
    job.run(send_trades(&input, &topic)).await?;
    Ok(())
}

#[step(
    skip(ParseError, BadQuantity, ConstraintViolation, limit = 100),
    retry(Transient, limit = 10)
)]
fn store_trades(topic: &str) -> impl Pipeline {
    read(cluster().topic::<TradeCsv>(topic))
        .filter_map(|message: &Message<TradeCsv>| message.value.as_ref().map(price).transpose())
        .write(insert::<trade::Entity>().create_table())
}

/// Load the trades that a topic of $KAFKA_BROKERS has got since the last run.
#[job(repeatable)]
async fn consume_trades(
    job: &Job,
    /// The topic to read.
    topic: String,
) -> JobResult {
    job.run(store_trades(&topic)).await?;
    Ok(())
}
