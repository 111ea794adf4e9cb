//! A member's part in a transaction that has settled some of its records.

use std::collections::BTreeSet;

use actix::{Context, Handler};
use router_protocol::{CloseReason, Condition, Outcome, TransactionId};
use router_routing::{Commit, LinkKey, Preparation, TopicPartition, names::KAFKA_COMMIT};

use super::{GroupMember, identity::AGE_AT_COMMIT};
use crate::{
    kafka::client::{CommitError, Queries},
    messages::{Ending, GroupMembership, GroupOffsets, Prepare, Prepared, Resolve, SourceEvent},
    runtime::Exit,
};

impl GroupMember {
    /// Prepares the waiting transactions in order of arrival, so that none waits for ever.
    pub(super) fn prepare_transactions(&mut self, ctx: &mut Context<Self>) {
        let mut awaited = BTreeSet::new();
        for request in std::mem::take(&mut self.deferred) {
            self.prepare(request, &mut awaited, ctx);
        }
    }

    fn prepare(
        &mut self,
        request: Prepare,
        awaited: &mut BTreeSet<TopicPartition>,
        ctx: &mut Context<Self>,
    ) {
        let Prepare { transaction, ref claims, sends, .. } = request;
        // Dropping the reply tells the transaction that the link has ended.
        if claims.iter().any(|&(link, _)| self.links.get(link).is_none()) {
            return;
        }
        match self.dispatcher.confirm(claims) {
            Ok(true) => {}
            Ok(false) => return self.deferred.push(request),
            Err(lost) => return request.reply.send(Prepared(Err(lost))),
        }
        let standing =
            (!self.subscription.joins_group()).then(|| self.dispatcher.present_commits());
        let commits = match self.dispatcher.prepare(transaction, claims, sends, awaited) {
            Ok(Preparation::Ready(commits)) if !commits.is_empty() => commits,
            Ok(Preparation::Blocked) => return self.deferred.push(request),
            // The unfinished record that blocks the commit may be a rejected one, which is about to
            // be dead-lettered.
            Err(_) if claims.iter().any(|&(link, _)| self.dispatcher.is_disposing_for(link)) => {
                return self.deferred.push(request);
            }
            answer => return request.reply.send(Prepared(answer.map(|_| None))),
        };
        let present = self.present_ids(AGE_AT_COMMIT);
        // The worker answers in order, so every earlier commit has landed by then.
        let question = move |kafka: &Queries| {
            (
                membership(kafka, standing).map(|member| GroupOffsets { member, commits }),
                present(),
                request,
            )
        };
        self.ask(ctx, question, |member, (offsets, present, request), _| {
            member.learn_ids(present);
            // Check again: if the partitions were revoked meanwhile, the group membership just
            // fetched may be of a later generation.
            let answer = match member.dispatcher.confirm(&request.claims) {
                Ok(true) => offsets.map(Some),
                Ok(false) => Err(lost_place()),
                Err(lost) => Err(lost),
            };
            request.reply.send(Prepared(answer));
        });
    }

    fn conclude(
        &mut self,
        link: LinkKey,
        transaction: TransactionId,
        mut settlements: Vec<(u64, Outcome)>,
        ending: Ending,
    ) {
        self.deferred
            .retain(|it| it.transaction != transaction || it.claims.iter().all(|it| it.0 != link));
        let commits = self.dispatcher.conclude(link, transaction);
        match ending {
            Ending::Committed { is_stored } => {
                self.dispatcher.committed(if is_stored { &commits } else { &[] });
                let told = SourceEvent::Concluded {
                    transaction,
                    settlements: settlements.clone(),
                    is_committed: true,
                };
                self.links.send(link, told);
                self.settle(link, settlements);
            }
            Ending::RolledBack { by_client } => {
                self.dispatcher
                    .roll_back(link, settlements.iter().filter(|_| by_client).map(|it| it.0));
                ending.apply_to(&mut settlements);
                self.links.send(
                    link,
                    SourceEvent::Concluded { transaction, settlements, is_committed: false },
                );
            }
            // Redelivering the records and committing them could each be wrong, so a new consumer
            // starts from the commit that Kafka has.
            Ending::Unknown => {
                self.dispatcher
                    .release(&Vec::from_iter(commits.into_iter().map(|it| it.partition)));
                self.replace_consumer();
                let why = "it is not known whether a transaction has committed; attach again";
                self.end_link(link, Exit::Failed(KAFKA_COMMIT.because(why)));
            }
        }
    }
}

/// Gets the group membership for a transaction's offsets, and blocks. In a transaction Kafka
/// accepts offsets from outside a group unchecked, even if the group has members. So a link that
/// joins no group first makes an ordinary commit of `standing`, which Kafka does check.
fn membership(
    kafka: &Queries,
    standing: Option<Vec<Commit>>,
) -> Result<GroupMembership, CloseReason> {
    if let Some(Err(error)) = standing.as_ref().map(|commits| kafka.commit(commits)) {
        return Err(Condition::ROLLED_BACK.because(match error {
            CommitError::NotAMember(_) => "Kafka refuses a commit from a link with a partition \
                                           filter, as it does while the group has members"
                .to_owned(),
            _ => {
                let why = error.why();
                format!("Kafka has not taken a commit for a link that it received from: {why}")
            }
        }));
    }
    kafka.membership(standing.is_none()).ok_or_else(lost_place)
}

fn lost_place() -> CloseReason {
    Condition::ROLLED_BACK.because("a link that it received from has lost its place in its group")
}

impl Handler<Resolve> for GroupMember {
    type Result = ();

    fn handle(&mut self, request: Resolve, ctx: &mut Context<Self>) {
        match request {
            Resolve::Prepare(request) => self.deferred.push(request),
            Resolve::Conclude { link, transaction, settlements, ending } => {
                self.conclude(link, transaction, settlements, ending);
            }
        }
        self.advance(ctx);
    }
}
