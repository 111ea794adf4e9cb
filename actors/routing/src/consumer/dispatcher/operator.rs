//! Dead-letters a record because an operator has asked for it.

use std::time::Instant;

use super::{Dispatcher, Ownership};
use crate::{
    Guarantee, SourceKind, Topic, TopicPartition, consumer::partition::Stage, dead_letter::Cause,
};

impl Dispatcher {
    /// Whether this member makes the group's commits in this partition, for links or a bridge.
    pub fn commits_in(&self, name: &TopicPartition) -> bool {
        self.subscription.commits
            && self.subscription.kind != SourceKind::Schedule
            && self.partitions.get(name).is_some_and(|it| it.ownership == Ownership::Assigned)
    }

    /// Begins the dead letter of a record that a link has, or that is its partition's first
    /// unfinished one, whatever `on_reject` says. A later outcome from the link is ignored.
    /// Returns the dead-letter topic, or why nothing has changed.
    pub fn dead_letter(
        &mut self,
        name: &TopicPartition,
        offset: i64,
        now: Instant,
        unix_ms: i64,
    ) -> Result<Topic, String> {
        let partition = self.partitions.get(name).filter(|_| self.commits_in(name));
        let state = &partition.ok_or("its partition is not read here")?.state;
        // An at-most-once commit may pass the record before Kafka has the dead letter.
        if self.guarantee == Some(Guarantee::AtMostOnce) {
            return Err(
                "its receivers are at most once, so no record holds their commit".to_owned()
            );
        }
        let first = state.first_unfinished();
        match state.get(offset).map(|record| &record.stage) {
            Some(&Stage::Sent { link, .. }) if self.is_link_in_transaction(link) => {
                return Err("its link is committing a transaction; try again".to_owned());
            }
            Some(Stage::Sent { .. }) => {}
            Some(Stage::Waiting) if offset == first => {}
            Some(Stage::Refused(_) | Stage::Disposing { .. }) => {
                return Err("it has been refused, and its dead letter is being written".to_owned());
            }
            _ if offset < first => return Err("it is finished already".to_owned()),
            _ if offset == first => return Err("no receiver has asked for it yet".to_owned()),
            _ => {
                return Err(format!(
                    "no link has it, and the partition's first unfinished record is at offset {first}"
                ));
            }
        }
        let topic = match self.policies.of(&name.topic).dead_letter.of(&name.topic) {
            Ok(topic) if topic != name.topic => topic,
            Ok(topic) => return Err(format!("{topic} is its own dead-letter topic")),
            Err(_) => return Err("its dead-letter topic's name would be too long".to_owned()),
        };
        self.refuse(None, name, offset, Cause::Operator, now, unix_ms);
        self.move_if_free(name);
        Ok(topic)
    }
}
