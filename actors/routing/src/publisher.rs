//! Marks records with their sender, for subscribers that ask for `no-local`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Record, names::PUBLISHER_HEADER};

/// The length of the connection's number in the header, including the space after it.
const CONNECTION_BYTES: usize = 17;

/// A connection's identity as a sender. Most records need no publisher header, and get none.
#[derive(Debug)]
pub struct Publisher {
    connection: u64,
    /// The connection's number in hex, a space, and the client id if there is one.
    mark: String,
    has_no_local_link: AtomicBool,
}

/// Whose messages a subscriber does not want.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NoLocal {
    Connection(u64),
    ClientId(String),
}

impl Publisher {
    /// `connection` must be unique among the connections of all copies of the router.
    pub fn new(connection: u64, client_id: Option<&str>) -> Self {
        let mark = format!("{connection:016x} {}", client_id.unwrap_or_default());
        Self { connection, mark, has_no_local_link: false.into() }
    }

    /// Returns the filter that hides this connection's records, and marks them all from now on.
    pub(crate) fn exclude_own(&self) -> NoLocal {
        self.has_no_local_link.store(true, Relaxed);
        NoLocal::Connection(self.connection)
    }

    /// Adds the publisher header if a subscriber may need it. With a client id, every record for a
    /// topic is marked, because a durable subscriber with that id may be offline.
    pub(crate) fn mark(&self, record: &mut Record, is_for_topic: impl FnOnce() -> bool) {
        if self.has_no_local_link.load(Relaxed)
            || (self.mark.len() > CONNECTION_BYTES && is_for_topic())
        {
            record.headers.add(PUBLISHER_HEADER, &self.mark);
        }
    }
}

impl NoLocal {
    pub(crate) fn hides(&self, record: &Record) -> bool {
        let mark =
            record.header(PUBLISHER_HEADER).and_then(|it| it.split_at_checked(CONNECTION_BYTES));
        mark.is_some_and(|(connection, client_id)| match self {
            Self::Connection(own) => connection == format!("{own:016x} ").as_bytes(),
            Self::ClientId(own) => client_id == own.as_bytes(),
        })
    }
}
