//! Sends a stream of messages, as the source of an egress link.

use bytes::Bytes;
use router_protocol::{
    CloseReason, Outcome, attach,
    types::{
        definitions::Role,
        messaging::{Source, Target},
    },
};
use router_routing::Offer;
use tokio::sync::{mpsc, oneshot};

use super::{Dialled, Peer, mailbox};
use crate::{
    amqp::link::{EgressLink, LinkRequest},
    messages::{Allowance, Demand, LinkEnded, SourceEvent, SourceLink},
    runtime::{Exit, Reply, Totals},
};

/// Sends every encoded message from `messages` to `address`. `settled` gets each one's
/// number, counted from 0, with its outcome. A message that is never reported to
/// `settled` may or may not have arrived.
pub async fn send(
    peer: &Peer,
    address: &str,
    messages: mpsc::Receiver<Bytes>,
    settled: impl FnMut(u64, Outcome),
) -> Result<(), CloseReason> {
    let (hand_over, link) = oneshot::channel();
    let target = Target::builder().address(address).build();
    let source = Source { outcomes: Some(attach::every_outcome()), ..Source::default() };
    let request = LinkRequest {
        attach: Box::new(attach::request("send", Role::Sender, source, target)),
        start: Box::new(|context, handshake| {
            EgressLink::start(context, handshake, |link| drop(hand_over.send(link)))
        }),
    };
    let mut dialled = Dialled::connect(peer, request).await?;
    let feed = async {
        if let Ok(link) = link.await {
            feed(link, messages, settled).await;
        }
    };
    tokio::join!(feed, dialled.closed()).1
}

async fn feed(
    mut link: SourceLink,
    mut messages: mpsc::Receiver<Bytes>,
    mut settled: impl FnMut(u64, Outcome),
) {
    let ((demands, mut demanded), (stops, mut stopped)) = (mailbox::<Demand>(), mailbox());
    let attachment = Reply::new(stops, LinkEnded::new(link.status.id));
    link.events.do_send(SourceEvent::Started { demands, participant: None, attachment });
    link.events.do_send(SourceEvent::Ready);

    let (mut allowance, mut offered) = (Allowance::default(), Totals::default());
    let (mut outcomes, mut has_more) = (0, true);
    loop {
        let mut offers = Vec::new();
        tokio::select! {
            // The last outcomes come before the stop, and must not be left unread.
            biased;
            Some(demand) = demanded.recv() => {
                allowance = demand.allowance;
                outcomes += demand.settlements.len() as u64;
                demand.settlements.into_iter().for_each(|(tag, outcome)| settled(tag, outcome));
            }
            _ = stopped.recv() => return link.guard.set_exit(Exit::Clean),
            first = messages.recv(), if has_more && allowance.left(offered).has_room() => {
                has_more = first.is_some();
                let mut next = first;
                while let Some(message) = next {
                    let tag = offered.messages;
                    offered.add(message.len());
                    offers.push(Offer { tag, message });
                    next = allowance.left(offered).has_room().then(|| messages.try_recv().ok()).flatten();
                }
            }
        }
        let drained = allowance.drain.take_if(|_| messages.is_empty());
        if !offers.is_empty() || drained.is_some() {
            link.events.do_send(SourceEvent::Offered { offers, drained });
        }
        if !has_more && outcomes == offered.messages {
            link.events.do_send(SourceEvent::Exhausted);
        }
    }
}
