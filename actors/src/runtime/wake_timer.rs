//! Wakes an actor at the earliest of the times that it asks for.

use std::time::Instant;

use actix::{Actor, AsyncContext, Context};

/// The time at which the actor is to be woken next.
#[derive(Default)]
pub(crate) struct WakeTimer(Option<Instant>);

impl WakeTimer {
    /// Calls `wake` at `due`, unless the actor's `timer` is set for that time or earlier. So an
    /// actor can ask after every message, and must ask again when it is woken.
    pub(crate) fn set<A: Actor<Context = Context<A>>>(
        actor: &mut A,
        timer: fn(&mut A) -> &mut Self,
        due: Instant,
        wake: fn(&mut A, &mut Context<A>),
        ctx: &mut Context<A>,
    ) {
        let Self(next) = timer(actor);
        if next.is_none_or(|next| due < next) {
            *next = Some(due);
            ctx.run_later(due.saturating_duration_since(Instant::now()), move |actor, ctx| {
                timer(actor).0.take_if(|next| *next == due);
                wake(actor, ctx);
            });
        }
    }
}
