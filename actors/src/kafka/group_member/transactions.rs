//! A member's part in a transaction that has settled some of its records.

use actix::{Context, Handler};
use router_protocol::{CloseReason, Condition, Outcome, TransactionId};
use router_routing::names::KAFKA_COMMIT;

use super::GroupMember;
use crate::{
    kafka::client::Queries,
    messages::{Ending, Exit, Prepared, Reply, Resolve, SourceEvent},
};

impl GroupMember {
    fn prepare(
        &mut self,
        transaction: TransactionId,
        settlements: Vec<(u64, Outcome)>,
        sends: bool,
        reply: Reply<Prepared>,
        ctx: &mut Context<Self>,
    ) {
        let offsets = match self.feed.prepare(transaction, &settlements, sends) {
            Ok(offsets) if !offsets.is_empty() => offsets,
            answer => return reply.send(Prepared(answer.map(|_| None))),
        };
        // The worker answers in order, so every earlier commit has landed by then.
        let joins_group = self.subscription.joins_group();
        let question =
            move |kafka: &Queries| (kafka.membership(joins_group), offsets, settlements, reply);
        self.ask(ctx, question, |member, (membership, offsets, settlements, reply), _| {
            // If they were taken away meanwhile, the membership may be of a later generation.
            let answer = member.feed.confirm(&settlements).and(membership.ok_or_else(expelled));
            reply.send(Prepared(answer.map(|membership| Some((membership, offsets)))));
        });
    }

    fn conclude(
        &mut self,
        transaction: TransactionId,
        mut settlements: Vec<(u64, Outcome)>,
        ending: Ending,
        ctx: &mut Context<Self>,
    ) {
        self.feed.conclude(transaction, ending == Ending::Committed { is_stored: true });
        match ending {
            Ending::Committed { .. } => {}
            Ending::RolledBack { by_client } => {
                let failed = Outcome::Modified { delivery_failed: true, undeliverable_here: false };
                let returned = if by_client { failed } else { Outcome::Released };
                settlements.iter_mut().for_each(|(_, outcome)| *outcome = returned.clone());
            }
            // Sending them again or committing could each be wrong. The next member asks Kafka.
            Ending::Unknown => {
                self.feed.release(&self.feed.partitions());
                let why = "it is not known whether a transaction has committed; attach again";
                return self.close(Exit::Failed(KAFKA_COMMIT.because(why)), ctx);
            }
        }
        self.send_link(SourceEvent::Concluded(settlements.clone()));
        self.settle(settlements, ctx);
    }
}

fn expelled() -> CloseReason {
    Condition::ROLLED_BACK.because("a link that it received from has lost its place in its group")
}

impl Handler<Resolve> for GroupMember {
    type Result = ();

    fn handle(&mut self, request: Resolve, ctx: &mut Context<Self>) {
        match request {
            // The reply says by itself that the link has ended.
            Resolve::Prepare { .. } if self.exit.is_some() => {}
            Resolve::Prepare { transaction, settlements, sends, reply } => {
                self.prepare(transaction, settlements, sends, reply, ctx);
            }
            Resolve::Conclude { transaction, settlements, ending } => {
                self.conclude(transaction, settlements, ending, ctx);
            }
        }
        self.advance(ctx);
    }
}
