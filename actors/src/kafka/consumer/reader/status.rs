//! Publishes the status of a reader's links, for their rows on the page and in the metrics.

use std::{sync::Arc, time::Instant};

use router_routing::LinkKey;

use super::Reader;
use crate::telemetry::{MemberStatus, StatusOrigin};

impl Reader {
    pub(super) fn publish_idle_status(&mut self, now: Instant) {
        self.idle_status = Some(Arc::new(self.status(None, self.idle_status.as_deref(), now)));
    }

    pub(super) fn publish_status(&mut self, now: Instant) {
        self.publish_idle_status(now);
        for (&key, attached) in self.links.iter().filter(|(_, it)| it.is_ready) {
            let mut activity = attached.link.status.activity();
            let own = self
                .fanout
                .is_active(key)
                .then(|| self.status(Some(key), activity.member.as_deref(), now));
            activity.member = own.map(Arc::new).or_else(|| self.idle_status.clone());
        }
    }

    fn status(
        &self,
        key: Option<LinkKey>,
        before: Option<&MemberStatus>,
        now: Instant,
    ) -> MemberStatus {
        let origin =
            StatusOrigin { id: self.id.0, subscription: &self.subscription, is_stable: true };
        let status = self.telemetry.status(origin, self.fanout.report(key), before, now);
        MemberStatus { schema_wait: self.schema_wait.clone(), ..status }
    }
}
