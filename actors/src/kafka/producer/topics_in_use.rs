//! Counts the topics that are written to, against `limits.topics`.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use router_protocol::{CloseReason, Limit};
use router_routing::Topic;

/// How long a topic counts as in use after a look-up. A writer repeats its look-up every ten
/// seconds while it has messages.
const IN_USE: Duration = Duration::from_secs(60);

/// The least time between searches for idle topics. Refusals can come in floods, and each search
/// goes through every topic.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct TopicsInUse {
    max: usize,
    last_asked: HashMap<Topic, Instant>,
    last_search: Option<Instant>,
}

impl TopicsInUse {
    pub(super) fn new(max: usize) -> Self {
        Self { max, last_asked: HashMap::new(), last_search: None }
    }

    /// Counts `topic` as in use, or fails if that would exceed the limit.
    pub(super) fn admit(&mut self, topic: &Topic, now: Instant) -> Result<(), CloseReason> {
        let is_full = |all: &HashMap<_, _>| all.len() >= self.max && !all.contains_key(topic);
        if is_full(&self.last_asked)
            && self.last_search.is_none_or(|it| it + SEARCH_INTERVAL <= now)
        {
            self.last_asked.retain(|_, asked| *asked + IN_USE > now);
            self.last_search = Some(now);
        }
        if is_full(&self.last_asked) {
            let max = self.max;
            return Err(Limit::Topics.exceeded(format!("there are already {max} topics in use")));
        }
        self.last_asked.insert(topic.clone(), now);
        Ok(())
    }

    /// Stops counting a topic that turned out not to exist.
    pub(super) fn forget(&mut self, topic: &Topic) {
        self.last_asked.remove(topic);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_makes_room_only_once_it_has_been_idle() {
        let (mut topics, start) = (TopicsInUse::new(2), Instant::now());
        let mut admit = |name, second| {
            topics.admit(&Topic::new(name).unwrap(), start + Duration::from_secs(second)).is_ok()
        };
        assert!(admit("a", 0) && admit("b", 0) && admit("b", 30) && !admit("c", 59));
        assert!(admit("c", 61) && !admit("a", 62));
    }
}
