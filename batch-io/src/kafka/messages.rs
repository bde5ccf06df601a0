//! Incoming and outgoing Kafka messages, and the producer that sends them.

use super::{Kafka, KafkaError, Watch, error::Class};
use batch_core::__private::locked;
use rdkafka::{
    ClientContext,
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext},
    types::RDKafkaErrorCode as Code,
};
use std::{sync::Mutex, time::Duration};

/// A message that has been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<T> {
    /// The decoded value, or `None` for a tombstone.
    pub value: Option<T>,
    /// The message's key, if it has a key.
    pub key: Option<Vec<u8>>,
    /// The message's headers, in order.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// The partition that the message is in.
    pub partition: i32,
    /// The message's offset in its partition.
    pub offset: i64,
    /// The message's time, in milliseconds since 1970.
    pub timestamp: Option<i64>,
}

pub struct Outgoing {
    pub value: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Outgoing {
    pub fn size(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len() + 10);
        self.value.iter().chain(&self.key).map(Vec::len).chain(headers).sum()
    }
}

/// Collects the brokers' delivery reports, each with its message's index.
pub struct Answers {
    watch: Watch,
    answers: Mutex<Vec<(usize, Option<rdkafka::error::KafkaError>)>>,
}

impl ClientContext for Answers {
    fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
        self.watch.log(level, facility, message);
    }

    fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
        self.watch.error(error, reason);
    }
}

impl ProducerContext for Answers {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let failure = result.as_ref().err().map(|(error, _)| error.clone());
        locked(&self.answers).push((index, failure));
    }
}

pub struct Producer {
    pub client: BaseProducer<Answers>,
    topic: String,
}

impl Producer {
    /// Creates a producer that assigns keys to the same partitions as Java's client does.
    pub fn new(
        kafka: &Kafka,
        topic: &str,
        transactional_id: Option<&str>,
    ) -> Result<Self, KafkaError> {
        let (watch, timeout) = (Watch::default(), kafka.timeout.as_millis().to_string());
        let mut defaults = vec![
            ("partitioner", "murmur2_random"),
            ("linger.ms", "1"),
            ("allow.auto.create.topics", "false"),
            ("message.timeout.ms", &timeout),
        ];
        defaults.extend(transactional_id.map(|_| ("transaction.timeout.ms", &*timeout)));
        let mut fixed = vec![
            ("acks", "all"),
            ("enable.idempotence", "true"),
            ("delivery.report.only.error", "false"),
        ];
        fixed.extend(transactional_id.map(|id| ("transactional.id", id)));
        let answers = Answers { watch: watch.clone(), answers: Mutex::default() };
        let client = kafka
            .config(&defaults, &fixed)
            .create_with_context(answers)
            .map_err(|error| watch.explain(error))?;
        Ok(Self { client, topic: topic.to_owned() })
    }

    pub fn explain(&self, error: rdkafka::error::KafkaError) -> KafkaError {
        (0..8).for_each(|_| self.client.poll(Duration::ZERO));
        match error.rdkafka_error_code() {
            Some(Code::UnknownTopic | Code::UnknownTopicOrPartition) => KafkaError::of(
                Class::Fatal,
                format!("there is no topic {}; create it first", self.topic),
            ),
            _ => self.client.context().watch.explain(error),
        }
    }

    /// Sends the messages, and waits for each delivery report. Returns the index and error of each failed message.
    pub fn deliver<'m>(
        &self,
        messages: impl Iterator<Item = &'m Outgoing>,
    ) -> Vec<(usize, KafkaError)> {
        let (mut failed, mut sent) = (Vec::new(), 0);
        for (index, Outgoing { value, key, headers }) in messages.enumerate() {
            let mut record = BaseRecord::<[u8], [u8], _>::with_opaque_to(&self.topic, index);
            (record.payload, record.key) = (value.as_deref(), key.as_deref());
            let add = |all: OwnedHeaders, (key, value): &(String, Vec<u8>)| {
                all.insert(Header { key, value: Some(value) })
            };
            record.headers =
                (!headers.is_empty()).then(|| headers.iter().fold(OwnedHeaders::new(), add));
            loop {
                match self.client.send(record) {
                    Ok(()) => sent += 1,
                    Err((error, again)) if error.rdkafka_error_code() == Some(Code::QueueFull) => {
                        self.client.poll(Duration::from_millis(1));
                        record = again;
                        continue;
                    }
                    Err((error, _)) => failed.push((index, error)),
                }
                break;
            }
        }
        let answers = || locked(&self.client.context().answers);
        while answers().len() < sent {
            // Poll without a timeout, because a poll waits for its whole timeout even if the reports arrive sooner.
            let before = answers().len();
            self.client.poll(Duration::ZERO);
            if answers().len() == before {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        failed.extend(
            std::mem::take(&mut *answers())
                .into_iter()
                .filter_map(|(index, failure)| Some((index, failure?))),
        );
        failed.sort_by_key(|(index, _)| *index);
        failed.into_iter().map(|(index, error)| (index, self.explain(error))).collect()
    }
}
