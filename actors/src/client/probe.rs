//! Attaches a link only to see how the peer answers.

use std::time::Duration;

use router_protocol::{CloseReason, types::performatives::Attach};
use tokio::{sync::oneshot, time::timeout};

use super::Dialled;
use crate::{
    amqp::link::{LinkRequest, ProbeLink},
    runtime::Peer,
};

/// A link that the peer has granted, and that carries nothing.
pub(crate) struct Probe {
    dialled: Dialled,
    pub(crate) answer: Box<Attach>,
    is_active: oneshot::Receiver<bool>,
}

impl Probe {
    pub(crate) async fn attach(peer: &Peer, attach: Attach) -> Result<Self, CloseReason> {
        let (report_answer, answer) = oneshot::channel();
        let (report_activity, is_active) = oneshot::channel();
        let request = LinkRequest {
            attach: Box::new(attach),
            start: Box::new(|context, handshake| {
                ProbeLink::start(context, &handshake, report_answer, report_activity)
            }),
        };
        let mut dialled = Dialled::connect(peer, request).await?;
        match answer.await {
            Ok(answer) => Ok(Self { dialled, answer, is_active }),
            Err(_) => Err(dialled.cause_of_end().await),
        }
    }

    /// Whether this link is its queue's active consumer. `None` if the peer does not say within
    /// `patience`. Fails if the peer ends the link meanwhile.
    pub(crate) async fn is_active(
        &mut self,
        patience: Duration,
    ) -> Result<Option<bool>, CloseReason> {
        match timeout(patience, &mut self.is_active).await {
            Ok(Ok(is_active)) => Ok(Some(is_active)),
            Ok(Err(_)) => Err(self.dialled.cause_of_end().await),
            Err(_) => Ok(None),
        }
    }

    pub(crate) async fn close(self) {
        // The probe has its results, so an error in closing does not matter.
        drop(self.dialled.close().await);
    }
}
