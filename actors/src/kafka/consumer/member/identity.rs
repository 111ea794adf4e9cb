//! Notices that a topic was deleted and recreated, and has the member read it from its beginning.
//!
//! librdkafka knows a topic only by name. It goes on in the new topic at the old topic's offset, or
//! waits for ever for the old leader epoch. So the consumer is replaced.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Context;
use router_routing::{Topic, TopicIds};

use super::GroupMember;

/// How old the cached topic ids may be when a commit checks them. All members share that cache.
pub(super) const AGE_AT_COMMIT: Duration = Duration::from_millis(250);

/// Short, since a commit may wait behind this query and must follow settlement within a second.
const TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Identity {
    /// The ids of the topics that the member's offsets belong to.
    pub(super) ids: TopicIds,
    /// When the offsets last jumped backward. Cleared once Kafka has been asked whether the topic
    /// was recreated.
    doubted_at: Option<Instant>,
    is_asking: bool,
}

impl Identity {
    /// Whether a topic may have been recreated. Nothing is sent meanwhile, since those records
    /// would be sent again once the new topic is noticed.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubted_at.is_some()
    }
}

/// The topics that have another id at `present` than they had `before`.
pub(super) fn made_anew(before: &TopicIds, present: &TopicIds) -> Vec<Topic> {
    let changed =
        before.iter().filter(|&(topic, id)| present.get(topic).is_some_and(|it| it != id));
    changed.map(|(topic, _)| topic.clone()).collect()
}

impl GroupMember {
    /// Returns a blocking query for the topics' current ids. It finds none if Kafka does not answer
    /// within [`TIMEOUT`].
    pub(super) fn present_ids(&self, max_age: Duration) -> impl FnOnce() -> TopicIds + use<> {
        let (services, subscription) = (Arc::clone(&self.services), Arc::clone(&self.subscription));
        move || {
            let deadline = Instant::now() + TIMEOUT;
            services
                .lag_client
                .topic_ids(&subscription.topics, max_age, deadline)
                .unwrap_or_default()
        }
    }

    pub(super) fn follow_topic_ids(&mut self, ctx: &mut Context<Self>) {
        let seen = self.services.lag_client.last_topic_ids(&self.subscription.topics);
        if self.identity.is_in_doubt() || !made_anew(&self.identity.ids, &seen).is_empty() {
            self.check_identity(ctx);
        }
    }

    pub(super) fn doubt_identity(&mut self, ctx: &mut Context<Self>) {
        self.identity.doubted_at = Some(Instant::now());
        self.check_identity(ctx);
    }

    fn check_identity(&mut self, ctx: &mut Context<Self>) {
        if !self.identity.is_asking {
            let (present, doubted_at) =
                (self.present_ids(Duration::ZERO), self.identity.doubted_at);
            self.identity.is_asking =
                self.ask(ctx, move |_| (present(), doubted_at), Self::checked_identity);
        }
    }

    fn checked_identity(
        &mut self,
        (present, doubted_at): (TopicIds, Option<Instant>),
        ctx: &mut Context<Self>,
    ) {
        self.identity.is_asking = false;
        self.identity.doubted_at.take_if(|latest| Some(*latest) == doubted_at);
        self.learn_ids(present);
        if self.identity.is_in_doubt() {
            self.check_identity(ctx);
        }
    }

    pub(super) fn learn_ids(&mut self, present: TopicIds) {
        let new = made_anew(&self.identity.ids, &present);
        self.identity.ids.extend(present);
        for topic in &new {
            self.recall_offers();
            self.telemetry.made_anew(topic);
            self.dispatcher.forget_topic(topic);
            self.placing.forget_topic(topic);
        }
        if !new.is_empty() {
            self.identity.doubted_at = None;
            self.replace_consumer();
        }
    }
}
