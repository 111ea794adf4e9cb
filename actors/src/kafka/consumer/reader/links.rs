//! How a reader admits and ends links and temporary queues, and takes credit and outcomes.

use std::{sync::Arc, time::Instant};

use actix::{AsyncContext, Context, Handler};
use router_protocol::{CloseReason, Condition, Outcome};
use router_routing::{
    Allowed, DestinationKind, EndedBy, LinkKey, Offsets, SourceKind, Subscription,
    names::KAFKA_COMMIT,
};

use super::Reader;
use crate::{
    messages::{
        Demand, Ending, LinkEnded, OpenSource, OpenTemporary, Participant, Prepared, Resolve,
        SourceEvent, SourceLink, TemporaryEnded,
    },
    runtime::{Exit, QuotaPermit, Reply, messages},
    telemetry::{Listed, Presence},
};

/// From the supervisor: a new link or temporary queue to serve.
pub(in crate::kafka::consumer) enum Newcomer {
    Link(OpenSource, QuotaPermit),
    Temporary(OpenTemporary),
}

messages!(Newcomer);

pub(super) struct Attached {
    pub(super) link: SourceLink,
    pub(super) subscription: Arc<Subscription>,
    /// Whether the link has been told that it may attach.
    pub(super) is_ready: bool,
    /// How many offers the link may have sent. After its last `Demand`, how many it did send.
    sent_at_most: u64,
    _permit: QuotaPermit,
}

pub(super) struct Temporary {
    links: Vec<LinkKey>,
    _lost: Reply<TemporaryEnded>,
    _listed: (Listed<()>, Presence),
}

impl Reader {
    pub(super) fn send(&self, key: LinkKey, event: SourceEvent) {
        if let Some(attached) = self.links.get(&key) {
            attached.link.events.do_send(event);
        }
    }

    pub(super) fn admit_link(&mut self, key: LinkKey, starts: &Offsets) {
        let Some(attached) = self.links.get_mut(&key) else { return };
        if let SourceKind::Temporary { address, .. } = &attached.subscription.kind {
            let Some(temporary) = self.temporaries.get_mut(address) else {
                let gone = address.gone();
                return self.end_link(key, Exit::Failed(gone), EndedBy::Router);
            };
            temporary.links.push(key);
        }
        self.fanout.add_link(key, Arc::clone(&attached.subscription), starts);
        attached.is_ready = true;
        attached.link.status.activity().member.clone_from(&self.idle_status);
        attached.link.events.do_send(SourceEvent::Ready);
    }

    pub(super) fn admit_temporary(
        &mut self,
        open: OpenTemporary,
        ends: &Offsets,
        ctx: &mut Context<Self>,
    ) {
        let OpenTemporary { address, opened, lost, .. } = open;
        if address.kind() == DestinationKind::Queue {
            self.fanout.add_queue(address.clone(), ends);
        }
        let _listed = self.services.telemetry.list_temporary_queue();
        self.temporaries
            .insert(address.clone(), Temporary { links: Vec::new(), _lost: lost, _listed });
        // If the link that asked for the queue has gone, the reply is dropped, which sends
        // `TemporaryEnded` straight back.
        drop(opened.send(Ok(Reply::new(ctx.address().recipient(), TemporaryEnded(address)))));
    }

    pub(super) fn refuse_link(&mut self, key: LinkKey, reason: &CloseReason) {
        self.end_link(key, Exit::Failed(reason.clone()), EndedBy::Router);
    }

    fn end_link(&mut self, key: LinkKey, exit: Exit, ended_by: EndedBy) {
        let Some(mut attached) = self.links.remove(&key) else { return };
        if let SourceKind::Temporary { address, .. } = &attached.subscription.kind
            && let Some(temporary) = self.temporaries.get_mut(address)
        {
            temporary.links.retain(|&it| it != key);
        }
        let seen = if ended_by == EndedBy::ReleasingClient { 0 } else { attached.sent_at_most };
        self.fanout.remove_link(key, seen, Instant::now());
        self.surveys.drains.set(key, None);
        attached.link.guard.set_exit(exit);
    }

    fn settle(&mut self, key: LinkKey, settlements: Vec<(u64, Outcome)>) {
        let now = Instant::now();
        settlements
            .into_iter()
            .for_each(|(tag, outcome)| self.fanout.settle(key, tag, outcome, now));
    }
}

impl Handler<Newcomer> for Reader {
    type Result = ();

    fn handle(&mut self, newcomer: Newcomer, ctx: &mut Context<Self>) {
        (self.newcomers, self.last_used) = (self.newcomers + 1, Instant::now());
        match newcomer {
            Newcomer::Temporary(open) => self.surveys.temporaries.push(open),
            Newcomer::Link(OpenSource { subscription, link, .. }, _permit) => {
                let (key, me) = (link.status.id, ctx.address());
                link.events.do_send(SourceEvent::Started {
                    demands: me.clone().recipient(),
                    participant: Some(Participant {
                        id: self.id,
                        resolves: me.clone().recipient(),
                    }),
                    attachment: Reply::new(me.recipient(), LinkEnded::new(key)),
                });
                // A temporary queue got its start offsets when it was created, so no survey is
                // needed.
                let has_start = matches!(&subscription.kind, SourceKind::Temporary { address, .. } if address.kind() == DestinationKind::Queue);
                self.links.insert(
                    key,
                    Attached { link, subscription, is_ready: false, sent_at_most: 0, _permit },
                );
                match has_start {
                    true => self.admit_link(key, &Offsets::new()),
                    false => self.surveys.links.push(key),
                }
            }
        }
        self.advance(ctx);
    }
}

impl Handler<Demand> for Reader {
    type Result = ();

    fn handle(
        &mut self,
        Demand { link: key, settlements, allowance }: Demand,
        ctx: &mut Context<Self>,
    ) {
        self.settle(key, settlements);
        if let Some(attached) = self.links.get_mut(&key) {
            attached.sent_at_most = allowance.messages;
            self.fanout
                .allow(key, Allowed { messages: allowance.messages, bytes: allowance.bytes });
            self.surveys.drains.set(key, allowance.drain);
        }
        self.advance(ctx);
    }
}

impl Handler<LinkEnded> for Reader {
    type Result = ();

    fn handle(&mut self, LinkEnded { link, ended_by }: LinkEnded, ctx: &mut Context<Self>) {
        self.end_link(link, Exit::Clean, ended_by);
        self.advance(ctx);
    }
}

impl Handler<TemporaryEnded> for Reader {
    type Result = ();

    fn handle(&mut self, TemporaryEnded(address): TemporaryEnded, _: &mut Context<Self>) {
        let Some(Temporary { links, .. }) = self.temporaries.remove(&address) else { return };
        let reason = Condition::RESOURCE_DELETED.because(address.gone().description);
        links.into_iter().for_each(|key| self.refuse_link(key, &reason));
        self.fanout.remove_queue(&address);
    }
}

/// A reader commits no offsets, so a transaction only delays its outcomes until the discharge.
impl Handler<Resolve> for Reader {
    type Result = ();

    fn handle(&mut self, request: Resolve, ctx: &mut Context<Self>) {
        match request {
            // If a link has ended, the reply is dropped instead, which tells the transaction so.
            Resolve::Prepare(it)
                if it.claims.iter().all(|(key, _)| self.links.contains_key(key)) =>
            {
                it.reply.send(Prepared(Ok(None)));
            }
            Resolve::Prepare(_) => {}
            Resolve::Conclude { link, ending: Ending::Unknown, .. } => {
                let why = "it is not known whether a transaction has committed; attach again";
                self.refuse_link(link, &KAFKA_COMMIT.because(why));
            }
            Resolve::Conclude { link, transaction, mut settlements, ending } => {
                let is_committed = ending.apply_to(&mut settlements);
                self.settle(link, if is_committed { settlements.clone() } else { Vec::new() });
                self.send(link, SourceEvent::Concluded { transaction, settlements, is_committed });
            }
        }
        self.advance(ctx);
    }
}
