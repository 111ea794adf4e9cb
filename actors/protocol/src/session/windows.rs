//! A session's transfer windows (2.5.6).

use crate::{CloseReason, Condition, LinkFlow, serial::remaining, types::performatives::Flow};

/// Our outgoing window is only advice to the peer, so it is as wide as serial arithmetic allows.
pub(super) const OUTGOING_WINDOW: u32 = i32::MAX as u32;

#[derive(Debug, Clone)]
pub(super) struct Windows {
    pub(super) size: u32,
    pub(super) first_outgoing_id: u32,
    pub(super) next_incoming_id: u32,
    pub(super) next_outgoing_id: u32,
    /// Frames that the peer may still send.
    pub(super) incoming: u32,
    /// Frames that we may still send.
    pub(super) outgoing: u32,
}

impl Windows {
    pub(super) fn received_transfer(&mut self) -> Result<(), CloseReason> {
        self.incoming = self.incoming.checked_sub(1).ok_or_else(|| {
            Condition::WINDOW_VIOLATION
                .because(format!("a transfer passed the incoming window of {} frames", self.size))
        })?;
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        Ok(())
    }

    pub(super) fn sent_transfer(&mut self) {
        self.outgoing -= 1;
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
    }

    pub(super) fn received_flow(&mut self, flow: &Flow) {
        let seen = flow.next_incoming_id.unwrap_or(self.first_outgoing_id);
        self.outgoing = remaining(flow.incoming_window, seen, self.next_outgoing_id);
    }

    pub(super) fn needs_reopening(&self) -> bool {
        self.incoming <= self.size / 2
    }

    /// Builds a flow frame, which restores our full incoming window. That is safe because link
    /// credit bounds memory, not the window.
    pub(super) fn flow(&mut self, link: Option<(u32, LinkFlow)>) -> Flow {
        self.incoming = self.size;
        let state = link.map(|(_, state)| state).unwrap_or_default();
        Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: self.size,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: OUTGOING_WINDOW,
            handle: link.map(|(handle, _)| handle.into()),
            delivery_count: state.delivery_count,
            link_credit: state.link_credit,
            available: None,
            drain: state.drain,
            echo: state.echo,
            properties: None,
        }
    }
}
