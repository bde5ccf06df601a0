//! Writes items to a Kafka topic, at least once.

use super::{
    Kafka, KafkaError,
    error::Class,
    messages::{Outgoing, Producer},
};
use crate::format::json::encode;
use batch_core::{BoxError, Context, Destination, IdempotencyKey, ItemId, Position, Writer, fault};
use serde::Serialize;
use std::collections::HashSet;

type Of<I> = Box<dyn Fn(&I) -> Vec<u8> + Send>;
type Value<I> = Box<dyn Fn(&I) -> Result<Option<Vec<u8>>, BoxError> + Send>;

/// Writes each item as a message, at least once. A chunk commits only when all its messages are acknowledged.
#[must_use]
pub struct ToTopic<I> {
    pub(super) kafka: Kafka,
    pub(super) topic: String,
    value: Value<I>,
    key: Option<Of<I>>,
    headers: Vec<(String, Of<I>)>,
    producer: Option<Producer>,
    /// The items of the current chunk that need not be sent again while the engine searches for a bad item.
    acknowledged: HashSet<ItemId>,
    first_failed: Option<usize>,
}

impl Kafka {
    /// A writer of items as JSON.
    pub fn to_topic<I: Serialize + 'static>(&self, topic: &str) -> ToTopic<I> {
        self.to_topic_with(topic, |item| Ok(Some(encode(item)?)))
    }

    /// A writer whose messages' values are what `value` returns. `None` is a tombstone.
    pub fn to_topic_with<I>(
        &self,
        topic: &str,
        value: impl Fn(&I) -> Result<Option<Vec<u8>>, BoxError> + Send + 'static,
    ) -> ToTopic<I> {
        let (key, headers, producer, acknowledged, first_failed) = Default::default();
        ToTopic {
            kafka: self.clone(),
            topic: topic.to_owned(),
            value: Box::new(value),
            key,
            headers,
            producer,
            acknowledged,
            first_failed,
        }
    }
}

impl<I: 'static> ToTopic<I> {
    /// Gives each message a key, which also picks its partition.
    pub fn key<K: Into<Vec<u8>>>(self, of: impl Fn(&I) -> K + Send + 'static) -> Self {
        Self { key: Some(Box::new(move |item| of(item).into())), ..self }
    }

    /// Gives each message a header.
    pub fn header<V: Into<Vec<u8>>>(
        mut self,
        name: &str,
        of: impl Fn(&I) -> V + Send + 'static,
    ) -> Self {
        self.headers.push((name.to_owned(), Box::new(move |item| of(item).into())));
        self
    }

    /// Sends these items without a value, which deletes their key from a compacted topic.
    pub fn tombstone_if(self, is_gone: impl Fn(&I) -> bool + Send + 'static) -> Self {
        let value = self.value;
        Self {
            value: Box::new(move |item| if is_gone(item) { Ok(None) } else { value(item) }),
            ..self
        }
    }

    pub(super) fn message(&self, item: &I) -> Result<Outgoing, KafkaError> {
        let value = (self.value)(item)
            .map_err(|error| KafkaError::of(Class::InvalidValue, fault::describe(&*error)))?;
        let headers = self.headers.iter().map(|(name, of)| (name.clone(), of(item))).collect();
        Ok(Outgoing { value, key: self.key.as_ref().map(|of| of(item)), headers })
    }
}

pub(super) fn key_in<'c>(context: &Context<'c>) -> Result<&'c IdempotencyKey, KafkaError> {
    context.get().map_err(|error| KafkaError::of(Class::Fatal, error))
}

impl<I: 'static> Writer<I> for ToTopic<I> {
    type Error = KafkaError;
    const DESTINATION: Destination = Destination::External;

    async fn write(&mut self, items: &[I], context: &Context<'_>) -> Result<(), KafkaError> {
        let (ids, mut unsent) = (key_in(context)?.items(), Vec::new());
        for (index, item) in
            items.iter().enumerate().filter(|(index, _)| !self.acknowledged.contains(&ids[*index]))
        {
            self.first_failed = Some(index);
            unsent.push((index, self.message(item)?));
        }
        let producer = self
            .producer
            .take()
            .map_or_else(|| Producer::new(&self.kafka, &self.topic, None), Ok)?;
        let failed = producer.deliver(unsent.iter().map(|(_, message)| message));
        let is_failed = |nth: &usize| failed.binary_search_by_key(nth, |(nth, _)| *nth).is_ok();
        // If an earlier message with the same key has failed, this message is sent again after it,
        // to keep the key's order.
        let mut overtaken = HashSet::new();
        for (nth, (index, message)) in unsent.iter().enumerate() {
            if is_failed(&nth) {
                overtaken.extend(&message.key);
            } else if message.key.as_ref().is_none_or(|key| !overtaken.contains(key)) {
                self.acknowledged.insert(ids[*index]);
            }
        }
        // After a timeout, an idempotent producer may be unusable.
        self.producer =
            Some(producer).filter(|_| failed.iter().all(|(_, error)| !error.may_pass()));
        let Some((nth, error)) = failed.into_iter().next() else { return Ok(()) };
        self.first_failed = Some(unsent[nth].0);
        Err(error)
    }

    fn suspect(&self, _: &KafkaError) -> Option<usize> {
        self.first_failed
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        self.acknowledged.clear();
        Ok(Position::default())
    }
}
