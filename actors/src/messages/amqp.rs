//! Messages between a connection, its sessions and their links.

use actix::Recipient;
use bytes::BytesMut;
use router_protocol::{LinkId, LinkInput, LinkOutput, SessionFrame, SessionId};

use super::TransactionGuards;
use crate::runtime::{Exit, Reply, messages};

/// Connection to session: its frames from one socket read.
pub(crate) struct FramesReceived(pub(crate) Vec<SessionFrame>, pub(crate) TransactionGuards);

/// Session to connection.
pub(crate) struct WriteFrames {
    pub(crate) session: SessionId,
    pub(crate) frames: BytesMut,
    /// How many bytes of `frames` are messages. The sending links limit those bytes through
    /// `receipts`.
    pub(crate) message_bytes: usize,
    /// Dropped once `frames` have left the router.
    pub(crate) receipts: Vec<Reply<Written>>,
}

/// Connection to link: this many bytes of its messages have been written.
pub(crate) struct Written(pub(crate) usize);

/// Session to link.
pub(crate) struct InputsReceived(pub(crate) Vec<LinkInput>, pub(crate) TransactionGuards);

/// Link to session.
pub(crate) struct SendOutputs(pub(crate) LinkId, pub(crate) Vec<LinkOutput>);

/// How a session reaches a link.
pub(crate) struct LinkAddress {
    pub(crate) inputs: Recipient<InputsReceived>,
    /// Only a link that sends messages has this.
    pub(crate) written: Option<Recipient<Written>>,
}

/// Link supervisor to session.
pub(crate) enum LinkNews {
    Started(LinkId, LinkAddress),
    /// A link on another connection has taken this link's name. Ask the peer for an echo, to see
    /// whether it is still there.
    Challenge(LinkId),
    Detach(LinkId, Exit),
}

messages!(FramesReceived, WriteFrames, Written, InputsReceived, SendOutputs, LinkNews);
