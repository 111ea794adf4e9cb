//! How a member admits links, takes their credit and outcomes, and ends them.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{AsyncContext, Context, Handler};
use foldhash::HashMap;
use router_protocol::CloseReason;
use router_routing::{
    Allowed, Departure, EndedBy, LinkKey, Offsets, SourceKind, Start, Subscription, TopicIds,
};

use super::{GroupMember, Life, leaving::PARTING_TIMEOUT};
use crate::{
    kafka::{ATTACH_TIMEOUT, consumer::preflight},
    messages::{Demand, LinkEnded, OpenSource, Participant, SourceEvent, SourceLink},
    runtime::{Exit, QuotaPermit, Reply, messages},
};

/// How long a link that has ended waits for dead letters, so that its commit can pass them.
const DEAD_LETTER_PATIENCE: Duration = Duration::from_secs(2);

/// From the supervisor. A bridge's link has no permit.
pub(in crate::kafka::consumer) struct AddLink(
    pub(in crate::kafka::consumer) OpenSource,
    pub(in crate::kafka::consumer) Option<QuotaPermit>,
);

messages!(AddLink);

struct Attached {
    link: SourceLink,
    subscription: Arc<Subscription>,
    /// How many offers the link may have sent. After its last `Demand`, how many it did send.
    sent_at_most: u64,
    _permit: Option<QuotaPermit>,
}

/// A link that has ended. Its detach is answered when this is dropped.
struct Departing {
    key: LinkKey,
    attached: Attached,
    ended_by: EndedBy,
    since: Instant,
    stage: DepartureStage,
}

enum DepartureStage {
    /// Still in the dispatcher, since a transaction that is committing may need the link's records.
    InDispatcher,
    AwaitsDeadLetters(Departure),
    /// The link waits for the commit with this number.
    AwaitsCommit(Departure, u64),
}

#[derive(Default)]
pub(super) struct Links {
    attached: HashMap<LinkKey, Attached>,
    /// The links that have not yet been told that they may attach.
    unready: BTreeSet<LinkKey>,
    is_asking: bool,
    /// The links with `until=end` that have not reached their end.
    bounded: BTreeSet<LinkKey>,
    departing: Vec<Departing>,
    /// Whether a link has ended since the member last looked.
    has_lost_one: bool,
}

impl Links {
    pub(super) fn is_empty(&self) -> bool {
        self.attached.is_empty()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.unready.is_empty() && self.departing.is_empty() && !self.has_lost_one
    }

    pub(super) fn get(&self, key: LinkKey) -> Option<&SourceLink> {
        self.attached.get(&key).map(|it| &it.link)
    }

    /// The links that have been told that they may attach.
    pub(super) fn ready(&self) -> impl Iterator<Item = LinkKey> {
        self.attached.keys().copied().filter(|key| !self.unready.contains(key))
    }

    pub(super) fn send(&self, key: LinkKey, event: SourceEvent) {
        if let Some(link) = self.get(key) {
            link.events.do_send(event);
        }
    }

    /// Tells each link that has ended, and still waits for its answer, of a failure.
    pub(super) fn fail_departing(&mut self, exit: &Exit) {
        self.departing.iter_mut().for_each(|it| it.attached.link.guard.set_exit(exit.clone()));
    }

    pub(super) fn answer_departing(&mut self) {
        self.departing.clear();
    }
}

/// The links that waited to attach, with the topic ids and end offsets that they waited for.
type Admission = (Vec<LinkKey>, TopicIds, Result<Offsets, CloseReason>);

impl GroupMember {
    /// Lets waiting links attach, most of them at once. A link with `until=end` waits for the end
    /// offsets. The first link of a lingering member waits for the topic ids, so that it is not
    /// sent records read ahead from a topic that has since been recreated.
    pub(super) fn admit_links(&mut self, ctx: &mut Context<Self>) {
        let Links { attached, unready, is_asking, .. } = &self.links;
        let may_admit = match self.life {
            Life::Serving => true,
            Life::Lingering { .. } => !is_asking,
            Life::Starting | Life::Leaving(_) => false,
        };
        if unready.is_empty() || !may_admit {
            return;
        }
        let is_bounded = |key: &LinkKey| attached[key].subscription.until_end;
        let must_ask = |key: &LinkKey| is_bounded(key) || !matches!(self.life, Life::Serving);
        let (asking, free): (Vec<_>, Vec<_>) = unready.iter().copied().partition(must_ask);
        if !asking.is_empty() && !is_asking {
            let (needs_ends, subscription) =
                (asking.iter().any(is_bounded), Arc::clone(&self.subscription));
            let (present, services) =
                (self.present_ids(Duration::ZERO), Arc::clone(&self.services));
            let question = move || {
                let ends = || {
                    preflight::offsets_at(
                        &services,
                        &subscription,
                        Start::Latest,
                        Instant::now() + ATTACH_TIMEOUT,
                    )
                };
                (asking, present(), if needs_ends { ends() } else { Ok(Offsets::new()) })
            };
            self.links.is_asking = true;
            Self::ask_aside(ctx, question, Self::admit_answered);
        }
        free.into_iter().for_each(|key| self.admit(key, &Offsets::new()));
    }

    fn admit_answered(&mut self, (keys, present, ends): Admission, _: &mut Context<Self>) {
        self.links.is_asking = false;
        self.learn_ids(present);
        for key in keys {
            match &ends {
                Ok(ends) => self.admit(key, ends),
                Err(reason) => self.end_link(key, Exit::Failed(reason.clone())),
            }
        }
    }

    fn admit(&mut self, key: LinkKey, ends: &Offsets) {
        let Some(Attached { subscription, link, .. }) = self.links.attached.get(&key) else {
            return;
        };
        self.life = Life::Serving;
        self.links.unready.remove(&key);
        self.links.bounded.extend(subscription.until_end.then_some(key));
        self.dispatcher.add_link(
            key,
            Arc::clone(subscription),
            subscription.until_end.then(|| ends.clone()),
        );
        self.telemetry.began(subscription);
        self.telemetry.bounded(subscription, ends);
        link.status.activity().selects_from_queue =
            subscription.leaves_unselected() && subscription.selector.is_some();
        self.publish_first_status(key);
        self.links.send(key, SourceEvent::Ready);
    }

    /// The link gets nothing more, and is told of `exit` once what it has finished is committed.
    pub(super) fn end_link(&mut self, key: LinkKey, exit: Exit) {
        self.part_with(key, exit, EndedBy::Router);
    }

    fn part_with(&mut self, key: LinkKey, exit: Exit, ended_by: EndedBy) {
        let Some(mut attached) = self.links.attached.remove(&key) else { return };
        attached.link.guard.set_exit(exit);
        self.links.bounded.remove(&key);
        self.drains.set(key, None);
        self.dispatcher.allow(key, Allowed::default());
        self.links.has_lost_one = true;
        // A link that never attached has nothing to wait for.
        if !self.links.unready.remove(&key) {
            let (since, stage) = (Instant::now(), DepartureStage::InDispatcher);
            self.links.departing.push(Departing { key, attached, ended_by, since, stage });
        }
    }

    pub(super) fn end_all_links(&mut self, exit: &Exit) {
        let keys = Vec::from_iter(self.links.attached.keys().copied());
        keys.into_iter().for_each(|key| self.end_link(key, exit.clone()));
    }

    pub(super) fn end_exhausted_links(&mut self, now: Instant) {
        let (dispatcher, is_final) = (&self.dispatcher, self.membership.is_final(now));
        let is_done = |&key: &LinkKey| {
            dispatcher.has_nothing_to_read(key) || (is_final && dispatcher.is_exhausted(key))
        };
        for key in Vec::from_iter(self.links.bounded.extract_if(.., is_done)) {
            self.links.send(key, SourceEvent::Exhausted);
        }
    }

    /// Gives the records and partitions of links that have ended to the others.
    pub(super) fn remove_departed_links(&mut self, now: Instant, ctx: &mut Context<Self>) {
        if std::mem::take(&mut self.links.has_lost_one) {
            self.pass_markers(ctx);
            if self.links.is_empty() {
                self.last_link_ended(now, ctx);
            }
        }
        for Departing { key, attached, ended_by, stage, .. } in &mut self.links.departing {
            if matches!(stage, DepartureStage::InDispatcher)
                && !self.dispatcher.is_link_in_transaction(*key)
            {
                *stage = DepartureStage::AwaitsDeadLetters(self.dispatcher.remove_link(
                    *key,
                    attached.sent_at_most,
                    *ended_by,
                ));
            }
        }
    }

    /// Answers the detach of each ended link once its dead letters and commit are written. If the
    /// member is leaving its group, the answer waits for that too. A queue's link that was sent
    /// nothing skips that wait, which takes seconds while the group is forming.
    pub(super) fn answer_departures(&mut self, now: Instant, ctx: &mut Context<Self>) {
        let (is_leaving, has_letters) = (self.is_leaving(), self.writes_dead_letters());
        let mut needs_commit = false;
        let is_placed_queue = self.subscription.kind == SourceKind::Queue
            && self.placing.uncommitted_starts().is_none();
        self.links.departing.retain_mut(|Departing { since, stage, attached, .. }| {
            if let DepartureStage::AwaitsDeadLetters(departure) = stage
                && (!(has_letters && self.dispatcher.is_disposing_after(departure))
                    || now >= *since + DEAD_LETTER_PATIENCE)
            {
                *stage = DepartureStage::AwaitsCommit(
                    std::mem::take(departure),
                    self.commits.next_number(),
                );
            }
            let (is_done, may_give_up) = match stage {
                DepartureStage::InDispatcher => (false, false),
                DepartureStage::AwaitsDeadLetters(_) => (false, true),
                DepartureStage::AwaitsCommit(departure, number) => {
                    let is_due = !self.commits.has_landed(*number)
                        && self.dispatcher.has_due_commit_after(departure);
                    needs_commit |= is_due;
                    let is_unused = is_placed_queue && attached.sent_at_most == 0;
                    (!is_due && (!is_leaving || is_unused), true)
                }
            };
            !(is_done || (may_give_up && now >= *since + PARTING_TIMEOUT))
        });
        if needs_commit && !is_leaving {
            self.commit(ctx);
        }
    }
}

impl Handler<AddLink> for GroupMember {
    type Result = ();

    fn handle(&mut self, AddLink(mut open, permit): AddLink, ctx: &mut Context<Self>) {
        if let Life::Leaving(leaving) = &self.life {
            drop(permit);
            return match leaving.refusal.clone() {
                Some(refusal) => open.link.guard.set_exit(refusal),
                None => self.supervisor.do_send(open),
            };
        }
        let (OpenSource { subscription, link, .. }, me) = (open, ctx.address());
        let key = link.status.id;
        link.events.do_send(SourceEvent::Started {
            demands: me.clone().recipient(),
            participant: Some(Participant { id: self.id, resolves: me.clone().recipient() }),
            attachment: Reply::new(me.recipient(), LinkEnded::new(key)),
        });
        self.links
            .attached
            .insert(key, Attached { link, subscription, sent_at_most: 0, _permit: permit });
        self.links.unready.insert(key);
        self.advance(ctx);
    }
}

impl Handler<Demand> for GroupMember {
    type Result = ();

    fn handle(
        &mut self,
        Demand { link: key, settlements, allowance }: Demand,
        ctx: &mut Context<Self>,
    ) {
        self.settle(key, settlements);
        if let Some(attached) = self.links.attached.get_mut(&key) {
            attached.sent_at_most = allowance.messages;
            self.dispatcher
                .allow(key, Allowed { messages: allowance.messages, bytes: allowance.bytes });
            self.drains.set(key, allowance.drain);
        }
        self.advance(ctx);
    }
}

impl Handler<LinkEnded> for GroupMember {
    type Result = ();

    fn handle(&mut self, LinkEnded { link, ended_by }: LinkEnded, ctx: &mut Context<Self>) {
        self.part_with(link, Exit::Clean, ended_by);
        self.advance(ctx);
    }
}
