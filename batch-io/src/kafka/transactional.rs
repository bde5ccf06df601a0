//! Writes each chunk in one Kafka transaction, which commits just before the chunk's checkpoint.
//!
//! The transaction also stores the number of records delivered so far, as the offset of the writer's own consumer
//! group. After a crash between the two commits, those records are not sent again.

use super::{
    KafkaError, ToTopic,
    error::Class,
    explain_call,
    messages::{Outgoing, Producer},
    writer::key_in,
};
use batch_core::{BoxError, Context, Destination, Position, Writer, fault::Refusal, store::Digest};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{Consumer, ConsumerGroupMetadata},
    producer::Producer as _,
};
use serde::{Deserialize, Serialize};

/// librdkafka's default for `message.max.bytes`. `OVERHEAD` allows for the fields that it adds to each message.
const LARGEST_MESSAGE: usize = 1_000_000;
const OVERHEAD: usize = 100;

/// The writer that [`ToTopic::transactional`] returns.
#[must_use]
pub struct Transactional<I> {
    plain: ToTopic<I>,
    /// The chunk's messages, each with its record's number.
    held: Vec<(u64, Outgoing)>,
    committed: Committed,
    session: Option<Session>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Committed {
    /// The transactional id, which is also the consumer group's id. Empty until the first write.
    id: String,
    has_delivered: bool,
}

struct Session {
    producer: Producer,
    group: ConsumerGroupMetadata,
    /// The number of records that Kafka has received, and a hash of the reader's position after them.
    delivered: (u64, String),
}

impl<I: 'static> Transactional<I> {
    pub(super) fn new(plain: ToTopic<I>) -> Self {
        Self { plain, held: Vec::new(), committed: Committed::default(), session: None }
    }

    /// Fences earlier producers with this id and resolves their last transaction, then reads the stored record count.
    fn connect(&self) -> Result<Session, BoxError> {
        let (ToTopic { kafka, topic, .. }, id) = (&self.plain, &*self.committed.id);
        let producer = Producer::new(kafka, topic, Some(id))?;
        producer
            .client
            .init_transactions(kafka.timeout)
            .map_err(|error| producer.explain(error))?;
        let (consumer, mut wanted) = (kafka.consumer(Some(id))?, TopicPartitionList::new());
        wanted.add_partition(topic, 0);
        let stored = consumer
            .committed_offsets(wanted, kafka.timeout)
            .map_err(|error| explain_call(&consumer, error))?;
        let stored =
            stored.find_partition(topic, 0).ok_or("Kafka has not answered for the topic")?;
        stored.error().map_err(|error| producer.explain(error))?;
        let delivered = match stored.offset() {
            Offset::Offset(records) => (records.unsigned_abs(), stored.metadata().to_owned()),
            _ if self.committed.has_delivered => {
                let problem =
                    "has expired, so Kafka cannot tell whether it has the chunk that was in flight";
                return Err(Refusal(format!("the offset of the group {id} {problem}")).into());
            }
            _ => (0, String::new()),
        };
        Ok(Session {
            producer,
            group: consumer.group_metadata().ok_or("the consumer has no group")?,
            delivered,
        })
    }

    fn transact(&self, session: &Session, records: u64, input: &str) -> Result<(), KafkaError> {
        let (Session { producer, group, delivered }, timeout) = (session, self.plain.kafka.timeout);
        let explain = |error| producer.explain(error);
        producer.client.begin_transaction().map_err(explain)?;
        let fresh = self.held.iter().filter(|(record, _)| *record > delivered.0);
        if let Some((_, error)) =
            producer.deliver(fresh.map(|(_, message)| message)).into_iter().next()
        {
            return Err(error);
        }
        let mut progress = TopicPartitionList::new();
        let mut entry = progress.add_partition(&self.plain.topic, 0);
        entry.set_metadata(input);
        entry.set_offset(Offset::Offset(records.cast_signed())).map_err(explain)?;
        producer.client.send_offsets_to_transaction(&progress, group, timeout).map_err(explain)?;
        producer.client.commit_transaction(timeout).map_err(explain)
    }
}

impl<I: 'static> Writer<I> for Transactional<I> {
    type Error = KafkaError;
    const DESTINATION: Destination = Destination::Broker;

    async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        self.committed = from.map(Position::parse).transpose()?.unwrap_or_default();
        (self.held, self.session) = (Vec::new(), None);
        Ok(())
    }

    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), KafkaError> {
        let key = key_in(context)?;
        if self.committed.id.is_empty() {
            self.committed.id = format!("batch-{}", key.writer());
        }
        let largest = self
            .plain
            .kafka
            .properties
            .get("message.max.bytes")
            .and_then(|bytes| bytes.parse().ok())
            .unwrap_or(LARGEST_MESSAGE);
        for (id, item) in key.items().into_iter().zip(items) {
            let message = self.plain.message(item)?;
            // Check the size now, because at the commit it would be too late to skip the item.
            if message.size() + OVERHEAD > largest {
                return Err(KafkaError::of(
                    Class::InvalidValue,
                    format!("its {} bytes do not fit message.max.bytes", message.size()),
                ));
            }
            self.held.push((id.record, message));
        }
        Ok(())
    }

    fn mark(&self) -> u64 {
        self.held.len() as u64
    }

    fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        self.held.truncate(mark as usize);
        Ok(())
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        // This position is stored only after `commit` has delivered the pending messages.
        let has_delivered = self.committed.has_delivered || !self.held.is_empty();
        Position::of(&Committed { has_delivered, ..self.committed.clone() })
    }

    async fn commit(&mut self, records: u64, input: Option<&Position>) -> Result<(), BoxError> {
        if self.committed.id.is_empty() {
            return Ok(());
        }
        // A failed commit drops the session, because only a new session can find out whether the transaction committed.
        let mut session = self.session.take().map_or_else(|| self.connect(), Ok)?;
        let input = Digest::of(&serde_json::to_vec(&input)?);
        if records == session.delivered.0 && input != session.delivered.1 {
            return Err(Refusal(format!(
                "Kafka has the first {records} records, and the input's are no longer the same"
            ))
            .into());
        }
        if records > session.delivered.0 {
            self.transact(&session, records, &input).inspect_err(|_| {
                _ = session.producer.client.abort_transaction(std::time::Duration::from_secs(5))
            })?;
            session.delivered = (records, input);
        }
        self.held.clear();
        (self.session, self.committed.has_delivered) = (Some(session), true);
        Ok(())
    }
}

impl<I: 'static> ToTopic<I> {
    /// Writes each item exactly once, as seen by a `read_committed` consumer. Call this after the other options.
    pub fn transactional(self) -> Transactional<I> {
        Transactional::new(self)
    }
}
