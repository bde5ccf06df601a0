//! Reads a Kafka topic up to fixed end offsets, which the checkpoint keeps.

use super::{
    Kafka, KafkaError, Message, Watch,
    error::{Class, class_of},
    explain_call,
};
use crate::{
    ReadError,
    dialect::Dialect,
    error::{Flaw, Problem},
    format::json,
};
use batch_core::{
    BoxError, Context, DynError, Fault, Position, Reader, Record,
    fault::{self, Fatal, Lens, ParseError, Refusal, Unavailable},
};
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError as Raw,
    message::{BorrowedMessage, Headers},
    types::RDKafkaErrorCode as Code,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

/// How long one poll blocks, and so how soon a stop is noticed.
const POLL: Duration = Duration::from_millis(50);

type Decode<T> = Box<dyn Fn(&[u8], &Dialect) -> Result<T, Flaw> + Send>;

/// Reads a topic up to the end offsets that it had when the step first started. The job's next
/// instance continues from those offsets.
///
/// Partitions are read one after another, so that a restart sees the messages in the same order.
#[must_use]
pub struct Topic<T> {
    kafka: Kafka,
    name: String,
    chosen: Option<Vec<i32>>,
    allows_gaps: bool,
    decode: Decode<T>,
    dialect: Dialect,
    offsets: Offsets,
    /// `None` until the first read, so that the step's retry rules cover connecting too.
    client: Option<Client>,
}

#[derive(Default, Serialize, Deserialize)]
struct Offsets {
    /// The next offset to read in each partition.
    next: BTreeMap<i32, i64>,
    ends: Option<BTreeMap<i32, i64>>,
    /// The id of the cluster that these offsets belong to.
    cluster: Option<String>,
}

struct Client {
    consumer: BaseConsumer<Watch>,

    /// The partition that is assigned, and its name in rejects.
    current: Option<(i32, Arc<str>)>,
}

/// Why a topic's next message could not be read.
#[derive(Debug, thiserror::Error)]
pub enum TopicError {
    /// The message's value is bad.
    #[error(transparent)]
    Record(ParseError),
    /// The topic could not be read. No single message is at fault.
    #[error("{0}")]
    Input(#[source] BoxError),
}

impl Fault for TopicError {
    type Wraps = (ParseError, (Unavailable, ()));

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self {
            Self::Record(error) => error,
            Self::Input(_) => Fatal::class(),
        })
    }
}

inventory::submit!(Lens::of::<TopicError, _>());

impl Kafka {
    /// A reader of messages whose values are JSON.
    pub fn topic<T: DeserializeOwned + 'static>(&self, name: &str) -> Topic<T> {
        self.reader(name, Box::new(json::decode))
    }

    /// A reader of messages whose values `decode` parses. An error from `decode` becomes a `ParseError`.
    pub fn topic_with<T>(
        &self,
        name: &str,
        decode: impl Fn(&[u8]) -> Result<T, BoxError> + Send + 'static,
    ) -> Topic<T> {
        self.reader(
            name,
            Box::new(move |value, _| {
                decode(value).map_err(|error| Problem::Value(fault::describe(&*error)).into())
            }),
        )
    }

    fn reader<T>(&self, name: &str, decode: Decode<T>) -> Topic<T> {
        let (chosen, allows_gaps, dialect, offsets, client) = Default::default();
        Topic {
            kafka: self.clone(),
            name: name.to_owned(),
            chosen,
            allows_gaps,
            decode,
            dialect,
            offsets,
            client,
        }
    }
}

impl<T> Topic<T> {
    /// Reads only these partitions.
    pub fn partitions(self, partitions: impl IntoIterator<Item = i32>) -> Self {
        Self { chosen: Some(partitions.into_iter().collect()), ..self }
    }

    /// Continues from the oldest remaining message if messages have expired before they were read.
    /// By default, the step refuses to run.
    pub fn allow_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    fn connect(&mut self) -> Result<Client, BoxError> {
        let (name, timeout) = (&self.name, self.kafka.timeout);
        let consumer = self.kafka.consumer(None)?;
        let explain = |error| explain_call(&consumer, error);
        let metadata = consumer.fetch_metadata(Some(name), timeout).map_err(explain)?;
        let present: Vec<_> = metadata
            .topics()
            .iter()
            .flat_map(|topic| topic.partitions())
            .map(|partition| partition.id())
            .collect();
        match metadata.topics().first().and_then(|topic| topic.error()).map(Code::from) {
            Some(Code::UnknownTopicOrPartition) => {
                return Err(format!("there is no topic {name}").into());
            }
            Some(code) => return Err(explain(Raw::MetadataFetch(code)).into()),
            None => {}
        }
        if let Some(cluster) = consumer.client().fetch_cluster_id(timeout)
            && *self.offsets.cluster.get_or_insert_with(|| cluster.clone()) != cluster
        {
            let problem = format!(
                "the stored offsets of {name} are another cluster's; to read this one from its oldest message, rename the step"
            );
            return Err(Refusal(problem).into());
        }
        let (frozen, mut ends) = (self.offsets.ends.as_ref(), BTreeMap::new());
        for partition in frozen
            .map(|ends| ends.keys().copied().collect())
            .or(self.chosen.clone())
            .unwrap_or(present.clone())
        {
            if !present.contains(&partition) {
                return Err(format!("the topic {name} has no partition {partition}").into());
            }
            let (oldest, end) =
                consumer.fetch_watermarks(name, partition, timeout).map_err(explain)?;
            let next = self.offsets.next.entry(partition).or_insert(oldest);
            let own_end =
                frozen.and_then(|ends| ends.get(&partition)).map_or(end, |frozen| *frozen);
            if end < own_end.max(*next) {
                let problem = format!(
                    "{name}[{partition}] ends at offset {end}, before what has been seen of it; it may be a new topic of that name"
                );
                return Err(Refusal(problem).into());
            }
            if *next < oldest.min(own_end) && !self.allows_gaps {
                let problem = format!(
                    "{name}[{partition}] has lost offsets {next} to {} before they were read",
                    oldest - 1
                );
                return Err(Refusal(format!(
                    "{problem}; to go on without them, call `.allow_gaps()` on the reader"
                ))
                .into());
            }
            *next = oldest.min(own_end).max(*next);
            ends.insert(partition, own_end);
        }
        self.offsets.ends = Some(ends);
        Ok(Client { consumer, current: None })
    }

    /// Assigns the first partition that has unread messages, and returns its end offset.
    fn assign(&mut self) -> Result<Option<i64>, BoxError> {
        if self.client.is_none() {
            self.client = Some(self.connect()?);
        }
        let (Some(client), Some(ends), next) =
            (&mut self.client, &self.offsets.ends, &self.offsets.next)
        else {
            return Ok(None);
        };
        let first = client.current.as_ref().map_or(0, |(partition, _)| *partition);
        let Some((&partition, &end)) =
            ends.range(first..).find(|(partition, end)| next[partition] < **end)
        else {
            return Ok(None);
        };
        if client.current.as_ref().is_none_or(|(current, _)| *current != partition) {
            let mut assignment = TopicPartitionList::new();
            let assigned = assignment.add_partition_offset(
                &self.name,
                partition,
                Offset::Offset(next[&partition]),
            );
            assigned
                .and_then(|()| client.consumer.assign(&assignment))
                .map_err(|error| client.consumer.context().explain(error))?;
            client.current = Some((partition, format!("{}[{partition}]", self.name).into()));
        }
        Ok(Some(end))
    }

    async fn next(
        &mut self,
        record: &mut Record<'_>,
    ) -> Result<Option<Result<Message<T>, ReadError>>, BoxError> {
        let mut silent_since = None;
        while let Some(end) = self.assign()?
            && let Some(Client { consumer, current: Some((partition, name)) }) = &self.client
        {
            let wait = if silent_since.is_some() { POLL } else { Duration::ZERO };
            let mut has_expired = false;
            let reached = match consumer.poll(wait) {
                Some(Ok(message))
                    if message.partition() == *partition && message.offset() < end =>
                {
                    self.offsets.next.insert(*partition, message.offset() + 1);
                    record.source(name);
                    record.keep(
                        message.payload().unwrap_or_default(),
                        u64::try_from(message.offset()).ok(),
                    );
                    return Ok(Some(self.decoded(&message)));
                }
                Some(Ok(message)) => Some(message.partition()),
                // The last offsets may have no messages, because they are transaction markers or were compacted.
                Some(Err(Raw::PartitionEOF(ended))) => Some(ended),
                // Messages have expired while we were reading. Reconnecting refuses the gap, or
                // skips it if gaps are allowed.
                Some(Err(Raw::MessageConsumption(Code::AutoOffsetReset))) => {
                    has_expired = true;
                    None
                }
                Some(Err(error))
                    if error.rdkafka_error_code().map(class_of) != Some(Class::Unavailable) =>
                {
                    return Err(consumer.context().explain(error).into());
                }
                Some(Err(_)) | None => None,
            };
            if reached == Some(*partition) {
                self.offsets.next.insert(*partition, end);
                silent_since = None;
            } else if silent_since.get_or_insert_with(Instant::now).elapsed() > self.kafka.timeout {
                let silence: KafkaError =
                    consumer.context().explain(Raw::MessageConsumption(Code::OperationTimedOut));
                return Err(silence.into());
            } else if has_expired {
                self.client = None;
            } else if !wait.is_zero() {
                tokio::task::yield_now().await;
            }
        }
        Ok(None)
    }

    fn decoded(&self, message: &BorrowedMessage<'_>) -> Result<Message<T>, ReadError> {
        let decode =
            |value| (self.decode)(value, &self.dialect).map_err(|flaw| flaw.in_record(None, value));
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        let headers =
            headers.map(|header| (header.key.to_owned(), header.value.map(<[u8]>::to_vec)));
        // rdkafka panics if a header's name is not UTF-8, and offers no other way to read the name.
        let headers = catch_unwind(AssertUnwindSafe(|| headers.collect())).map_err(|_| {
            let flaw = Flaw::from(Problem::Value(
                "the name of one of its headers is not UTF-8".to_owned(),
            ));
            flaw.in_record(None, message.payload().unwrap_or_default())
        })?;
        Ok(Message {
            value: message.payload().map(decode).transpose()?,
            key: message.key().map(<[u8]>::to_vec),
            headers,
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
        })
    }
}

impl<T: Send + 'static> Reader for Topic<T> {
    type Item = Message<T>;
    type Error = TopicError;

    fn name(&self) -> String {
        self.name.clone()
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        let parse = |position: Option<&Position>| {
            position.map(Position::parse::<Offsets>).transpose().map(Option::unwrap_or_default)
        };
        (self.client, self.offsets, self.dialect) =
            (None, parse(from)?, Dialect::of(context.settings().clone())?);
        // Another instance may have read further since this instance's checkpoint.
        let bookmark = parse(context.bookmark())?;
        self.offsets.cluster = self.offsets.cluster.take().or(bookmark.cluster);
        for (partition, offset) in bookmark.next {
            self.offsets
                .next
                .entry(partition)
                .and_modify(|own| *own = offset.max(*own))
                .or_insert(offset);
        }
        Ok(())
    }

    async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<Message<T>, TopicError>> {
        Some(match self.next(record).await.transpose()? {
            Ok(Ok(message)) => Ok(message),
            Ok(Err(ReadError::Record(bad))) => Err(TopicError::Record(bad)),
            Ok(Err(ReadError::Input(problem))) | Err(problem) => Err(TopicError::Input(problem)),
        })
    }

    /// A position includes the end offsets, so the first call has to fetch them from the brokers.
    fn position(&mut self) -> Result<Position, BoxError> {
        if self.offsets.ends.is_none() {
            self.assign()?;
        }
        Position::of(&self.offsets)
    }

    fn bookmark(&self) -> Option<String> {
        Some(format!("topic {}", self.name))
    }

    fn shares_lines(&self) -> bool {
        true
    }

    fn may_be_interrupted(&self) -> bool {
        true
    }
}
