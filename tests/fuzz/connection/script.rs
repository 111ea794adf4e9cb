//! The steps of a script. Each is a byte for its kind, and then its arguments.

use std::time::Duration;

use router_protocol::{Condition, Limit, types::definitions::Role};

use super::owner::Owner;
use crate::support::{frame, head};

/// The peer sends these bytes.
pub(super) const BYTES: u8 = 0;
/// The peer sends a frame: its channel, its descriptor code, a count of fields, those, and a payload.
pub(super) const FRAME: u8 = 1;
/// The peer reads so many bytes, and no more for now.
const READ_SOME: u8 = 2;
pub(super) const READ_ALL: u8 = 3;
/// Tens of milliseconds pass.
pub(super) const WAIT: u8 = 4;
const HANG_UP: u8 = 5;
const PAUSE: u8 = 6;
pub(super) const BEGIN: u8 = 7;
// The owner's further steps take the place of a session, the place of a link, and a number.
pub(super) const ATTACH: u8 = 8;
pub(super) const GRANT: u8 = 9;
pub(super) const SEND: u8 = 10;
const SHED: u8 = 11;
pub(super) const DETACH: u8 = 12;
const END: u8 = 13;
const CLOSE: u8 = 14;

// Actors take their turns in any order. These bits put off the connection's, and the links'.
const CONNECTION_IS_LATE: u8 = 0x80;
const LINKS_ARE_LATE: u8 = 0x40;

pub(super) fn take_step(owner: &mut Owner, step: &[u8]) {
    let ([kind], arguments) = head(step);
    let ([first, second, number], rest) = head(arguments);
    let reason = (number & 1 == 1).then(|| Condition::INTERNAL_ERROR.because("why ".repeat(200)));
    let now = owner.now;
    match kind & 0x0f {
        BYTES => owner.hear(arguments),
        FRAME => owner.hear(&frame(first, second, number, rest)),
        READ_SOME => owner.write(first.into()),
        READ_ALL => owner.write(usize::MAX),
        WAIT => owner.wait(Duration::from_millis(10) * first.into()),
        HANG_UP if first == 0 => owner.connection.handle_input_ended(now),
        HANG_UP => owner.connection.handle_transport_error("reset", now),
        PAUSE => owner.connection.handle_input_paused(now),
        BEGIN => _ = owner.connection.begin(),
        END => owner.end(first, reason.as_ref()),
        CLOSE => owner.close(reason.as_ref()),
        kind => owner.in_session(first, |session, tally| match kind {
            ATTACH => {
                session.attach([Role::Sender, Role::Receiver][usize::from(number & 1)].clone())
            }
            GRANT => session.grant(second, number.into()),
            SEND => session.send(second, 8 * usize::from(number), tally),
            SHED => session.shed(second, Limit::ConnectionMemory),
            DETACH => session.detach_at(second, reason.as_ref()),
            _ => {}
        }),
    }
    if kind & CONNECTION_IS_LATE == 0 {
        owner.dispatch();
    }
    if kind & LINKS_ARE_LATE == 0 {
        owner.serve_links();
    }
}
