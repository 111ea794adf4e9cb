//! Writes a member's commits, one at a time so that none overtakes another.

use actix::Context;
use router_protocol::quoted;
use router_routing::{Commit, names::KAFKA_COMMIT};

use super::GroupMember;
use crate::{kafka::client::CommitError, messages::Exit};

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Commits {
    #[default]
    Idle,
    InFlight,
    /// Until the next tick.
    Failed,
}

impl Commits {
    pub(super) fn is_in_flight(&self) -> bool {
        *self == Self::InFlight
    }

    pub(super) fn may_start(&self) -> bool {
        *self == Self::Idle
    }

    pub(super) fn allow_retry(&mut self) {
        if *self == Self::Failed {
            *self = Self::Idle;
        }
    }
}

impl GroupMember {
    /// Starts a commit if one is due and none is under way.
    pub(super) fn commit(&mut self, ctx: &mut Context<Self>) {
        if !self.commits.may_start() || self.consumer.is_none() {
            return;
        }
        let due = self.feed.due_commits();
        if !due.is_empty() {
            self.commits = Commits::InFlight;
            let offsets =
                due.iter().map(|commit| (commit.partition.clone(), commit.offset)).collect();
            self.ask(ctx, move |kafka| kafka.commit(&offsets).map(|()| due), Self::committed);
        }
    }

    fn committed(&mut self, result: Result<Vec<Commit>, CommitError>, ctx: &mut Context<Self>) {
        self.commits = if result.is_ok() { Commits::Idle } else { Commits::Failed };
        let group = quoted(&self.subscription.group);
        let error = match result {
            Ok(commits) => {
                self.label.committed();
                return self.feed.committed(&commits);
            }
            Err(error) => error,
        };
        let (CommitError::NotAMember(why)
        | CommitError::Permanent(why)
        | CommitError::Passing(why)) = &error;
        self.label.commit_failed(why);
        let description = match error {
            CommitError::NotAMember(_) if !self.subscription.joins_group() => format!(
                "group {group} has members, so Kafka refuses commits from a link with a partition \
                 filter; add ?commit=false to the address, or use another group"
            ),
            CommitError::Permanent(why) => {
                format!("Kafka refuses commits for group {group}: {why}")
            }
            CommitError::NotAMember(_) | CommitError::Passing(_) => return,
        };
        self.feed.release(&self.feed.partitions());
        self.close(Exit::Failed(KAFKA_COMMIT.because(description)), ctx);
    }
}
