//! What a receiver asks to read, and the messages that it gets.

use bytes::{Bytes, BytesMut};
use router_protocol::{CloseReason, encoding::Sections};

use crate::{
    Fetched, HubReader, NoLocal, Selector, StoredSubscription, TemporaryAddress, Terms, Topic,
    TopicPolicy,
    bridge::Outbound,
    format::{Attempt, Format, Recipient},
};

/// Where a group starts in a partition for which it has no commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Start {
    Earliest,
    Latest,
    /// Milliseconds since the Unix epoch.
    Time(i64),
}

/// One partition, read without joining the group. Neither number is negative.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seek {
    pub partition: i128,
    pub offset: Option<i128>,
}

/// How a source's records are shared out among its receivers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SourceKind {
    /// Each receiver has whole partitions to itself.
    Partitions,
    /// The receivers compete for each record.
    Queue,
    /// A subscription that has no name. Its one link gets every record, and nothing is committed.
    Plain,
    /// A durable or shared subscription, which is a queue of the records that it selects.
    Named {
        is_durable: bool,
    },
    Temporary {
        address: TemporaryAddress,
        browses: bool,
    },
    /// The scheduler's source. It delivers each record's value once the record's wait has ended.
    Schedule,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subscription {
    pub kind: SourceKind,
    /// The source address as the client wrote it. It becomes each message's `to`.
    pub address: String,
    /// At least one, and exactly one if there is a `seek`.
    pub topics: Vec<Topic>,
    /// The Kafka consumer group. Empty if the source has none.
    pub group: String,
    pub seek: Option<Seek>,
    pub start: Option<Start>,
    /// For a named subscription, once it has been found in Kafka or made there.
    pub stored: Option<StoredSubscription>,
    pub selector: Option<Selector>,
    pub no_local: Option<NoLocal>,
    pub until_end: bool,
    pub commits: bool,
    pub metadata_as_properties: bool,
    /// Whether `address` is only a name, so that it could be taken for a sender's `to`.
    pub has_bare_address: bool,
    /// Whether to ask for a missing topic as a sender would, so that Kafka may create it.
    pub creates_topic: bool,
    /// For a bridge, whose receiver is a broker's queue.
    pub outbound: Option<Outbound>,
    /// For the reader of an Event Hubs SDK. It is a plain subscriber with a `seek`.
    pub hub: Option<HubReader>,
}

impl Subscription {
    /// A subscription that reads these topics from the start, with no filter or option.
    pub fn of(kind: SourceKind, topics: Vec<Topic>, group: String) -> Self {
        Self {
            address: String::new(),
            commits: !matches!(kind, SourceKind::Plain | SourceKind::Temporary { .. }),
            kind,
            topics,
            group,
            seek: None,
            start: Some(Start::Earliest),
            stored: None,
            selector: None,
            no_local: None,
            until_end: false,
            metadata_as_properties: false,
            has_bare_address: false,
            creates_topic: false,
            outbound: None,
            hub: None,
        }
    }

    /// What is stored of a durable or shared subscription.
    pub fn terms(&self) -> Terms {
        Terms {
            topic: self.topics[0].to_string(),
            selector: self.selector.as_ref().map(|it| it.text().to_owned()),
            no_local: self.no_local.is_some(),
        }
    }

    /// The encoded message that this link gets for a record. Its memory is split off from `out`.
    pub fn message(
        &self,
        out: &mut BytesMut,
        policy: &TopicPolicy,
        fetched: &Fetched,
        attempt: Attempt<'_>,
    ) -> Result<Bytes, CloseReason> {
        if self.kind == SourceKind::Schedule {
            return Ok(fetched.record.value.clone().unwrap_or_default());
        }
        let Self { address, has_bare_address, metadata_as_properties, .. } = self;
        let recipient = Recipient {
            address,
            has_bare_address: *has_bare_address,
            metadata_as_properties: *metadata_as_properties,
        };
        let (format, shown) = policy.format.present(fetched, policy.content_type.as_deref())?;
        format.load(out, &shown, recipient, attempt)?;
        match self.outbound {
            Some(outbound) => {
                outbound.put(&out.split().freeze()).map_err(|why| why.in_a("stored message"))
            }
            None => Ok(out.split().freeze()),
        }
    }

    /// Whether the selector and `no-local` let a record through. An unreadable record passes the
    /// selector, and is left to `on_reject`.
    pub fn selects(&self, scratch: &mut BytesMut, format: Format, fetched: &Fetched) -> bool {
        let head = self.selector.as_ref().and_then(|_| format.head(scratch, fetched));
        self.selects_with(head.as_ref(), fetched)
    }

    /// Like [`Self::selects`], with the record already loaded as `head`, so that links can share
    /// it.
    pub(crate) fn selects_with(&self, head: Option<&Sections<'_>>, fetched: &Fetched) -> bool {
        !self.no_local.as_ref().is_some_and(|it| it.hides(&fetched.record))
            && self
                .selector
                .as_ref()
                .zip(head)
                .is_none_or(|(selector, head)| selector.matches(head))
    }

    /// Whether the subscription reads this partition of its topics.
    pub fn reads(&self, partition: i32) -> bool {
        self.seek.is_none_or(|it| it.partition == partition.into())
    }

    /// Whether both subscriptions get the same encoded message for a record.
    pub(crate) fn encodes_like(&self, other: &Self) -> bool {
        match (&self.hub, &other.hub) {
            (None, None) => self.address == other.address,
            (Some(_), Some(_)) => self.tracks_last_event() == other.tracks_last_event(),
            _ => false,
        }
    }

    pub fn tracks_last_event(&self) -> bool {
        self.hub.as_ref().is_some_and(|it| it.options.tracks_last_event)
    }

    /// Whether the link is a member of the group, and so is given its partitions by Kafka.
    pub fn joins_group(&self) -> bool {
        self.commits && self.seek.is_none()
    }

    /// Whether the links compete for each record. A queue browser reads alone, and so does not.
    pub fn competes(&self) -> bool {
        self.commits && matches!(self.kind, SourceKind::Queue | SourceKind::Named { .. })
    }

    /// Whether a record that it does not select must stay for other receivers.
    pub fn leaves_unselected(&self) -> bool {
        self.commits && self.kind == SourceKind::Queue
    }

    /// Whether the router itself is the receiver, as for a bridge.
    pub fn is_own(&self) -> bool {
        self.outbound.is_some() || self.kind == SourceKind::Schedule
    }
}
