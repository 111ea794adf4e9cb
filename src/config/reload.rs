//! Says what differs between two configurations, for the log of a reload.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use router_actors::{Bridge, Settings};
use router_routing::Policies;

/// The settings that only a restart applies, as the file has them. A key in a list of tables has
/// several values.
#[derive(Clone, Default)]
pub(crate) struct FixedSettings(BTreeMap<String, Vec<String>>);

impl FixedSettings {
    pub(super) fn add(&mut self, key: String, value: String) {
        self.0.entry(key).or_default().push(value);
    }

    /// The keys that were added, removed or changed.
    pub(crate) fn changed_in(&self, new: &Self) -> Vec<String> {
        let keys = BTreeSet::from_iter(self.0.keys().chain(new.0.keys()));
        let changed = keys.into_iter().filter(|&key| self.0.get(key) != new.0.get(key));
        changed.map(|key| key.replace(router_protocol::is_unsafe_to_show, " ")).collect()
    }
}

/// Omits the values, which may be secrets.
impl fmt::Debug for FixedSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedSettings").finish_non_exhaustive()
    }
}

/// The bridges to run after a reload, and the names of those whose change must wait for a restart.
/// `policies` are the topics' settings that are in force.
pub(crate) fn next_bridges(
    running: &[Arc<Bridge>],
    policies: &Policies,
    new: &Settings,
) -> (Vec<Arc<Bridge>>, Vec<String>) {
    // IBM's library cannot switch from the key repository that it has open.
    let repository = running.iter().find_map(|it| it.key_repository());
    let (mut next, mut held) = (Vec::new(), Vec::new());
    for bridge in &new.bridges {
        // Topic settings need a restart. A bridge that ran with the old ones could, for example,
        // store messages in another format than the file says.
        let can_run = policies.of(&bridge.topic) == new.policies.of(&bridge.topic)
            && repository.zip(bridge.key_repository()).is_none_or(|(old, new)| old == new);
        if can_run || running.contains(bridge) {
            next.push(Arc::clone(bridge));
        } else {
            next.extend(running.iter().find(|it| it.name == bridge.name).cloned());
            held.push(format!("bridge {}", bridge.name));
        }
    }
    (next, held)
}

/// Describes the changes for the log, such as ` (added a; removed b, c)`. Empty if there are none.
pub(crate) fn bridge_changes(old: &[Arc<Bridge>], new: &[Arc<Bridge>]) -> String {
    let has_name = |all: &[Arc<Bridge>], name: &str| all.iter().any(|it| it.name == name);
    let listed = |verb: &str, all: &[Arc<Bridge>], applies: &dyn Fn(&Arc<Bridge>) -> bool| {
        let names = Vec::from_iter(all.iter().filter(|it| applies(it)).map(|it| &*it.name));
        (!names.is_empty()).then(|| format!("{verb} {}", names.join(", ")))
    };
    let changes = [
        listed("added", new, &|it| !has_name(old, &it.name)),
        listed("changed", new, &|it| has_name(old, &it.name) && !old.contains(it)),
        listed("removed", old, &|it| !has_name(new, &it.name)),
    ];
    match Vec::from_iter(changes.into_iter().flatten()) {
        changes if changes.is_empty() => String::new(),
        changes => format!(" ({})", changes.join("; ")),
    }
}
