//! The source of a link on which `$cbs` or `$management` replies.

use std::{collections::VecDeque, sync::Mutex};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler};
use bytes::Bytes;
use router_protocol::Limit;
use router_routing::{Offer, hub::RequestNode};

use crate::{
    messages::{Allowance, Demand, LinkEnded, SourceEvent, SourceLink},
    runtime::{Exit, Reply, Totals, lock, messages},
};

/// How many replies may wait for credit. One more ends the link.
const MAX_WAITING: usize = 64;

struct Respond(Bytes);

messages!(Respond);

struct Entry {
    node: RequestNode,
    session: u64,
    target: Option<String>,
    source: Addr<Replies>,
}

/// One connection's reply links, oldest first.
#[derive(Default)]
pub(in crate::amqp) struct ReplyLinks(Mutex<Vec<Entry>>);

impl ReplyLinks {
    pub(in crate::amqp) fn open(
        &self,
        node: RequestNode,
        session: u64,
        target: Option<String>,
        link: SourceLink,
    ) {
        let (waiting, allowance, offered) = Default::default();
        let source = Replies { link, waiting, allowance, offered }.start();
        let mut all = lock(&self.0);
        all.retain(|it| it.source.connected());
        all.push(Entry { node, session, target, source });
    }

    /// Sends `reply` on the link whose target is `reply_to`. Not every SDK names one, so the
    /// fallback is the session's newest reply link from `node`. False if there is no such link.
    pub(super) fn send(
        &self,
        node: RequestNode,
        session: u64,
        reply_to: Option<&str>,
        reply: Bytes,
    ) -> bool {
        let all = lock(&self.0);
        let mut live = all.iter().rev().filter(|it| it.node == node && it.source.connected());
        let named = live
            .clone()
            .filter(|it| reply_to.is_some() && it.target.as_deref() == reply_to)
            .min_by_key(|it| it.session != session);
        named
            .or_else(|| live.find(|it| it.session == session))
            .map(|it| it.source.do_send(Respond(reply)))
            .is_some()
    }
}

struct Replies {
    link: SourceLink,
    waiting: VecDeque<Bytes>,
    allowance: Allowance,
    offered: Totals,
}

impl Replies {
    fn offer(&mut self) {
        let mut offers = Vec::new();
        while let Totals { messages: 1.., bytes: 1.. } = self.allowance.left(self.offered)
            && let Some(message) = self.waiting.pop_front()
        {
            self.offered.add(message.len());
            offers.push(Offer { tag: self.offered.messages, message });
        }
        let drained = self.allowance.drain.filter(|_| self.waiting.is_empty());
        if !offers.is_empty() || drained.is_some() {
            self.link.events.do_send(SourceEvent::Offered { offers, drained });
        }
    }
}

impl Actor for Replies {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let attachment = Reply::new(ctx.address().recipient(), LinkEnded::new(self.link.status.id));
        self.link.events.do_send(SourceEvent::Started {
            demands: ctx.address().recipient(),
            participant: None,
            attachment,
        });
        self.link.events.do_send(SourceEvent::Ready);
    }
}

impl Handler<Respond> for Replies {
    type Result = ();

    fn handle(&mut self, Respond(reply): Respond, ctx: &mut Context<Self>) {
        if self.waiting.len() == MAX_WAITING {
            let why = format!("more than {MAX_WAITING} replies wait for credit");
            self.link.guard.set_exit(Exit::Failed(Limit::LinkMemory.exceeded_fixed(why)));
            return ctx.stop();
        }
        self.waiting.push_back(reply);
        self.offer();
    }
}

impl Handler<Demand> for Replies {
    type Result = ();

    fn handle(&mut self, demand: Demand, _: &mut Context<Self>) {
        self.allowance = demand.allowance;
        self.offer();
    }
}

impl Handler<LinkEnded> for Replies {
    type Result = ();

    fn handle(&mut self, _: LinkEnded, ctx: &mut Context<Self>) {
        self.link.guard.set_exit(Exit::Clean);
        ctx.stop();
    }
}
