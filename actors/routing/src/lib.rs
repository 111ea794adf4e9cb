//! I/O-free decisions between AMQP messages and Kafka records: where a message goes, how it is
//! stored, what a receiver reads, and when a record is finished.

mod access;
mod address;
pub mod avro;
pub mod bridge;
mod commit_note;
mod consumer;
pub mod dead_letter;
mod filter;
pub mod format;
pub mod hub;
mod hub_reader;
mod json_text;
mod key;
mod named;
pub mod names;
mod own_topic;
mod partitioner;
mod policy;
mod publisher;
mod record;
mod resolver;
mod route;
mod schedule;
mod scopes;
mod selector;
mod source;
mod subscription;
mod temporary;
mod topic;

pub use access::{Permissions, Principal};
pub use address::{SendAddress, check_length};
pub use commit_note::{
    CommitNote, CountRun, DeliveryCounts, MAX_NOTE_BYTES, StoredCommit, StoredCommits,
};
pub use consumer::*;
pub use hub_reader::{HubReader, LastEvent, ReaderOptions};
pub use named::{StoredSubscription, Terms};
pub use own_topic::OwnTopic;
pub use partitioner::{Partitioner, Spread};
pub use policy::{
    BinaryKeys, DeadLetterTopic, DestinationKind, KeyField, OnReject, Policies, TopicPolicy,
};
pub use publisher::{NoLocal, Publisher};
pub use record::{Addressed, Fetched, Header, Headers, Placement, Record};
pub use resolver::{HubResolver, Node, Resolution, Resolver};
pub use route::{Addresser, Routed, SendRules};
pub use schedule::Delayed;
pub use scopes::Scopes;
pub use selector::Selector;
pub use subscription::{Seek, SourceKind, Start, Subscription};
pub use temporary::{Ownership, TemporaryAddress};
pub use topic::{Offsets, Topic, TopicId, TopicIds, TopicPartition};
