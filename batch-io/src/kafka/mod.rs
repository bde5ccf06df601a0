//! Reads and writes Kafka's topics, with rdkafka.

mod error;
mod messages;
mod reader;
mod transactional;
mod writer;

pub use error::KafkaError;
pub use messages::Message;
pub use rdkafka;
pub use reader::{Topic, TopicError};
pub use transactional::Transactional;
pub use writer::ToTopic;

use batch_core::__private::locked;
use rdkafka::{
    ClientConfig, ClientContext,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    types::RDKafkaErrorCode as Code,
};
use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

/// A cluster and its clients' properties. Give it to steps as a `#[resource]`, so that it is never stored.
#[derive(Clone)]
pub struct Kafka {
    properties: BTreeMap<String, String>,
    timeout: Duration,
}

impl Kafka {
    /// `brokers` is a list such as `one:9092,two:9092`.
    pub fn new(brokers: &str) -> Self {
        Self { properties: BTreeMap::new(), timeout: Duration::from_secs(60) }
            .set("bootstrap.servers", brokers)
    }

    /// Sets any property of librdkafka, such as `security.protocol` or `sasl.password`.
    pub fn set(mut self, property: &str, value: &str) -> Self {
        self.properties.insert(property.to_owned(), value.to_owned());
        self
    }

    /// Sets how long a poll, a message or a transaction may wait for the brokers. The default is a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Builds a client's configuration. The user's properties override `defaults`. `fixed` overrides both, because the
    /// delivery guarantees depend on it.
    fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let own = self.properties.iter().map(|(property, value)| (&**property, &**value));
        let mut config = ClientConfig::new();
        config.set("reconnect.backoff.max.ms", "1000");
        defaults
            .iter()
            .copied()
            .chain(own)
            .chain(fixed.iter().copied())
            .for_each(|(property, value)| _ = config.set(property, value));
        config
    }

    /// Creates a consumer that joins no group, and commits no offsets to the brokers.
    fn consumer(&self, group: Option<&str>) -> Result<BaseConsumer<Watch>, KafkaError> {
        let defaults = [
            ("group.id", "batch"),
            ("isolation.level", "read_committed"),
            ("queued.max.messages.kbytes", "4096"),
            ("queued.min.messages", "20000"),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.wait.max.ms", "10"),
        ];
        let mut fixed = vec![
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            // Read from the leader only: the end of a lagging follower would look like the end of the partition.
            ("client.rack", ""),
        ];
        fixed.extend(
            group
                .into_iter()
                .flat_map(|group| [("group.id", group), ("isolation.level", "read_committed")]),
        );
        self.config(&defaults, &fixed)
            .create_with_context(Watch::default())
            .map_err(|error| KafkaError::new(error, None))
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kafka({})", self.properties["bootstrap.servers"])
    }
}

/// Remembers the last connection error, because the client's calls report only a timeout.
#[derive(Clone, Default)]
struct Watch(Arc<Mutex<Option<(Code, String)>>>);

impl Watch {
    fn explain(&self, error: rdkafka::error::KafkaError) -> KafkaError {
        KafkaError::new(error, locked(&self.0).take())
    }
}

impl ClientContext for Watch {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        tracing::debug!("{message}");
    }

    fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
        let mut last = locked(&self.0);
        let is_refusal =
            last.as_ref().is_some_and(|(code, _)| matches!(code, Code::Authentication | Code::SSL));
        if let Some(code) =
            error.rdkafka_error_code().filter(|code| *code != Code::AllBrokersDown && !is_refusal)
        {
            *last = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Watch {}

/// Explains a failed call of a consumer that has no partition yet. The consumer is polled first, since only a poll
/// delivers its connection errors.
fn explain_call(consumer: &BaseConsumer<Watch>, error: rdkafka::error::KafkaError) -> KafkaError {
    std::iter::from_fn(|| consumer.poll(Duration::from_millis(20))).take(1000).for_each(drop);
    consumer.context().explain(error)
}
