//! What a receiver's outcome means for its record.

use std::time::{Duration, Instant};

use router_protocol::{CloseReason, Condition, Outcome};

use super::Feed;
use crate::{
    Addressed, Fetched, OnReject,
    bridge::OnRefusal,
    dead_letter::{self, Cause},
    format,
};

/// A record that comes back once is sent again at once. After that the wait starts here and
/// doubles. It stops short of the five seconds that a drain may take.
const FIRST_BACK_OFF: Duration = Duration::from_millis(25);
const MAX_BACK_OFF: Duration = Duration::from_secs(2);

/// A record that will not be delivered again, and what is to be done about it.
#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    pub tag: u64,
    /// Such as `orders[2] offset 17`.
    pub place: String,
    pub cause: Cause,
    pub disposal: Disposal,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Disposal {
    /// Write this, then call [`Feed::finish`].
    DeadLetter(Addressed),
    /// Finished, by policy or because it is a dead letter already.
    Skipped,
    /// Finished, because it is past its expiry.
    Expired,
    /// Not finished. The link must end.
    Detach(CloseReason),
}

impl Feed {
    /// `unix_ms` is `now` on the wall clock. A record whose partition is gone is ignored.
    pub fn settle(
        &mut self,
        tag: u64,
        outcome: Outcome,
        now: Instant,
        unix_ms: i64,
    ) -> Option<Verdict> {
        let held = self.held.get_mut(&tag)?;
        let on_refusal = self.subscription.outbound.map(|outbound| outbound.on_refusal);
        let is_retried = on_refusal == Some(OnRefusal::Retry) && outcome != Outcome::Accepted;
        let cause = match if is_retried { Outcome::Released } else { outcome } {
            Outcome::Accepted => {
                self.finish(tag);
                return None;
            }
            Outcome::Rejected(error) => Cause::Rejected(error),
            Outcome::Modified { undeliverable_here: true, .. } => Cause::Undeliverable,
            returned => {
                if matches!(returned, Outcome::Modified { delivery_failed: true, .. }) {
                    held.failures += 1;
                }
                if held.failures < self.policies.of(&held.fetched.partition.topic).max_deliveries {
                    held.due = held.returns.checked_sub(1).map(|doublings| {
                        now + (FIRST_BACK_OFF * (1 << doublings.min(16))).min(MAX_BACK_OFF)
                    });
                    held.returns = held.returns.saturating_add(1);
                    self.requeue(tag);
                    return None;
                }
                Cause::MaxDeliveries
            }
        };
        let is_expired = cause == Cause::Undeliverable
            && on_refusal.is_none()
            && format::is_expired(&held.fetched, unix_ms);
        self.judge(tag, cause, is_expired)
    }

    pub(super) fn judge(&mut self, tag: u64, cause: Cause, is_expired: bool) -> Option<Verdict> {
        let fetched = &self.held.get(&tag)?.fetched;
        let place = format!("{} offset {}", fetched.partition, fetched.offset);
        let disposal =
            if is_expired { Disposal::Expired } else { self.dispose(fetched, &place, &cause) };
        if matches!(disposal, Disposal::Skipped | Disposal::Expired) {
            self.finish(tag);
        }
        Some(Verdict { tag, place, cause, disposal })
    }

    fn dispose(&self, fetched: &Fetched, place: &str, cause: &Cause) -> Disposal {
        let origin = &fetched.partition.topic;
        let policy = self.policies.of(origin);
        let detach = |why: &str| {
            let cause = cause.name();
            let description = format!("{place} was refused ({cause}) and stays in Kafka: {why}");
            Disposal::Detach(Condition::PRECONDITION_FAILED.because(description))
        };
        let letters = policy.dead_letter.of(origin);
        let is_letter = dead_letter::is_one(fetched) || letters.as_ref() == Ok(origin);
        // A bridge passes a record only once the broker or the dead-letter topic has it.
        let on_reject = match self.subscription.outbound.map(|outbound| outbound.on_refusal) {
            None => policy.on_reject,
            Some(OnRefusal::Retry) => return detach("the bridge has on_reject = \"retry\""),
            Some(OnRefusal::DeadLetter) if is_letter => return detach("it is a dead letter"),
            Some(OnRefusal::DeadLetter) => OnReject::DeadLetter,
        };
        match (on_reject, letters) {
            (OnReject::Detach, _) => detach("the topic has on_reject = \"detach\""),
            (OnReject::Skip, _) => Disposal::Skipped,
            // A link that commits nothing leaves the record to those that do.
            _ if !self.subscription.commits || is_letter => Disposal::Skipped,
            (_, Ok(topic)) => {
                let record = dead_letter::copy(fetched, &self.subscription.group, cause);
                Disposal::DeadLetter(Addressed { topic, partition: None, record })
            }
            (_, Err(_)) => detach("its dead-letter topic's name would be too long"),
        }
    }
}
