//! An egress link's unsettled deliveries, and the metrics and spans of how they end.

use std::{collections::BTreeMap, time::Instant};

use router_protocol::{Outcome, Sequence};

use crate::{
    runtime::Totals,
    telemetry::{Counted, MessageSpan, Telemetry},
};

#[derive(Default)]
pub(super) struct Unsettled {
    /// When each was sent, and its size, by tag.
    deliveries: Sequence<(Instant, usize)>,
    /// Deliveries with the same send time and outcome that are not yet counted in the metrics.
    run: Option<((Instant, Counted), Totals)>,
    /// The spans of the traced deliveries, by tag.
    spans: BTreeMap<u64, Box<MessageSpan>>,
}

impl Unsettled {
    pub(super) fn len(&self) -> usize {
        self.deliveries.len()
    }

    pub(super) fn add(&mut self, tag: u64, size: usize, span: Option<MessageSpan>, now: Instant) {
        self.spans.extend(span.map(|it| (tag, Box::new(it))));
        self.deliveries.insert(tag, (now, size));
    }

    /// Settles a delivery. False if it was settled already. Call [`Self::count`] after each batch.
    pub(super) fn settle(&mut self, tag: u64, outcome: &Outcome, telemetry: &Telemetry) -> bool {
        let Some((sent, size)) = self.deliveries.remove(tag) else { return false };
        if let Some(tracer) = &telemetry.tracer
            && let Some(span) = self.spans.remove(&tag)
        {
            tracer.settled(*span, outcome);
        }
        let kind = (sent, Counted::egress(outcome));
        if self.run.as_ref().is_some_and(|(of_run, _)| *of_run != kind) {
            self.count(telemetry);
        }
        self.run.get_or_insert((kind, Totals::default())).1.add(size);
        true
    }

    pub(super) fn count(&mut self, telemetry: &Telemetry) {
        if let Some(((sent, counted), Totals { messages, bytes })) = self.run.take() {
            telemetry.series.count(counted, messages, bytes);
            telemetry.series.settlement.record_many(sent.elapsed(), messages as usize);
        }
    }

    /// Counts the deliveries that are still unsettled when the link ends.
    pub(super) fn abandon(&self, telemetry: &Telemetry) {
        let bytes = self.deliveries.from(0).map(|(_, &(_, size))| size as u64).sum();
        telemetry.series.count(Counted::EgressUnsettled, self.len() as u64, bytes);
    }
}
