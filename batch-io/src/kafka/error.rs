//! Sorts Kafka's failures into the built-in classes, by their codes.

use batch_core::{
    DynError, Fault,
    fault::{Fatal, InvalidValue, Lens, Rejected, Unavailable},
};
use rdkafka::{error::KafkaError as Raw, types::RDKafkaErrorCode as Code};

/// Why Kafka could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct KafkaError {
    message: String,
    class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    InvalidValue,
    Rejected,
    Unavailable,
    Fatal,
}

impl KafkaError {
    pub(super) fn of(class: Class, message: impl ToString) -> Self {
        Self { message: message.to_string(), class }
    }

    /// Classifies an error. `last` is the client's most recent connection error.
    pub(super) fn new(error: Raw, last: Option<(Code, String)>) -> Self {
        // rdkafka's own message includes the property's value, which may be a secret.
        if let Raw::ClientConfig(_, _, property, _) = &error {
            return Self::of(
                Class::Fatal,
                format!("librdkafka has no property `{property}`, or does not take its value"),
            );
        }
        let class = match &error {
            Raw::Transaction(failed) if failed.is_fatal() => Class::Fatal,
            Raw::Transaction(failed) if failed.is_retriable() => Class::Unavailable,
            _ => error.rdkafka_error_code().map_or(Class::Fatal, class_of),
        };
        match last.filter(|_| class == Class::Unavailable) {
            Some((Code::Authentication | Code::SSL, reason)) => {
                Self::of(Class::Fatal, format!("Kafka refuses the connection: {reason}"))
            }
            Some((_, reason)) => Self::of(class, format!("Kafka: {error}: {reason}")),
            None => Self::of(class, format!("Kafka: {error}")),
        }
    }

    pub(super) fn may_pass(&self) -> bool {
        self.class == Class::Unavailable
    }
}

/// The class of an error code. A timeout counts as `Unavailable`, since no item caused it.
pub(super) fn class_of(code: Code) -> Class {
    use Code::*;
    match code {
        MessageSizeTooLarge | MessageBatchTooLarge | InvalidTimestamp => Class::InvalidValue,
        InvalidRecord | InvalidMessage => Class::Rejected,
        BrokerTransportFailure
        | Resolve
        | AllBrokersDown
        | MessageTimedOut
        | OperationTimedOut
        | TimedOutQueue
        | QueueFull
        | WaitingForCoordinator
        | RequestTimedOut
        | LeaderNotAvailable
        | NotLeaderForPartition
        | BrokerNotAvailable
        | ReplicaNotAvailable
        | NetworkException
        | CoordinatorLoadInProgress
        | CoordinatorNotAvailable
        | NotCoordinator
        | NotEnoughReplicas
        | NotEnoughReplicasAfterAppend
        | KafkaStorageError
        | ConcurrentTransactions
        | OffsetNotAvailable
        | UnstableOffsetCommit
        | FencedLeaderEpoch
        | UnknownLeaderEpoch
        | PurgeQueue
        | PurgeInflight => Class::Unavailable,
        _ => Class::Fatal,
    }
}

impl Fault for KafkaError {
    type Wraps = (InvalidValue, (Rejected, (Unavailable, ())));

    fn wrapped(&self) -> Option<&DynError> {
        Some(match self.class {
            Class::InvalidValue => &InvalidValue,
            Class::Rejected => &Rejected,
            Class::Unavailable => &Unavailable,
            Class::Fatal => Fatal::class(),
        })
    }
}

inventory::submit!(Lens::of::<KafkaError, _>());
