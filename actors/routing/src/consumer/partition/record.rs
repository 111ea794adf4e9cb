//! A record that has been read and is not finished.

use std::time::Instant;

use crate::{DeliveryCounts, Fetched, dead_letter::Cause};

/// What an open record counts against a budget, apart from its body.
pub(in crate::consumer) const OVERHEAD_BYTES: usize = size_of::<OpenRecord>() + 64;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::consumer) enum Stage {
    Waiting,
    /// Offered to this link under this delivery tag, and not yet settled.
    Sent {
        link: u64,
        tag: u64,
    },
    /// Refused. Whether to dead-letter, skip or keep it is decided once its body is fetched again.
    Refused(Box<Cause>),
    /// Its dead letter is being written, under this ticket.
    Disposing {
        ticket: u64,
    },
}

#[derive(Debug)]
pub(in crate::consumer) struct OpenRecord {
    pub(in crate::consumer) stage: Stage,
    /// `None` if it was dropped after sending, to save memory.
    body: Option<Box<Fetched>>,
    /// The body's size in bytes, remembered even after the body is dropped.
    pub(in crate::consumer) body_weight: usize,
    /// In a queue: whether a missing body is left in Kafka until the record's turn comes.
    pub(in crate::consumer) is_parked: bool,
    /// The offset just after the previous record. The offsets from there to this record hold no
    /// records, and are finished together with it.
    pub(super) covers_from: i64,
    /// In a queue: the hash of the record's key or `group-id`, which decides its ordering.
    pub(in crate::consumer) key: Option<u64>,
    /// When it was written to Kafka, in Unix milliseconds.
    pub(in crate::consumer) timestamp: Option<i64>,
    pub(in crate::consumer) taken: Instant,
    pub(in crate::consumer) counts: DeliveryCounts,
    /// How often links have given the record back. This sets its redelivery delay.
    pub(in crate::consumer) returns: u32,
    /// In a queue: the link that last gave the record back, unless that was a failed delivery.
    pub(in crate::consumer) released_by: Option<u64>,
    pub(in crate::consumer) due: Option<Instant>,
    /// The annotations that `modified` outcomes have added, as an encoded map. Empty if none.
    pub(in crate::consumer) annotations: Box<[u8]>,
}

/// What a record contributes to its partition's totals and offset sets.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub(super) weight: usize,
    pub(super) annotation_bytes: usize,
    pub(super) is_waiting: bool,
    pub(super) has_body: bool,
    pub(super) is_sent: bool,
    pub(super) is_counted: bool,
    pub(super) needs_body: bool,
}

impl OpenRecord {
    pub(super) fn new(
        fetched: Fetched,
        covers_from: i64,
        counts: DeliveryCounts,
        taken: Instant,
    ) -> Self {
        Self {
            stage: Stage::Waiting,
            body_weight: fetched.record.weight(),
            is_parked: false,
            covers_from,
            key: None,
            timestamp: fetched.timestamp,
            released_by: None,
            body: Some(Box::new(fetched)),
            taken,
            counts,
            returns: 0,
            due: None,
            annotations: Box::default(),
        }
    }

    pub(in crate::consumer) fn body(&self) -> Option<&Fetched> {
        self.body.as_deref()
    }

    pub(in crate::consumer) fn set_body(&mut self, body: Option<Fetched>) {
        self.body = body.map(Box::new);
    }

    pub(super) fn summary(&self) -> Summary {
        Summary {
            weight: OVERHEAD_BYTES
                + self.body_weight * usize::from(self.body.is_some())
                + self.annotations.len(),
            annotation_bytes: self.annotations.len(),
            is_waiting: matches!(self.stage, Stage::Waiting),
            has_body: self.body.is_some(),
            is_sent: matches!(self.stage, Stage::Sent { .. }),
            is_counted: self.counts != DeliveryCounts::default(),
            needs_body: self.body.is_none()
                && match self.stage {
                    Stage::Waiting => !self.is_parked,
                    Stage::Refused(_) => true,
                    Stage::Sent { .. } | Stage::Disposing { .. } => false,
                },
        }
    }
}
