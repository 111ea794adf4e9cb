//! The consumer supervisor's readers: one for each topic that has plain subscribers, and one for
//! all temporary queues.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, Addr, AsyncContext, Context, Handler};
use actix_rt::ArbiterHandle;
use router_protocol::CloseReason;
use router_routing::{OwnTopic, Topic};

use super::{
    ConsumerSupervisor,
    reader::{Newcomer, Reader},
};
use crate::{
    messages::{OpenSource, OpenTemporary, SourceId},
    runtime::{Child, Exit, ExitGuard, Exited, Stop, messages},
};

/// A reader has a consumer at the end of the log, and at times one that catches up.
const CONSUMERS_PER_READER: usize = 2;

/// From a reader that has been idle for a while, with the number of [`Newcomer`] messages that it
/// has handled. The reader is stopped only if no further one is in its mailbox.
pub(super) struct Unused(pub(super) Topic, pub(super) u64);

messages!(Unused);

/// Tells a reader's exit from that of a group member.
pub(super) struct ReaderId(pub(super) SourceId);

struct Serving {
    id: SourceId,
    address: Addr<Reader>,
    newcomers: u64,
}

#[derive(Default)]
pub(super) struct Readers {
    serving: HashMap<Topic, Serving>,
    /// All running readers, including those that have been told to stop.
    children: HashMap<SourceId, Child>,
}

impl Readers {
    pub(super) fn consumers(&self) -> usize {
        self.children.len() * CONSUMERS_PER_READER
    }

    pub(super) fn stop(&self, how: Stop) {
        self.children.values().for_each(|child| child.stop(how));
    }
}

impl ConsumerSupervisor {
    pub(super) fn serve_by_reader(&mut self, mut open: OpenSource, ctx: &mut Context<Self>) {
        let topic = &open.subscription.topics[0];
        match self
            .receivers
            .take()
            .and_then(|it| Ok((it, self.reader_of(topic, &open.arbiter, ctx)?)))
        {
            Ok((permit, reader)) => reader.do_send(Newcomer::Link(open, permit)),
            Err(reason) => open.link.guard.set_exit(Exit::Failed(reason)),
        }
    }

    /// Finds or starts a topic's reader. The caller must send it one [`Newcomer`], which is counted
    /// here.
    fn reader_of(
        &mut self,
        topic: &Topic,
        arbiter: &ArbiterHandle,
        ctx: &mut Context<Self>,
    ) -> Result<Addr<Reader>, CloseReason> {
        if let Some(reader) =
            self.readers.serving.get_mut(topic).filter(|it| it.address.connected())
        {
            reader.newcomers += 1;
            return Ok(reader.address.clone());
        }
        self.limit_reached().map_or(Ok(()), Err)?;
        let (id, supervisor, services) =
            (SourceId::new(), ctx.address(), Arc::clone(&self.services));
        let guard = ExitGuard::of(ReaderId(id), supervisor.clone().recipient());
        let reader = Reader::new(id, topic.clone(), services, supervisor.recipient(), guard);
        let address = Reader::start_in_arbiter(arbiter, |_| reader);
        self.readers.children.insert(id, Child::new(address.clone()));
        self.readers
            .serving
            .insert(topic.clone(), Serving { id, address: address.clone(), newcomers: 1 });
        Ok(address)
    }
}

impl Handler<OpenTemporary> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, open: OpenTemporary, ctx: &mut Context<Self>) {
        match self.reader_of(OwnTopic::Temporary.topic(), &open.arbiter, ctx) {
            Ok(reader) => reader.do_send(Newcomer::Temporary(open)),
            Err(reason) => drop(open.opened.send(Err(reason))),
        }
    }
}

impl Handler<Unused> for ConsumerSupervisor {
    type Result = ();

    fn handle(&mut self, Unused(topic, newcomers): Unused, _: &mut Context<Self>) {
        if let Some(Serving { id, .. }) =
            self.readers.serving.get(&topic).filter(|it| it.newcomers == newcomers)
        {
            self.readers.children.get(id).into_iter().for_each(|child| child.stop(Stop::Now));
            self.readers.serving.remove(&topic);
        }
    }
}

impl Handler<Exited<ReaderId>> for ConsumerSupervisor {
    type Result = ();

    fn handle(
        &mut self,
        Exited { id: ReaderId(id), .. }: Exited<ReaderId>,
        ctx: &mut Context<Self>,
    ) {
        self.readers.children.remove(&id);
        self.readers.serving.retain(|_, it| it.id != id);
        self.stop_if_drained(ctx);
    }
}
