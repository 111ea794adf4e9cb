//! An answer that cannot be forgotten.

use actix::{Message, Recipient};

/// Sends its message when it is dropped, even in a panic or as part of a dropped mailbox. The
/// message starts out as the failure, so a result that is lost never counts as success.
pub(crate) struct Reply<M: Message<Result = ()> + Send> {
    to: Recipient<M>,
    message: Option<M>,
}

impl<M: Message<Result = ()> + Send> Reply<M> {
    pub(crate) fn new(to: Recipient<M>, unless_amended: M) -> Self {
        Self { to, message: Some(unless_amended) }
    }

    pub(crate) fn amend(&mut self, change: impl FnOnce(&mut M)) {
        self.message.as_mut().map(change);
    }

    pub(crate) fn send(mut self, message: M) {
        self.message = Some(message);
    }
}

impl<M: Message<Result = ()> + Send> Drop for Reply<M> {
    fn drop(&mut self) {
        if let Some(message) = self.message.take() {
            self.to.do_send(message);
        }
    }
}
