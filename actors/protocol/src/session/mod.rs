//! The session state machine (2.5): handles, delivery ids and windows.

mod input;
mod output;
mod settlement;
mod windows;

use std::collections::{HashMap, VecDeque};

use bytes::BytesMut;

use self::{
    output::Queued,
    settlement::{Dispositions, Unsettled},
    windows::{OUTGOING_WINDOW, Windows},
};
use crate::{
    CloseReason, LinkId, LinkInput, SessionId, TransactionId,
    endpoints::Endpoints,
    types::performatives::{Attach, Begin},
};

#[derive(Debug, Clone, Copy)]
pub struct SessionSettings {
    pub handle_max: u32,
    /// In transfer frames. A flow restores the full window whenever half of it is used.
    pub incoming_window: u32,
    /// Where transfer ids and delivery ids start.
    pub first_outgoing_id: u32,
}

impl SessionSettings {
    pub(crate) fn begin(&self, remote_channel: Option<u16>) -> Begin {
        Begin {
            remote_channel,
            next_outgoing_id: self.first_outgoing_id,
            incoming_window: self.incoming_window,
            outgoing_window: OUTGOING_WINDOW,
            handle_max: self.handle_max.into(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        }
    }
}

/// The session's parameters, as agreed in the two begin frames.
#[derive(Debug, Clone)]
pub struct SessionStart {
    pub id: SessionId,
    windows: Windows,
    our_handle_max: u32,
    peer_handle_max: u32,
    max_frame_size: u32,
}

impl SessionStart {
    pub(crate) fn new(
        id: SessionId,
        ours: SessionSettings,
        theirs: &Begin,
        max_frame_size: u32,
    ) -> Self {
        let windows = Windows {
            size: ours.incoming_window,
            first_outgoing_id: ours.first_outgoing_id,
            next_incoming_id: theirs.next_outgoing_id,
            next_outgoing_id: ours.first_outgoing_id,
            incoming: ours.incoming_window,
            outgoing: theirs.incoming_window,
        };
        let (our_handle_max, peer_handle_max) = (ours.handle_max, theirs.handle_max.0);
        Self { id, windows, our_handle_max, peer_handle_max, max_frame_size }
    }
}

#[derive(Debug)]
pub enum SessionEvent {
    /// The peer attached a link. The caller answers with an attach, or with [`Session::detach`].
    Attached(LinkId, Box<Attach>),
    Input(LinkId, LinkInput),
    /// Deliveries with this many bytes of payload have gone into the output.
    Framed(LinkId, usize),
    /// Work in this transaction arrived for a link or delivery that is gone, so the transaction
    /// must not commit.
    TransactionWorkLost(TransactionId),
    /// The session cannot go on, and must be ended with this reason.
    Failed(CloseReason),
}

#[derive(Debug, Default)]
struct Handle {
    /// The attach that would refuse the link. Kept until we answer the peer's attach.
    refusal: Option<Box<Attach>>,
    /// Whether the peer detached with `closed` false. We then answer the same way; any other detach
    /// of ours closes the link.
    peer_only_suspended: bool,
    /// How many of this link's frames wait for the peer's window.
    queued: usize,
}

#[derive(Debug)]
pub struct Session {
    channel: u16,
    max_frame_size: usize,
    our_handle_max: u32,
    peer_handle_max: u32,
    windows: Windows,
    handles: Endpoints<Handle>,
    /// Links that we attached and the peer has not answered, by name and whether we send.
    unanswered: HashMap<(String, bool), LinkId>,
    unsettled: Unsettled,
    dispositions: Dispositions,
    queue: VecDeque<(LinkId, Queued)>,
    output: BytesMut,
    events: VecDeque<SessionEvent>,
    failed: bool,
}

impl Session {
    pub fn new(start: SessionStart) -> Self {
        Self {
            channel: start.id.number as u16,
            max_frame_size: start.max_frame_size as usize,
            our_handle_max: start.our_handle_max,
            peer_handle_max: start.peer_handle_max,
            unsettled: Unsettled::starting_at(start.windows.first_outgoing_id),
            windows: start.windows,
            handles: Endpoints::new(),
            unanswered: HashMap::new(),
            dispositions: Dispositions::default(),
            queue: VecDeque::new(),
            output: BytesMut::new(),
            events: VecDeque::new(),
            failed: false,
        }
    }

    /// Reserves a handle for a link that we attach. `None` if there is none left.
    pub fn open_link(&mut self) -> Option<LinkId> {
        self.handles.insert(self.our_handle_max.min(self.peer_handle_max), Handle::default())
    }

    /// The number of links that are not yet detached by both sides.
    pub fn link_count(&self) -> usize {
        self.handles.len()
    }

    pub fn has_peer_detached(&mut self, link: LinkId) -> bool {
        self.handles.is_closed_there(link)
    }

    /// Whether the peer's detach has closed the link, and has not only suspended it.
    pub fn has_peer_closed(&mut self, link: LinkId) -> bool {
        self.has_peer_detached(link)
            && self.handles.open_mut(link).is_some_and(|it| !it.peer_only_suspended)
    }

    pub fn poll_event(&mut self) -> Option<SessionEvent> {
        let event = self.events.pop_front();
        if event.is_none() {
            // An idle session keeps no buffer.
            self.events = VecDeque::new();
        }
        event
    }

    fn fail(&mut self, reason: CloseReason) {
        if !std::mem::replace(&mut self.failed, true) {
            self.events.push_back(SessionEvent::Failed(reason));
        }
    }
}
