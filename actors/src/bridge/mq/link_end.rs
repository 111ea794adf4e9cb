//! The MQ thread's end of the bridge's link.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

use router_protocol::{LinkInput, LinkOutput};

use crate::messages::{InputsReceived, LinkAddress, TransactionGuards, Written};

pub(super) struct LinkEnd {
    pub(super) address: LinkAddress,
    /// The link's outputs. The channel disconnects when the link has ended.
    pub(super) outputs: Receiver<Vec<LinkOutput>>,
    /// The largest message that the link accepts.
    pub(super) max_message_size: usize,
}

impl LinkEnd {
    /// Returns all pending outputs of the link, after waiting up to `patience` for the first.
    /// `None` once the link has ended.
    pub(super) fn receive(&self, patience: Duration) -> Option<Vec<LinkOutput>> {
        match self.outputs.recv_timeout(patience) {
            Ok(first) => Some(first.into_iter().chain(self.outputs.try_iter().flatten()).collect()),
            Err(RecvTimeoutError::Timeout) => Some(Vec::new()),
            Err(RecvTimeoutError::Disconnected) => None,
        }
    }

    pub(super) fn send(&self, inputs: Vec<LinkInput>) {
        self.address.inputs.do_send(InputsReceived(inputs, TransactionGuards::default()));
    }

    /// Lets the link send this many bytes more.
    pub(super) fn written(&self, bytes: usize) {
        self.address.written.iter().for_each(|link| link.do_send(Written(bytes)));
    }
}
