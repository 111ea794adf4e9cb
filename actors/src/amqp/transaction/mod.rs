//! The transaction actor: holds what a client sends and settles, until it commits or rolls back.
//!
//! Kafka sees nothing before the commit. So an open transaction needs no producer and holds up no
//! reader, and a rollback cannot fail.

mod directory;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, SpawnHandle};
use router_protocol::{CloseReason, Condition, Limit};
use router_routing::Principal;

pub(crate) use self::directory::Directory;
use super::{services::Services, tenants::Tenant};
use crate::{
    messages::{
        Discharged, Ending, Failure, GroupOffsets, Posted, Prepare, Prepared, ProducerRequest,
        Resolve, SettledInTransaction, SourceId, Transacted, Work, supervisor_failed,
    },
    runtime::{Budget, Permit, QuotaPermit, Reply, Totals, fault},
    telemetry::{OpenTransaction, TransactionResult},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// Waits for this source to confirm that it still owns the records settled in the transaction.
    Preparing(SourceId),
    Writing {
        has_offsets: bool,
    },
}

struct Transaction {
    services: Arc<Services>,
    phase: Phase,
    posted: Vec<Posted>,
    /// All that the client has sent in the transaction, including messages dropped after a failure.
    sent: Totals,
    weight: usize,
    /// The connection's memory budget for transactions.
    budget: Budget,
    permit: Permit,
    tenant: Option<Arc<Tenant>>,
    /// The deliveries settled in the transaction, by link id.
    claims: BTreeMap<u64, SettledInTransaction>,
    offsets: Vec<GroupOffsets>,
    /// Set once the transaction has failed, and can only be rolled back.
    rollback_reason: Option<CloseReason>,
    /// The client's discharge: who asks to commit (`None` for a rollback), and where to answer.
    discharge: Option<(Option<Arc<Principal>>, Reply<Discharged>)>,
    /// The transaction's time-out. It starts at the first work and not at the declare, since a JMS
    /// session always has a transaction open.
    timer: Option<SpawnHandle>,
    status: OpenTransaction,
    _permit: QuotaPermit,
}

impl Transaction {
    fn new(
        services: Arc<Services>,
        budget: Budget,
        tenant: Option<Arc<Tenant>>,
        permit: QuotaPermit,
    ) -> Self {
        Self {
            phase: Phase::Open,
            posted: Vec::new(),
            sent: Totals::default(),
            weight: 0,
            permit: budget.permit(0),
            budget,
            tenant,
            claims: BTreeMap::new(),
            offsets: Vec::new(),
            rollback_reason: None,
            discharge: None,
            timer: None,
            status: OpenTransaction::new(&services.telemetry),
            _permit: permit,
            services,
        }
    }

    fn hold(&mut self, mut posted: Posted) {
        fault::panic_if_wanted("transaction", posted.record.value.as_deref().unwrap_or_default());
        self.sent.add(posted.message_size);
        if self.rollback_reason.is_some() {
            return;
        }
        let weight = posted.record.weight();
        if let Err(why) = self.services.kafka.settings.record_limit().check(&posted.record) {
            return self.fail(Condition::MESSAGE_SIZE_EXCEEDED.because(why));
        }
        if let Err(full) = self.reserve(weight) {
            return self.fail(full);
        }
        posted.record.compact();
        self.posted.push(posted);
    }

    fn hold_claim(&mut self, mut claim: SettledInTransaction) {
        // Only the annotations of a `modified` outcome can be large.
        let weight = claim.settlements.iter().map(|(_, it)| it.annotations().len()).sum();
        if weight > 0
            && self.rollback_reason.is_none()
            && let Err(full) = self.reserve(weight)
        {
            self.fail(full);
        }
        if self.rollback_reason.is_some() {
            claim.forget_outcomes();
        }
        match self.claims.get_mut(&claim.link_id) {
            Some(earlier) => earlier.settlements.append(&mut claim.settlements),
            None => _ = self.claims.insert(claim.link_id, claim),
        }
    }

    fn reserve(&mut self, weight: usize) -> Result<(), CloseReason> {
        let max = self.services.limits.transaction_memory;
        if self.weight + weight > max {
            let why = format!("its messages take over {max} bytes");
            return Err(Limit::TransactionMemory.exceeded(why));
        }
        if weight > self.budget.room() {
            self.tenant
                .iter()
                .for_each(|it| it.status.held_back(Limit::Memory, std::time::Instant::now()));
            return Err(Limit::Memory.exceeded("all open transactions together hold too much"));
        }
        self.weight += weight;
        self.permit.resize(self.weight);
        Ok(())
    }

    /// Marks the transaction as failed. Its settlements are kept until the client discharges it:
    /// otherwise the client would get those records again within the same failed transaction.
    fn fail(&mut self, reason: CloseReason) {
        if self.rollback_reason.is_none() {
            self.rollback_reason = Some(reason);
            self.claims.values_mut().for_each(SettledInTransaction::forget_outcomes);
        }
        self.posted = Vec::new();
        self.permit.resize(0);
    }

    fn start_timer(&mut self, ctx: &mut Context<Self>) {
        let timeout = self.services.limits.transaction_timeout;
        self.timer.get_or_insert_with(|| {
            ctx.run_later(timeout, move |transaction, ctx| {
                transaction.timer = None;
                transaction.fail(
                    Limit::TransactionTimeout.exceeded(format!("it was open for {timeout:?}")),
                );
                transaction.claims.clear();
                // The discharge is waiting for the rest of a delivery that may never come.
                if transaction.discharge.is_some() {
                    transaction.decide(ctx);
                }
            })
        });
    }

    fn decide(&mut self, ctx: &mut Context<Self>) {
        if let Some(timer) = self.timer.take() {
            ctx.cancel_future(timer);
        }
        match &self.discharge {
            None => self.fail(Condition::ROLLED_BACK.because("its client left")),
            Some((None, _)) => {
                return self.conclude(Ending::RolledBack { by_client: true }, Ok(()), ctx);
            }
            Some((Some(principal), _)) => {
                let topics = BTreeSet::from_iter(
                    self.posted.iter().filter_map(|it| it.needs_right.as_ref()),
                );
                let denied = topics.iter().find_map(|it| principal.may_send(it).err());
                denied.into_iter().for_each(|reason| self.fail(reason));
            }
        }
        if !self.claims.is_empty() {
            ctx.run_later(
                self.services.kafka.settings.transaction_timeout(),
                Self::give_up_preparing,
            );
        }
        self.prepare_after(None, ctx);
    }

    /// Asks one source at a time, in the order of their ids. A source makes other transactions wait
    /// for this one, and in any other order two of them could wait for each other.
    fn prepare_after(&mut self, last: Option<SourceId>, ctx: &mut Context<Self>) {
        let left = self
            .claims
            .values()
            .filter(|it| self.rollback_reason.is_none() && Some(it.source.id) > last);
        let Some(first) = left.clone().min_by_key(|it| it.source.id) else {
            return self.commit(ctx);
        };
        let claims = left.filter(|it| it.source.id == first.source.id);
        let gone = Condition::ROLLED_BACK.because("a link that it received from has ended");
        first.source.resolves.do_send(Resolve::Prepare(Prepare {
            transaction: first.transaction,
            claims: claims.map(|it| (it.link_id, it.settlements.clone())).collect(),
            sends: !self.posted.is_empty(),
            reply: Reply::new(ctx.address().recipient(), Prepared(Err(gone))),
        }));
        self.phase = Phase::Preparing(first.source.id);
    }

    fn give_up_preparing(&mut self, ctx: &mut Context<Self>) {
        if matches!(self.phase, Phase::Preparing(_)) {
            let why = "a link that it received from still waits for a commit, a dead letter, or \
                       room in its queue's ack map";
            self.fail(Condition::ROLLED_BACK.because(why));
            self.commit(ctx);
        }
    }

    fn commit(&mut self, ctx: &mut Context<Self>) {
        if let Some(reason) = self.rollback_reason.take() {
            return self.written(Err(Failure::RolledBack(reason)), false, ctx);
        }
        if self.posted.is_empty() {
            return self.written(Ok(()), false, ctx);
        }
        self.claims.values_mut().for_each(|claim| claim.ending = Ending::Unknown);
        // The embedded Kafka has no transactions, so the members commit for themselves.
        self.offsets.retain(|_| !self.services.kafka.settings.is_embedded());
        let (posted, offsets) =
            (std::mem::take(&mut self.posted), std::mem::take(&mut self.offsets));
        self.phase = Phase::Writing { has_offsets: !offsets.is_empty() };
        let unsent = Transacted(Err(Failure::RolledBack(supervisor_failed())));
        let reply = Reply::new(ctx.address().recipient(), unsent);
        self.services.kafka.producers.request(ProducerRequest::Transact { posted, offsets, reply });
    }

    fn written(&mut self, result: Result<(), Failure>, has_offsets: bool, ctx: &mut Context<Self>) {
        let ending = match result {
            Ok(()) => Ending::Committed { is_stored: has_offsets },
            Err(Failure::RolledBack(_)) => Ending::RolledBack { by_client: false },
            Err(Failure::Unknown(_)) => Ending::Unknown,
        };
        self.conclude(ending, result, ctx);
    }

    fn conclude(&mut self, ending: Ending, result: Result<(), Failure>, ctx: &mut Context<Self>) {
        let had_work = self.sent.messages > 0 || !self.claims.is_empty();
        // Tell the group members first, so that a client which has its answer sees the effects.
        std::mem::take(&mut self.claims).into_values().for_each(|mut claim| claim.ending = ending);
        if had_work || (result.is_err() && self.discharge.is_some()) {
            let kind = match ending {
                Ending::Committed { .. } => TransactionResult::Committed,
                Ending::RolledBack { by_client: true } => TransactionResult::RolledBack,
                Ending::RolledBack { by_client: false } => TransactionResult::Failed,
                Ending::Unknown => TransactionResult::Unknown,
            };
            let why =
                result.as_ref().err().map(|(Failure::RolledBack(it) | Failure::Unknown(it))| it);
            self.status.ended(kind, self.sent, why);
        }
        if let Some((_, mut reply)) = self.discharge.take() {
            reply.amend(|Discharged(_, answer)| *answer = result);
        }
        ctx.stop();
    }
}

impl Handler<Transacted> for Transaction {
    type Result = ();

    fn handle(&mut self, Transacted(result): Transacted, ctx: &mut Context<Self>) {
        self.written(result, self.phase == Phase::Writing { has_offsets: true }, ctx);
    }
}

impl Actor for Transaction {
    type Context = Context<Self>;
}

impl Handler<Work> for Transaction {
    type Result = ();

    fn handle(&mut self, work: Work, ctx: &mut Context<Self>) {
        match work {
            _ if self.phase != Phase::Open => return,
            Work::Sent(all) => all.into_iter().for_each(|posted| self.hold(posted)),
            Work::Settled(claim) => self.hold_claim(claim),
            Work::Failed(reason) => self.fail(reason),
            Work::Discharge { is_commit, principal, reply } => {
                self.discharge = Some((is_commit.then_some(principal), reply));
            }
            Work::Ended => return self.decide(ctx),
        }
        self.start_timer(ctx);
    }
}

impl Handler<Prepared> for Transaction {
    type Result = ();

    fn handle(&mut self, Prepared(answer): Prepared, ctx: &mut Context<Self>) {
        let Phase::Preparing(source) = self.phase else { return };
        match answer {
            Ok(offsets) => self.offsets.extend(offsets),
            Err(reason) => self.fail(reason),
        }
        self.prepare_after(Some(source), ctx);
    }
}
