//! Writes a member's commits, one at a time so that none overtakes another.

use std::time::{Duration, Instant};

use actix::Context;
use router_protocol::{Condition, quoted};
use router_routing::{Commit, CommitState, TopicIds, names::KAFKA_COMMIT};

use super::{
    GroupMember,
    identity::{AGE_AT_COMMIT, made_anew},
};
use crate::{
    kafka::client::{CommitError, Queries},
    runtime::Exit,
};

/// How often unchanged commits are written again. Kafka expires a commit older than
/// `offsets.retention.minutes`, which can be as low as 1. It does so even while a link that joins
/// no group is reading, and under the `consumer` protocol as soon as the last member has left.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(20);

/// Short, since a commit may wait behind a renewal and must follow settlement within a second.
const RENEWAL_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct Commits {
    state: CommitState,
    started: u64,
    landed: u64,
    /// `None` when a renewal is due at once.
    renewed: Option<Instant>,
}

impl Commits {
    pub(super) fn state(&self) -> CommitState {
        self.state
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state == CommitState::Idle
    }

    /// The number that the next commit to be started gets.
    pub(super) fn next_number(&self) -> u64 {
        self.started + 1
    }

    /// Whether Kafka has the commit of this number, or a later one.
    pub(super) fn has_landed(&self, number: u64) -> bool {
        self.landed >= number
    }

    pub(super) fn allow_retry(&mut self) {
        if self.state == CommitState::Failed {
            self.state = CommitState::Idle;
        }
    }

    pub(super) fn renew_soon(&mut self) {
        self.renewed = None;
    }
}

/// The topics' current ids, and the commit's result. No commit is made if a topic was recreated,
/// since the group's other clients would apply the old offsets to the new topic.
type Attempt = (TopicIds, Option<Result<Vec<Commit>, CommitError>>);

impl GroupMember {
    /// Starts a commit if one is due and none is under way.
    pub(super) fn commit(&mut self, ctx: &mut Context<Self>) {
        if !self.commits.is_idle() || self.consumer.is_none() {
            return;
        }
        let due = self.dispatcher.due_commits();
        if due.is_empty() {
            return;
        }
        self.commits.state = CommitState::InFlight;
        self.commits.started += 1;
        let (ids, present) = (self.identity.ids.clone(), self.present_ids(AGE_AT_COMMIT));
        let attempt = move |kafka: &Queries| {
            let present = present();
            let is_same = made_anew(&ids, &present).is_empty();
            (present, is_same.then(|| kafka.commit(&due).map(|()| due)))
        };
        self.ask(ctx, attempt, Self::attempted_commit);
    }

    fn attempted_commit(&mut self, (present, result): Attempt, ctx: &mut Context<Self>) {
        self.commits.state = CommitState::Idle;
        self.learn_ids(present);
        match result {
            None => {}
            Some(Ok(commits)) => {
                self.commits.landed = self.commits.started;
                self.placing.is_group_placed = true;
                self.telemetry.committed();
                self.dispatcher.committed(&commits);
            }
            Some(Err(error)) => self.commit_failed(&error, ctx),
        }
    }

    fn commit_failed(&mut self, error: &CommitError, ctx: &mut Context<Self>) {
        self.commits.state = CommitState::Failed;
        self.telemetry.commit_failed(error.why());
        let group = quoted(&self.subscription.group);
        let reason = match error {
            CommitError::NotAMember(_) if !self.subscription.joins_group() => {
                KAFKA_COMMIT.because(format!(
                    "group {group} has members, so Kafka refuses commits from a link with a \
                     partition filter; add ?commit=false to the address, or use another group"
                ))
            }
            CommitError::Denied(why) => Condition::UNAUTHORIZED_ACCESS
                .because(format!("Kafka denies the router commits for group {group}: {why}")),
            CommitError::Permanent(why) => {
                KAFKA_COMMIT.because(format!("Kafka refuses commits for group {group}: {why}"))
            }
            CommitError::TooLarge(_) => return self.dispatcher.halve_notes(),
            CommitError::NotAMember(_) | CommitError::Transient(_) => return,
        };
        self.dispatcher.release(&self.dispatcher.assigned_partitions());
        self.close(Exit::Failed(reason), ctx);
    }

    /// Writes unchanged commits again, so that Kafka does not expire them. A failure is ignored,
    /// since the next renewal follows.
    pub(super) fn renew_commits(&mut self, ctx: &mut Context<Self>) {
        let is_due = self.commits.renewed.is_none_or(|last| last.elapsed() >= RENEWAL_INTERVAL);
        if !is_due || !self.commits.is_idle() || !self.membership.is_stable() {
            return;
        }
        self.commits.renewed = Some(Instant::now());
        let (standing, ids) = (self.dispatcher.standing_commits(), self.identity.ids.clone());
        if !standing.is_empty() && self.consumer.is_some() {
            self.commits.state = CommitState::InFlight;
            let present = self.present_ids(AGE_AT_COMMIT);
            let renewal = move |kafka: &Queries| {
                if made_anew(&ids, &present()).is_empty() {
                    renew(kafka, standing, &ids);
                }
            };
            self.ask(ctx, renewal, |member, (), _| member.commits.state = CommitState::Idle);
        }
    }
}

/// Writes the `standing` commits again, except those that someone else has moved, such as an
/// operator. Blocks.
fn renew(kafka: &Queries, mut standing: Vec<Commit>, ids: &TopicIds) {
    let partitions = Vec::from_iter(standing.iter().map(|it| it.partition.clone()));
    if let Ok(stored) = kafka.committed(&partitions, ids, Instant::now() + RENEWAL_TIMEOUT) {
        standing.retain(|ours| {
            stored.valid.get(&ours.partition).is_none_or(|it| it.offset == ours.offset)
        });
        drop(kafka.commit(&standing));
    }
}
