//! How a member outlives its last link for a while, and how it ends.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tokio::task::spawn_blocking;

use super::{GroupMember, Woken};
use crate::{
    kafka::consumer::{
        placement, preflight,
        supervisor::{IdleMemberLeft, Retiring},
    },
    runtime::{Exit, Exited, Reply, Stop, messages},
};

/// How long a link's detach waits for the last commit and for leaving the group.
pub(super) const PARTING_TIMEOUT: Duration = Duration::from_secs(4);

/// From the supervisor: leave the group if there are no links, and then drop the reply.
pub(in crate::kafka::consumer) struct LeaveIfIdle(
    pub(in crate::kafka::consumer) Arc<Reply<IdleMemberLeft>>,
);

messages!(LeaveIfIdle);

pub(super) enum Life {
    /// The member is looking up what its first links need before they attach.
    Starting,
    Serving,
    /// The member has no links, and keeps its partitions for the next link.
    Lingering {
        until: Instant,
    },
    Leaving(Leaving),
}

#[derive(Default)]
pub(super) struct Leaving {
    has_failed: bool,
    /// Why the member could not start. Links that still arrive are refused with this, since another
    /// member would fail in the same way.
    pub(super) refusal: Option<Exit>,
    /// Whether its consumer has closed, and its last commit is made.
    has_left: bool,
    /// Whether the supervisor has said that it sends no more links.
    is_dismissed: bool,
    waiting: Vec<Arc<Reply<IdleMemberLeft>>>,
}

impl GroupMember {
    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.life, Life::Leaving(_))
    }

    /// Lingers or closes. The member lingers only if it has every partition, and no other member
    /// waits for one.
    pub(super) fn last_link_ended(&mut self, now: Instant, ctx: &mut Context<Self>) {
        let (linger, assigned) =
            (self.services.limits.member_linger, self.dispatcher.assigned_partitions());
        let may_linger = !self.is_leaving()
            && self.subscription.joins_group()
            && !self.subscription.is_own()
            // Other copies take a member in a subscription's group to mean that it has receivers.
            && self.subscription.stored.is_none()
            && !linger.is_zero()
            && self.membership.is_stable()
            && !assigned.is_empty()
            && self.placing.uncommitted_starts().is_none();
        if !may_linger {
            return self.close(Exit::Clean, ctx);
        }
        self.life = Life::Lingering { until: now + linger };
        let (services, subscription) = (Arc::clone(&self.services), Arc::clone(&self.subscription));
        let is_alone = move || {
            services
                .lag_client
                .ask(|kafka| preflight::is_only_member(kafka, &subscription, &assigned))
                .unwrap_or(false)
        };
        Self::ask_aside(ctx, is_alone, |member, is_alone, ctx| {
            if !is_alone {
                member.end_linger(ctx);
            }
        });
    }

    pub(super) fn end_linger(&mut self, ctx: &mut Context<Self>) {
        if matches!(self.life, Life::Lingering { .. }) && self.links.is_empty() {
            self.close(Exit::Clean, ctx);
        }
    }

    pub(super) fn end_linger_if_due(&mut self, ctx: &mut Context<Self>) {
        if matches!(self.life, Life::Lingering { until } if until <= Instant::now()) {
            self.end_linger(ctx);
        }
    }

    /// Ends all links, commits what is finished, and leaves the group. The links are told of the
    /// first failure, if there is one.
    pub(super) fn close(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        if !self.is_leaving() {
            let refusal =
                (matches!(self.life, Life::Starting) && exit != Exit::Clean).then(|| exit.clone());
            self.life = Life::Leaving(Leaving { refusal, ..Leaving::default() });
            self.supervisor.do_send(Retiring(self.id));
            self.end_all_links(&exit);
            self.examine_gaps(ctx);
            self.membership.leave(&mut self.dispatcher, Instant::now());
            ctx.address().do_send(Woken);
        }
        if let Life::Leaving(leaving) = &mut self.life
            && exit != Exit::Clean
            && !std::mem::replace(&mut leaving.has_failed, true)
        {
            self.links.fail_departing(&exit);
        }
    }

    fn note_leaving(&mut self, change: impl FnOnce(&mut Leaving), ctx: &mut Context<Self>) {
        let Life::Leaving(leaving) = &mut self.life else { return };
        change(leaving);
        if leaving.has_left && leaving.is_dismissed {
            // The supervisor must get `Exited` before `IdleMemberLeft`.
            let waiting = std::mem::take(&mut leaving.waiting);
            self.guard.take().into_iter().for_each(|mut guard| guard.set_exit(Exit::Clean));
            drop(waiting);
            self.links.answer_departing();
            ctx.stop();
        }
    }
}

impl Handler<LeaveIfIdle> for GroupMember {
    type Result = ();

    fn handle(&mut self, request: LeaveIfIdle, ctx: &mut Context<Self>) {
        self.end_linger(ctx);
        if let Life::Leaving(leaving) = &mut self.life {
            leaving.waiting.push(request.0);
            ctx.run_later(PARTING_TIMEOUT, |member, ctx| {
                member.note_leaving(|it| it.waiting.clear(), ctx)
            });
        }
    }
}

impl Handler<Stop> for GroupMember {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.close(Exit::Clean, ctx);
        self.note_leaving(|it| it.is_dismissed = true, ctx);
    }
}

/// The worker has closed the consumer, or has panicked.
impl Handler<Exited<()>> for GroupMember {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        if self.membership.closed() && exit == Exit::Clean {
            return self.open_consumer(ctx);
        }
        self.consumer = None;
        self.close(exit, ctx);
        let Some(starts) = self.placing.uncommitted_starts() else {
            return self.note_leaving(|it| it.has_left = true, ctx);
        };
        let (services, subscription) = (Arc::clone(&self.services), Arc::clone(&self.subscription));
        let placing = spawn_blocking(move || {
            placement::place_group(&services.lag_client, &subscription, &starts)
        });
        ctx.spawn(placing.into_actor(self).map(|placed, member, ctx| {
            if !matches!(placed, Ok(Some(()))) {
                member.telemetry.left_unplaced();
            }
            member.note_leaving(|it| it.has_left = true, ctx);
        }));
    }
}
