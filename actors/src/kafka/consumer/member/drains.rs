//! Answers a link's drain once it has been offered all that Kafka had when the drain began.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use actix::Context;
use router_routing::{Offsets, Start};

use super::GroupMember;
use crate::{kafka::consumer::drains::Asked, messages::SourceEvent};

impl GroupMember {
    pub(super) fn answer_drains(&mut self, now: Instant, ctx: &mut Context<Self>) {
        let (dispatcher, is_final) = (&self.dispatcher, self.membership.is_final(now));
        // During a rebalance, the known end offsets may be of partitions that the member has lost.
        if !is_final {
            self.drains.forget_ends();
        }
        let is_over = |key, ends: Option<&Offsets>| {
            ends.is_some_and(|ends| dispatcher.has_offered_all_before(key, ends))
                || (is_final && dispatcher.is_standing_by(key))
        };
        for (key, id) in self.drains.take_answerable(now, is_over) {
            self.links.send(key, SourceEvent::Offered { offers: Vec::new(), drained: Some(id) });
        }
        if is_final && let Some((asked, deadline)) = self.drains.begin_question() {
            let partitions = asked.iter().flat_map(|&(key, _)| dispatcher.partitions_for(key));
            let partitions = Vec::from_iter(partitions.collect::<BTreeSet<_>>());
            let services = Arc::clone(&self.services);
            let ends = move || {
                let ask = || {
                    services
                        .lag_client
                        .ask(|it| it.offsets_at(&partitions, Start::Latest, deadline))
                };
                (asked, services.recent_commits.await_ends(ask).ok())
            };
            Self::ask_aside(ctx, ends, |member, (asked, ends): (Asked, _), _| {
                member.drains.end_question(asked, ends)
            });
        }
    }
}
