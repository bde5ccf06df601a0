//! A topic of its own for each test, and a way into it that is not batch's.

use batch::kafka::rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    producer::{FutureProducer, FutureRecord},
};
use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct TestTopic {
    pub brokers: String,
    pub name: String,
    partitions: i32,
    config: ClientConfig,
}

impl TestTopic {
    pub async fn new(partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::at(
            &std::env::var("BATCH_TEST_KAFKA").expect("BATCH_TEST_KAFKA"),
            &[],
            partitions,
            settings,
        )
        .await
    }

    pub async fn at(
        brokers: &str,
        properties: &[(&str, &str)],
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let name =
            format!("test-{}-{}", std::process::id(), NUMBER.fetch_add(1, Ordering::Relaxed));
        let mut config = ClientConfig::new();
        properties
            .iter()
            .fold(config.set("bootstrap.servers", brokers), |config, (name, value)| {
                config.set(*name, *value)
            });
        let topic = Self { brokers: brokers.to_owned(), name, partitions, config };
        let new = settings.iter().fold(
            NewTopic::new(&topic.name, partitions, TopicReplication::Fixed(1)),
            |new, (name, value)| new.set(name, value),
        );
        topic.admin().create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let probe: BaseConsumer = topic.config.create().unwrap();
        (0..partitions).for_each(|partition| {
            while probe.fetch_watermarks(&topic.name, partition, PATIENCE).is_err() {}
        });
        topic
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config.create().unwrap()
    }

    /// The values go to the partitions in turn. `None` is a tombstone.
    pub async fn produce(&self, values: impl IntoIterator<Item = Option<String>>) {
        let (producer, mut sent): (FutureProducer, _) = (self.config.create().unwrap(), Vec::new());
        for (partition, value) in (0..self.partitions).cycle().zip(values) {
            let record = FutureRecord {
                payload: value.as_ref(),
                ..FutureRecord::to(&self.name).key("key").partition(partition)
            };
            sent.push(producer.send_result(record).unwrap());
        }
        for answer in sent {
            answer.await.unwrap().unwrap();
        }
    }

    /// Drops the first partition's messages before this offset.
    pub async fn expire(&self, offset: i64) {
        self.expire_in(0, offset).await;
    }

    pub async fn expire_in(&self, partition: i32, offset: i64) {
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        self.admin().delete_records(&before, &AdminOptions::new()).await.unwrap();
    }

    /// What a `read_committed` consumer sees, a partition after another.
    pub fn values(&self) -> Vec<String> {
        let mut config = self.config.clone();
        let consumer: BaseConsumer = config
            .set("group.id", "test")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .create()
            .unwrap();
        let mut values = Vec::new();
        for partition in 0..self.partitions {
            let mut assignment = TopicPartitionList::new();
            assignment.add_partition_offset(&self.name, partition, Offset::Beginning).unwrap();
            consumer.assign(&assignment).unwrap();
            loop {
                match consumer.poll(PATIENCE).unwrap() {
                    Ok(message) => values.push(
                        String::from_utf8_lossy(message.payload().unwrap_or_default()).into_owned(),
                    ),
                    Err(KafkaError::PartitionEOF(_)) => break,
                    Err(error) => panic!("{error}"),
                }
            }
        }
        values
    }
}
