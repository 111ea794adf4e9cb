//! Publishes each link's status, for its row on the page and in the metrics.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Context;
use router_routing::{LinkKey, StoredCommit};

use super::GroupMember;
use crate::{
    kafka::client::Queries,
    telemetry::{MemberStatus, StatusOrigin},
};

/// Short, since a commit may wait behind this query and must follow settlement within a second.
const INQUIRY_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Published {
    /// The one status shared by all links that have no partition or, in a queue, nothing unsettled.
    /// Thousands of such links thus cost nothing.
    standby: Option<Arc<MemberStatus>>,
    /// The links that were last given a status of their own.
    active: BTreeSet<LinkKey>,
}

impl GroupMember {
    /// Keeps the group's lag up to date. Only Kafka knows the commits that are made elsewhere.
    pub(super) fn inquire_about_commits(&self, ctx: &mut Context<Self>) {
        // Questions must not pile up behind a commit that is stuck.
        if !self.membership.is_stable() || !self.commits.is_idle() {
            return;
        }
        let now = Instant::now();
        for inquiry in self.telemetry.inquiries(&self.subscription, now) {
            let assigned = self.dispatcher.assigned_partitions();
            let has_all = inquiry.partitions.iter().all(|it| assigned.binary_search(it).is_ok());
            if has_all && self.subscription.joins_group() && !self.dispatcher.is_in_transaction() {
                let own = self.dispatcher.standing_commits().into_iter();
                let own =
                    own.map(|it| (it.partition, StoredCommit { offset: it.offset, note: it.note }));
                self.telemetry.inquiry_answered(
                    &inquiry,
                    &own.collect(),
                    self.dispatcher.first_records(),
                );
                continue;
            }
            let ids = self.identity.ids.clone();
            let question = move |kafka: &Queries| {
                (kafka.committed(&inquiry.partitions, &ids, now + INQUIRY_TIMEOUT), inquiry)
            };
            self.ask(ctx, question, |member, (commits, inquiry), _| {
                if let Ok(commits) = commits {
                    member.telemetry.inquiry_answered(
                        &inquiry,
                        &commits.valid,
                        member.dispatcher.first_records(),
                    );
                }
            });
        }
    }

    pub(super) fn publish_first_status(&mut self, key: LinkKey) {
        self.published.active.insert(key);
        self.publish_own_status(key, Instant::now());
    }

    pub(super) fn publish_status(&mut self, now: Instant) {
        let mut active = BTreeSet::from_iter(self.dispatcher.active_links());
        active.extend(self.dispatcher.links_awaiting_partitions());
        active.iter().for_each(|&key| self.publish_own_status(key, now));
        let mut outdated = std::mem::replace(&mut self.published.active, active);
        let standby = self.status(None, self.published.standby.as_deref(), now);
        if self.published.standby.as_ref().is_none_or(|it| standby.differs_from(it)) {
            self.published.standby = Some(Arc::new(standby));
            outdated.extend(self.links.ready());
        }
        for link in
            outdated.difference(&self.published.active).filter_map(|&key| self.links.get(key))
        {
            link.status.activity().member.clone_from(&self.published.standby);
        }
    }

    fn publish_own_status(&self, key: LinkKey, now: Instant) {
        let Some(link) = self.links.get(key) else { return };
        let before = link.status.activity().member.clone();
        let status = self.status(Some(key), before.as_deref(), now);
        link.status.activity().member = Some(Arc::new(status));
    }

    fn status(
        &self,
        key: Option<LinkKey>,
        before: Option<&MemberStatus>,
        now: Instant,
    ) -> MemberStatus {
        let origin = StatusOrigin {
            id: self.id.0,
            subscription: &self.subscription,
            is_stable: self.membership.is_stable(),
        };
        let status = self.telemetry.status(origin, self.dispatcher.report(key), before, now);
        let is_own = |ticket| self.dispatcher.is_dead_letter_of(key, ticket);
        let dead_letter_failure =
            self.dead_letters.failure(is_own).map(|it| it.description.clone());
        MemberStatus { dead_letter_failure, schema_wait: self.flow.schema_wait.clone(), ..status }
    }
}
