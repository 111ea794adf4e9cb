//! The bridges that the root runs, and how a reload changes them.

use std::{collections::BTreeMap, sync::Arc};

use router_routing::Topic;

use crate::{
    runtime::Bridge,
    telemetry::{BridgeStatus, Listed, Telemetry},
};

/// Each bridge has a number that is never reused. It keeps its number and totals when its settings
/// change.
#[derive(Default)]
pub(super) struct Bridges {
    running: BTreeMap<usize, Listed<BridgeStatus>>,
    /// What the configuration says now. A bridge that differs from it is on its way out.
    wanted: Vec<Arc<Bridge>>,
    last_number: usize,
}

impl Bridges {
    /// Sets the configured bridges, and returns the numbers of those that are new.
    pub(super) fn want(&mut self, wanted: Vec<Arc<Bridge>>, telemetry: &Telemetry) -> Vec<usize> {
        let first = self.last_number + 1;
        for bridge in &wanted {
            if !self.running.values().any(|it| it.bridge.name == bridge.name) {
                self.last_number += 1;
                self.running.insert(self.last_number, telemetry.list_bridge(bridge, None));
            }
        }
        self.wanted = wanted;
        (first..=self.last_number).collect()
    }

    /// The bridges that must stop, because they have been changed or removed.
    pub(super) fn outdated(&self) -> impl Iterator<Item = usize> {
        let is_outdated = |status: &BridgeStatus| !self.wanted.contains(&status.bridge);
        self.running.iter().filter(move |(_, it)| is_outdated(it)).map(|(&number, _)| number)
    }

    /// The status, with the current settings, from which to start a stopped bridge. `None` if the
    /// bridge has been removed.
    pub(super) fn renew(
        &mut self,
        number: usize,
        telemetry: &Telemetry,
    ) -> Option<Arc<BridgeStatus>> {
        let mut status = self.running.remove(&number)?;
        let wanted = self.wanted.iter().find(|it| it.name == status.bridge.name)?;
        if *wanted != status.bridge {
            let replaced = Arc::clone(&status);
            // Unlist the old status first: two of one name would make duplicate metric series.
            drop(status);
            status = telemetry.list_bridge(wanted, Some(&replaced));
        }
        Some(Arc::clone(self.running.entry(number).or_insert(status)))
    }

    pub(super) fn topics(&self) -> Vec<Topic> {
        self.running.values().map(|it| it.bridge.topic.clone()).collect()
    }
}
