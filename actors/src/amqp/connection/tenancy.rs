//! Enforces a login on its connection: the user's limits and send rate, expiry and revocation.

use std::{
    pin::Pin,
    task::{self, Poll},
    time::Instant,
};

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use router_protocol::{CloseReason, Condition, Limit, SessionFrame, types::definitions::Role};
use tokio::time::{Sleep, sleep_until};

use super::Connection;
use crate::{
    access::Identity,
    amqp::link::{LoginChanged, MAX_BEFORE_TOKEN},
    runtime::{Exit, Stop, messages},
};

/// With a send rate, one read takes at most a tenth of a second's worth, so pauses stay short.
const READS_PER_SECOND: usize = 10;

/// The send-rate state of a connection that has a login name.
#[derive(Default)]
pub(super) struct SendThrottle {
    send_rate: Option<usize>,
    /// The socket is not read until this has passed.
    pause: Option<Pin<Box<Sleep>>>,
}

impl SendThrottle {
    /// Waits out any pause, and then returns how many bytes the next read may take.
    pub(super) fn poll_turn(&mut self, cx: &mut task::Context<'_>) -> Poll<usize> {
        if let Some(pause) = &mut self.pause {
            task::ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        Poll::Ready(self.send_rate.map_or(usize::MAX, |rate| rate.div_ceil(READS_PER_SECOND)))
    }
}

/// The bytes that a frame counts toward the send rate. `None` if it is unrelated to sending.
pub(super) fn sent_in(frame: &SessionFrame) -> Option<usize> {
    match frame {
        SessionFrame::Transfer(transfer) => Some(transfer.payload.len()),
        // A new sender waits until the rate covers what its user has already sent. Otherwise
        // reconnecting would bypass the rate.
        SessionFrame::Attach(attach) if attach.role == Role::Sender => Some(0),
        _ => None,
    }
}

/// Closes a connection whose login is no longer valid. This is a message because the socket is
/// polled after each message, but not always after a timer.
struct Revoke(String);

messages!(Revoke);

impl Connection {
    /// Starts to enforce the login. Called after the client has logged in, before its
    /// first session.
    pub(super) fn begin_tenancy(&mut self, ctx: &mut Context<Self>) -> Result<(), CloseReason> {
        self.context.login().iter().try_for_each(|it| self.context.join_tenant(it))?;
        self.context.owner.get_or_init(|| ctx.address().downgrade().recipient());
        self.watch_expiry(ctx);
        self.follow_reloads(ctx);
        Ok(())
    }

    /// Sets the timer for the login's expiry, or for the deadline to put a first token on `$cbs`.
    fn watch_expiry(&mut self, ctx: &mut Context<Self>) {
        let (left, why) = if self.context.awaits_token() {
            self.handshake_permit
                .iter()
                .for_each(|it| it.weigh(MAX_BEFORE_TOKEN, &self.context.services.limits));
            let why = "the client has not logged in, by SASL or by a token on $cbs";
            (Some(self.context.services.limits.handshake_timeout), why)
        } else {
            self.handshake_permit = None;
            (self.context.login_time_left(), "the token has expired")
        };
        self.expiry_timer.take().map(|it| ctx.cancel_future(it));
        self.expiry_timer = left.map(|left| {
            ctx.run_later(left, move |_, ctx| ctx.address().do_send(Revoke(why.to_owned())))
        });
    }

    fn follow_reloads(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(
            self.context
                .services
                .reloaded()
                .into_actor(self)
                .map(|(), it, ctx| it.follow_reloads(ctx)),
        );
        self.apply_rate();
        let security = self.context.services.security.borrow();
        let login = self
            .context
            .login()
            .filter(|_| security.disconnect_on_reload && self.handshake_permit.is_none());
        if let Some(why) = login.and_then(|it| security.revokes(&it)) {
            ctx.address().do_send(Revoke(format!("a reload has {why}")));
        }
    }

    fn apply_rate(&mut self) {
        if self.context.tenant().is_some() {
            self.throttle.get_or_insert_default().send_rate = self.context.user_limits().send_rate;
        }
    }

    /// Counts bytes of messages toward the user's send rate.
    pub(super) fn charge(&mut self, bytes: usize) {
        let (Some(throttle), Some(tenant)) = (&mut self.throttle, self.context.tenant()) else {
            return;
        };
        if let Some(until) =
            throttle.send_rate.and_then(|rate| tenant.charge(bytes, rate, Instant::now()))
        {
            throttle.pause = Some(Box::pin(sleep_until(until.into())));
            self.status.set_paced(until);
            tenant.status.held_back(Limit::UserSendRate, until);
            self.context.services.telemetry.limit_met(Some(Limit::UserSendRate));
        }
    }
}

impl Handler<LoginChanged> for Connection {
    type Result = ();

    fn handle(&mut self, _: LoginChanged, ctx: &mut Context<Self>) {
        self.status.set_names("", self.context.login().as_ref().and_then(Identity::user));
        self.apply_rate();
        self.watch_expiry(ctx);
    }
}

impl Handler<Revoke> for Connection {
    type Result = ();

    fn handle(&mut self, Revoke(why): Revoke, _: &mut Context<Self>) {
        self.close(Stop::Now, Exit::Failed(Condition::UNAUTHORIZED_ACCESS.because(why)));
    }
}
