//! Sends a stream of messages, as the source of an egress link.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use router_protocol::{
    Outcome, attach,
    types::{
        definitions::Role,
        messaging::{Source, Target},
    },
};
use router_routing::{Offer, Settlement};
use tokio::sync::{mpsc, oneshot};

use super::{ClientError, Dialled, Peer, mailbox};
use crate::{
    link::{EgressLink, LinkRequest},
    messages::{Allowance, Child, Demand, Exit, SourceEvent, SourceLink, Totals},
};

/// Sends every encoded message from `messages` to `address`. `settled` gets each one's number,
/// counted from 0, with its outcome. A message that it has not been told of may or may not have
/// arrived.
pub async fn send(
    peer: &Peer,
    address: &str,
    messages: mpsc::Receiver<Bytes>,
    settled: impl FnMut(u64, Outcome),
) -> Result<(), ClientError> {
    let (hand_over, link) = oneshot::channel();
    let target = Target::builder().address(address).build();
    let request = LinkRequest {
        attach: Box::new(attach::request("send", Role::Sender, Source::default(), target)),
        start: Box::new(|port, handshake| {
            EgressLink::start(port, handshake, |link| drop(hand_over.send(link)))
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
    link.events.do_send(SourceEvent::Started { demands, child: Child::new(stops) });
    link.events.do_send(SourceEvent::Ready);

    let (mut allowance, mut offered) = (Allowance::default(), Totals::default());
    let (mut unsettled, mut unsent) = (BTreeMap::new(), BTreeSet::new());
    let (mut taken, mut has_more, mut is_exhausted) = (0, true, false);
    loop {
        let has_room = allowance.left(offered).has_room() && unsent.is_empty();
        tokio::select! {
            // The last outcomes come before the stop, and must not be left unread.
            biased;
            Some(demand) = demanded.recv() => {
                allowance = demand.allowance;
                for (tag, settlement) in demand.settlements {
                    match settlement {
                        Settlement::Outcome(outcome) => {
                            unsettled.remove(&tag);
                            settled(tag, outcome);
                        }
                        Settlement::Unsent => _ = unsent.insert(tag),
                    }
                }
            }
            _ = stopped.recv() => return link.guard.set_exit(Exit::Clean),
            message = messages.recv(), if has_more && has_room => {
                has_more = message.is_some();
                let room = allowance.left(offered).messages as usize;
                let ready = std::iter::from_fn(|| messages.try_recv().ok());
                for message in message.into_iter().chain(ready).take(room) {
                    unsettled.insert(taken, message);
                    unsent.insert(taken);
                    taken += 1;
                }
            }
        }
        let mut offers = Vec::new();
        while allowance.left(offered).has_room()
            && let Some(tag) = unsent.pop_first()
        {
            let offer = Offer { tag, message: unsettled[&tag].clone() };
            offered.add(offer.message.len());
            offers.push(offer);
        }
        let drained = allowance.drain.take_if(|_| unsent.is_empty());
        if !offers.is_empty() || drained.is_some() {
            link.events.do_send(SourceEvent::Offered { offers, drained });
        }
        if !has_more && unsettled.is_empty() && !std::mem::replace(&mut is_exhausted, true) {
            link.events.do_send(SourceEvent::Exhausted);
        }
    }
}
