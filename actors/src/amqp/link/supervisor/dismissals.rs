//! Ends a running link for an outside cause: a lost permission, a competing link, or an operator.

use std::time::Instant;

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use router_protocol::{CloseReason, Condition, LinkId};
use router_routing::Ownership;

use super::{LinkSupervisor, Supervised};
use crate::{
    amqp::link::{
        ANSWER_TIMEOUT,
        hub::Evict,
        names::{Challenge, ECHO_TIMEOUT, LinkName},
        unanswered,
    },
    messages::{LinkNews, TemporaryEnded},
    runtime::Stop,
    telemetry::DetachLink,
};

impl Supervised {
    fn dismiss(&mut self, reason: CloseReason) {
        self.dismissal = Some(reason);
        self.child.stop(Stop::Now);
    }
}

impl LinkSupervisor {
    /// At each reload, ends the links that are no longer allowed.
    pub(super) fn follow_permissions(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(self.connection.services.reloaded().into_actor(self).map(
            |(), supervisor, ctx| {
                supervisor.follow_permissions(ctx);
                supervisor.check_permissions();
            },
        ));
    }

    fn check_permissions(&mut self) {
        let principal = self.connection.principal();
        for link in self.links.values_mut() {
            if let Some(Err(reason)) = link.resolved.as_ref().map(|it| it.node.check(&principal)) {
                link.dismiss(reason);
            }
        }
    }

    /// Ends each link when the last signature that covers it expires.
    pub(super) fn follow_signatures(&mut self, ctx: &mut Context<Self>) {
        self.expiry_timer.take().map(|it| ctx.cancel_future(it));
        self.expiry_timer = self.connection.signature_times_left().into_iter().min().map(|left| {
            ctx.run_later(left, |supervisor, ctx| {
                supervisor.follow_signatures(ctx);
                supervisor.check_permissions();
            })
        });
    }

    pub(super) fn await_answer(id: LinkId, ctx: &mut Context<Self>) {
        ctx.run_later(ANSWER_TIMEOUT, move |supervisor, _| {
            if let Some(link) = supervisor.links.get_mut(&id).filter(|it| !it.status.is_attached())
            {
                link.dismiss(unanswered("attach"));
            }
        });
    }

    /// Asks a link's peer for an echo, and detaches the link as stolen if the peer stays silent.
    fn challenge(&mut self, id: LinkId, ctx: &mut Context<Self>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let Some(patience) = link.name.as_ref().and_then(LinkName::time_to_answer) else { return };
        link.is_challenged = true;
        // No flow may precede our attach, so the peer cannot be asked yet.
        if !link.status.is_attached() {
            ctx.run_later(ECHO_TIMEOUT, move |supervisor, ctx| supervisor.challenge(id, ctx));
            return;
        }
        self.news.do_send(LinkNews::Challenge(id));
        let challenged = Instant::now();
        ctx.run_later(patience, move |supervisor, _| {
            let Some(link) = supervisor.links.get_mut(&id) else { return };
            link.is_challenged = false;
            if link.name.as_ref().is_some_and(|name| name.is_lost(challenged)) {
                link.dismiss(Condition::STOLEN.because(
                    "another connection with this login and container id has attached a link of \
                     this name, and this connection has been silent since",
                ));
            }
        });
    }
}

/// A temporary queue's reader has failed. This message also arrives after the link that created the
/// queue has ended, and is then ignored.
impl Handler<TemporaryEnded> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, TemporaryEnded(address): TemporaryEnded, _: &mut Context<Self>) {
        if self.connection.ownership(&address) != Ownership::Own {
            return;
        }
        let has_made = |it: &&mut Box<Supervised>| {
            it.resolved
                .as_ref()
                .and_then(|it| it.temporary.as_ref())
                .is_some_and(|it| it.address == address)
        };
        if let Some(link) = self.links.values_mut().find(has_made) {
            link.dismiss(
                Condition::RESOURCE_DELETED
                    .because(format!("the router's reader of {address} failed")),
            );
        }
    }
}

impl Handler<Evict> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, Evict(id, reason): Evict, _: &mut Context<Self>) {
        if let Some(link) = self.links.get_mut(&id) {
            link.dismiss(reason);
        }
    }
}

impl Handler<DetachLink> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, DetachLink { link_id, found }: DetachLink, _: &mut Context<Self>) {
        if let Some(link) = self.links.values_mut().find(|it| it.status.id == link_id) {
            link.dismiss(Condition::DETACH_FORCED.because("an operator has detached this link"));
            // The operator may have stopped waiting.
            _ = found.send(());
        }
    }
}

impl Handler<Challenge> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, Challenge(id): Challenge, ctx: &mut Context<Self>) {
        if self.links.get(&id).is_some_and(|link| !link.is_challenged) {
            self.challenge(id, ctx);
        }
    }
}
