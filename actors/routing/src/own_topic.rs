//! The topics that the router keeps its own state in. They are closed to clients.

use std::sync::LazyLock;

use crate::Topic;

/// The schedule has a partition for each length of wait.
pub(crate) const SCHEDULE_LEVELS: i32 = 21;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OwnTopic {
    Subscriptions,
    Temporary,
    Schedule,
}

impl OwnTopic {
    pub const ALL: [Self; 3] = [Self::Subscriptions, Self::Temporary, Self::Schedule];

    pub fn of(topic: &Topic) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.topic() == topic)
    }

    pub fn topic(self) -> &'static Topic {
        static TOPICS: LazyLock<[Topic; 3]> = LazyLock::new(|| {
            let topic = |name| Topic::new(&format!("amqp-kafka-router.{name}"));
            ["subscriptions", "temporary", "schedule"]
                .map(|it| topic(it).expect("the name is legal"))
        });
        &TOPICS[self as usize]
    }

    pub fn partitions(self) -> i32 {
        if self == Self::Schedule { SCHEDULE_LEVELS } else { 1 }
    }

    /// The topic settings that it needs, whatever the cluster's defaults are.
    pub fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Subscriptions => &[("cleanup.policy", "compact")],
            Self::Temporary => &[
                ("cleanup.policy", "delete"),
                ("retention.ms", "86400000"),
                ("segment.ms", "3600000"),
            ],
            // The scheduler deletes records once it has moved them. Retention must never remove a
            // record that still waits.
            Self::Schedule => &[
                ("cleanup.policy", "delete"),
                ("retention.ms", "-1"),
                ("retention.bytes", "-1"),
                ("segment.bytes", "67108864"),
            ],
        }
    }

    /// What to tell an operator when the router cannot create it.
    pub fn recipe(self) -> String {
        let settings =
            self.settings().iter().map(|(name, value)| format!(" --config {name}={value}"));
        format!("create it with --partitions {}{}", self.partitions(), String::from_iter(settings))
    }
}
