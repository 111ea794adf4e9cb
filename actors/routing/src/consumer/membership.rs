//! Which partitions a consumer has, and how it gains them and gives them up.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{Dispatcher, StartPosition};
use crate::{Offsets, TopicPartition};

/// How long revoked partitions wait for settlements. The whole group waits with them.
const SETTLE_GRACE: Duration = Duration::from_secs(2);

/// After this long, revoked partitions are given up with or without a commit. Their next owner then
/// repeats some records.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(7);
const HANDOVER_COMMIT_ATTEMPTS: u8 = 3;

/// How long a member with an empty assignment expects more. Under the incremental protocols a new
/// member gets its partitions only after the other members' next heartbeat and handover.
const SECOND_ROUND_PATIENCE: Duration = Duration::from_secs(10);

/// The same wait under the `consumer` protocol, where a dead member keeps its partitions until its
/// session times out. By default that takes 45 s.
const FIRST_ASSIGNMENT_PATIENCE: Duration = Duration::from_secs(60);

/// How a consumer gets its partitions, as of one rebalance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// The consumer is in no group, and assigns itself the partitions that it finds.
    Alone,
    /// Every revocation takes all partitions, and an assignment follows.
    Eager,
    /// A revocation takes only the partitions that move. An assignment of the same generation
    /// follows.
    Cooperative { generation: i32 },
    /// Kafka's `consumer` protocol: partitions are taken and given one by one.
    Consumer,
}

/// What the Kafka consumer is to do.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// Answer an assignment: start reading these partitions, each at its offset.
    Assign(Offsets),
    /// Answer a revocation: stop reading these partitions.
    Unassign(Vec<TopicPartition>),
    Commit,
    /// Close the consumer, which leaves the group.
    Close,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CommitState {
    #[default]
    Idle,
    InFlight,
    /// The last commit failed, and the next commit must wait a moment.
    Failed,
}

/// The writes to Kafka that a handover may wait for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pending {
    pub commit: CommitState,
    pub writes_dead_letters: bool,
}

/// | From | On | To |
/// |---|---|---|
/// | `Joining` | An assignment has been placed | `Consuming` |
/// | `Joining`, `Consuming` | A revocation, a doubtful assignment, or a stop | `Revoking` |
/// | `Revoking` | The commit, after an incremental revocation | `Consuming` |
/// | `Revoking` | The commit, after an eager revocation | `Joining` |
/// | `Revoking` | The commit, after a doubtful assignment | `Rejoining` |
/// | `Revoking`, `Rejoining` | The commit after a stop, or a stop | `Leaving` |
/// | `Rejoining` | The old consumer has closed | `Joining` |
#[derive(Debug, Default)]
enum Phase {
    #[default]
    Joining,
    Consuming,
    Revoking(Handover),
    Rejoining,
    Leaving,
}

#[derive(Debug)]
struct Handover {
    partitions: Vec<TopicPartition>,
    began: Instant,
    commit_attempts: u8,
    then: AfterHandover,
}

/// What follows a handover. When two handovers merge, the variant declared later wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum AfterHandover {
    Consume,
    Join,
    Rejoin,
    Leave,
}

#[derive(Debug, Default)]
pub struct Membership {
    phase: Phase,
    /// Assigned partitions whose start offsets are not known yet.
    unplaced: Option<Vec<TopicPartition>>,
    /// After an empty assignment: the time until which partitions may still arrive.
    more_by: Option<Instant>,
    /// The generation of a cooperative revocation, until the assignment that should end it.
    revoked_in: Option<i32>,
    /// Whether partitions were lost, and no assignment has come since.
    has_lost: bool,
    /// Why the consumer may have missed a change to its assignment.
    doubt: Option<&'static str>,
    effects: VecDeque<Effect>,
}

impl Membership {
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// The assigned partitions whose start offsets must be passed to [`Self::placed`].
    pub fn unplaced(&self) -> Option<&[TopicPartition]> {
        self.unplaced.as_deref()
    }

    /// Whether the consumer has its assignment, which may be empty, and no rebalance is under way.
    pub fn is_stable(&self) -> bool {
        matches!(self.phase, Phase::Consuming) && self.unplaced.is_none()
    }

    /// Whether the assignment is settled and no more partitions are expected. Only then does the
    /// end of these partitions mean that the consumer has nothing left to read.
    pub fn is_final(&self, now: Instant) -> bool {
        self.is_stable() && self.more_by.is_none_or(|deadline| deadline <= now)
    }

    pub fn awaits_assignment(&self) -> bool {
        matches!(self.phase, Phase::Joining) && self.unplaced.is_none()
    }

    /// Whether the consumer is to be closed. It then answers no further rebalance itself.
    pub fn is_closing(&self) -> bool {
        match &self.phase {
            Phase::Revoking(handover) => handover.then >= AfterHandover::Rejoin,
            phase => matches!(phase, Phase::Rejoining | Phase::Leaving),
        }
    }

    /// The reason to [`Self::rejoin`], if there is one. The caller should first wait until the
    /// group coordinator answers, so that the handover can commit.
    pub fn doubt(&self) -> Option<&'static str> {
        self.doubt.filter(|_| self.is_stable())
    }

    /// Marks the assignment as doubtful. Under the `consumer` protocol Kafka reports a change once,
    /// in a heartbeat response, and expects a client that missed the response to ask again. After a
    /// time-out librdkafka does not ask.
    pub fn heartbeat_timed_out(&mut self) {
        self.doubt.get_or_insert("its coordinator answered too late");
    }

    /// Notes that the consumer has joined with an empty first assignment, which librdkafka does not
    /// report under the `consumer` protocol.
    ///
    /// After a loss, that assignment is doubtful. When brokers restart, librdkafka can report
    /// partitions as lost and yet stay the member that Kafka has given them to. Nobody would read
    /// them again.
    pub fn joined_unseen(&mut self, dispatcher: &mut Dispatcher, now: Instant) {
        if self.awaits_assignment() {
            if std::mem::take(&mut self.has_lost) {
                self.doubt.get_or_insert("it has got no partition since it lost some");
            }
            dispatcher.assign(Vec::new());
            (self.phase, self.more_by) = (Phase::Consuming, Some(now + FIRST_ASSIGNMENT_PATIENCE));
        }
    }

    pub fn assigned(
        &mut self,
        partitions: Vec<TopicPartition>,
        protocol: Protocol,
        dispatcher: &mut Dispatcher,
    ) {
        if self.is_closing() {
            return;
        }
        self.has_lost = false;
        // When a topic changes, librdkafka joins again without waiting for the answer to the last
        // rebalance. That rebalance's unfinished handover ends here, too late for a commit.
        let mut overtaken = Vec::new();
        if let Phase::Revoking(handover) = &mut self.phase {
            overtaken = std::mem::take(&mut handover.partitions);
            self.phase = Phase::Consuming;
        }
        if protocol == Protocol::Eager {
            overtaken = dispatcher.assigned_partitions();
            (self.phase, self.unplaced) = (Phase::Joining, None);
        }
        let is_expected =
            |generation| overtaken.is_empty() && protocol == Protocol::Cooperative { generation };
        // Once a cooperative handover is overtaken, librdkafka ignores all later rebalances.
        if !self.revoked_in.take().is_none_or(is_expected) {
            self.doubt.get_or_insert("a topic changed during a rebalance");
        }
        if !overtaken.is_empty() {
            dispatcher.suspend(&overtaken);
            self.effects.push_back(Effect::Unassign(overtaken));
        }
        self.unplaced.get_or_insert_default().extend(partitions);
    }

    /// Starts reading at `places`. Returns false, and does nothing, if these are no longer the
    /// partitions that wait for start offsets.
    pub fn placed(
        &mut self,
        places: Vec<StartPosition>,
        protocol: Protocol,
        dispatcher: &mut Dispatcher,
        now: Instant,
    ) -> bool {
        let answered = || places.iter().map(|place| &place.partition);
        if self.unplaced.take_if(|asked| asked.iter().eq(answered())).is_none() {
            return false;
        }
        self.effects.push_back(Effect::Assign(dispatcher.assign(places)));
        let may_get_more = matches!(protocol, Protocol::Cooperative { .. } | Protocol::Consumer)
            && dispatcher.assigned_partitions().is_empty();
        self.more_by = may_get_more.then(|| now + SECOND_ROUND_PATIENCE);
        if matches!(self.phase, Phase::Joining) {
            self.phase = Phase::Consuming;
        }
        true
    }

    /// Begins a handover. If the partitions are `lost`, another member may have them already, and
    /// it is too late to commit.
    pub fn revoked(
        &mut self,
        partitions: Vec<TopicPartition>,
        lost: bool,
        protocol: Protocol,
        dispatcher: &mut Dispatcher,
        now: Instant,
    ) {
        if self.is_closing() {
            return;
        }
        self.revoked_in = match protocol {
            Protocol::Cooperative { generation } if !lost => Some(generation),
            _ => None,
        };
        if lost {
            dispatcher.suspend(&partitions);
            (self.doubt, self.has_lost) = (None, true);
        }
        let joins = protocol == Protocol::Eager || lost;
        let then = if joins { AfterHandover::Join } else { AfterHandover::Consume };
        self.hand_over(partitions, then, dispatcher, now);
    }

    /// Hands over all partitions and has the consumer replaced, since librdkafka cannot safely
    /// unsubscribe in mid-rebalance.
    pub fn rejoin(&mut self, dispatcher: &mut Dispatcher, now: Instant) {
        if !self.is_closing() {
            self.unplaced = None;
            self.hand_over(
                dispatcher.assigned_partitions(),
                AfterHandover::Rejoin,
                dispatcher,
                now,
            );
        }
    }

    pub fn leave(&mut self, dispatcher: &mut Dispatcher, now: Instant) {
        self.unplaced = None;
        match self.phase {
            Phase::Rejoining | Phase::Leaving => self.phase = Phase::Leaving,
            _ => self.hand_over(
                dispatcher.assigned_partitions(),
                AfterHandover::Leave,
                dispatcher,
                now,
            ),
        }
    }

    /// The consumer has closed. True if a new one is to take its place.
    pub fn closed(&mut self) -> bool {
        let rejoins = matches!(self.phase, Phase::Rejoining);
        *self = Self {
            phase: if rejoins { Phase::Joining } else { Phase::Leaving },
            ..Self::default()
        };
        rejoins
    }

    /// Moves a handover on: it waits briefly for settlements, commits, and lets the partitions go.
    pub fn advance(&mut self, pending: Pending, dispatcher: &mut Dispatcher, now: Instant) {
        let Phase::Revoking(handover) = &mut self.phase else { return };
        // A leaving consumer gets no more settlements, but its dead letters may still be written.
        let may_move = match handover.then {
            AfterHandover::Leave => pending.writes_dead_letters,
            _ => pending.writes_dead_letters || dispatcher.awaits_settlements(),
        };
        if may_move && now < handover.began + SETTLE_GRACE {
            return;
        }
        if now < handover.began + HANDOVER_TIMEOUT {
            if pending.commit == CommitState::InFlight
                || dispatcher.is_in_transaction_among(&handover.partitions)
            {
                return;
            }
            if handover.commit_attempts < HANDOVER_COMMIT_ATTEMPTS
                && dispatcher.has_due_commit(&handover.partitions)
            {
                if pending.commit == CommitState::Idle {
                    handover.commit_attempts += 1;
                    self.effects.push_back(Effect::Commit);
                }
                return;
            }
        }
        let partitions = std::mem::take(&mut handover.partitions);
        match handover.then {
            // The partitions may be assigned again, and their records then need not be repeated.
            AfterHandover::Join | AfterHandover::Rejoin => dispatcher.suspend(&partitions),
            AfterHandover::Consume | AfterHandover::Leave => dispatcher.release(&partitions),
        }
        let (phase, effect) = match handover.then {
            AfterHandover::Consume => (Phase::Consuming, Effect::Unassign(partitions)),
            AfterHandover::Join => (Phase::Joining, Effect::Unassign(partitions)),
            AfterHandover::Rejoin => (Phase::Rejoining, Effect::Close),
            AfterHandover::Leave => (Phase::Leaving, Effect::Close),
        };
        self.phase = phase;
        self.effects.push_back(effect);
    }

    /// Begins a handover, and merges into it any earlier rebalance that is still unanswered.
    fn hand_over(
        &mut self,
        mut partitions: Vec<TopicPartition>,
        mut then: AfterHandover,
        dispatcher: &mut Dispatcher,
        now: Instant,
    ) {
        if let Some(unplaced) = self.unplaced.take() {
            let (never_read, kept): (Vec<_>, Vec<_>) =
                unplaced.into_iter().partition(|it| partitions.contains(it));
            partitions.retain(|it| !never_read.contains(it));
            self.unplaced = (!kept.is_empty()).then_some(kept);
        }
        if let Phase::Revoking(earlier) = std::mem::take(&mut self.phase) {
            partitions.extend(earlier.partitions);
            then = then.max(earlier.then);
        }
        partitions.sort();
        partitions.dedup();
        dispatcher.revoke(&partitions);
        self.phase = Phase::Revoking(Handover { partitions, began: now, commit_attempts: 0, then });
    }
}
