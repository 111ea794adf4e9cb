//! The commits of all partitions, and those that a transaction takes to Kafka.

use std::collections::{BTreeMap, BTreeSet};

use router_protocol::{CloseReason, Condition, Outcome, TransactionId};

use super::{Departure, Dispatcher, LinkKey, Ownership, Partition};
use crate::{
    TopicPartition,
    consumer::partition::{Commit, PartitionState},
};

/// A link, and the outcomes that a transaction has given its deliveries, by their tags.
pub type LinkSettlements = (LinkKey, Vec<(u64, Outcome)>);

#[derive(Debug, PartialEq, Eq)]
pub enum Preparation {
    /// These must be committed with the records that the transaction sends.
    Ready(Vec<Commit>),
    /// Ask again later: another transaction is committing one of the same partitions, or an ack map
    /// has no room yet for this transaction's records.
    Blocked,
}

impl Dispatcher {
    /// The commits that Kafka does not have yet.
    pub fn due_commits(&self) -> Vec<Commit> {
        self.committable().filter_map(PartitionState::due_commit).collect()
    }

    /// The commits that Kafka last stored, as far as this member knows. They may be written again.
    pub fn standing_commits(&self) -> Vec<Commit> {
        self.committable().filter_map(PartitionState::standing_commit).collect()
    }

    pub(in crate::consumer) fn has_due_commit(&self, among: &[TopicPartition]) -> bool {
        let named = among.iter().filter_map(|name| self.partitions.get(name));
        named.filter(|it| self.may_commit(it)).any(|it| it.state.due_commit().is_some())
    }

    /// Whether a link that has ended has left something to commit.
    pub fn has_due_commit_after(&self, departure: &Departure) -> bool {
        self.has_due_commit(&departure.0)
    }

    /// Notes that Kafka has stored these commits.
    pub fn committed(&mut self, commits: &[Commit]) {
        for commit in commits {
            if let Some(partition) = self.partitions.get_mut(&commit.partition) {
                partition.state.committed(commit);
                self.to_serve.extend(partition.loan.link);
                self.lanes.needs_serving = true;
            }
        }
    }

    /// Halves the size limit for commit metadata, after Kafka has refused a commit as too large.
    pub fn halve_notes(&mut self) {
        self.note_limit /= 2;
        self.partitions.values_mut().for_each(|it| it.state.commits.note_limit = self.note_limit);
        self.lanes.needs_serving = true;
    }

    /// Whether a partition may be committed now. While a transaction is committing it, another
    /// commit could arrive last and move the group's offset back.
    fn may_commit(&self, partition: &Partition) -> bool {
        partition.ownership != Ownership::Suspended
            && !self.prepared.values().flatten().any(|it| it.partition == partition.state.name)
    }

    fn committable(&self) -> impl Iterator<Item = &PartitionState> {
        self.partitions.values().filter(|it| self.may_commit(it)).map(|it| &it.state)
    }

    /// Checks that the records which a transaction has settled are still with their links, and
    /// fails if one is not. Returns false while one's partition is suspended, and may yet come
    /// back.
    pub fn confirm(&self, claims: &[LinkSettlements]) -> Result<bool, CloseReason> {
        settlements(claims).try_fold(true, |is_owned, (key, tag, _)| {
            let (name, _) = self.delivery(key, tag).ok_or_else(|| {
                Condition::ROLLED_BACK.because(match self.links.contains_key(&key) {
                    true => {
                        "a rebalance has taken away the partition of a record that it settled, or \
                         an operator has dead-lettered the record"
                    }
                    false => "a link that it received from has ended",
                })
            })?;
            Ok(is_owned && self.partitions[name].ownership != Ownership::Suspended)
        })
    }

    /// Works out the commits that go into a transaction. [`Self::confirm`] must have returned true,
    /// and after `Ready`, [`Self::conclude`] must follow for each link. Each commit holds a
    /// partition's whole ack map, so transactions that also send take turns. `awaited` collects the
    /// partitions in which a blocked transaction has the next turn.
    pub fn prepare(
        &mut self,
        transaction: TransactionId,
        claims: &[LinkSettlements],
        sends: bool,
        awaited: &mut BTreeSet<TopicPartition>,
    ) -> Result<Preparation, CloseReason> {
        let mut finished: BTreeMap<&TopicPartition, BTreeSet<i64>> = BTreeMap::new();
        let accepted = settlements(claims).filter(|(.., outcome)| **outcome == Outcome::Accepted);
        for (name, offset) in accepted.filter_map(|(key, tag, _)| self.delivery(key, tag)) {
            finished.entry(name).or_default().insert(*offset);
        }
        finished.retain(|_, _| sends && self.guarantee.is_some());
        if finished.keys().any(|&it| awaited.contains(it) || !self.may_commit(&self.partitions[it]))
        {
            awaited.extend(finished.into_keys().cloned());
            return Ok(Preparation::Blocked);
        }
        let mut commits = Vec::new();
        for (name, offsets) in finished {
            let state = &self.partitions[name].state;
            let commit = state.commit_after(&offsets);
            if commit.metadata().len() > state.note_limit() {
                return Ok(Preparation::Blocked);
            }
            match offsets.into_iter().rfind(|&at| !commit.passes(at..at + 1)) {
                None => commits.push(commit),
                Some(_) if self.is_queue => return Ok(Preparation::Blocked),
                Some(highest) => {
                    return Err(Condition::ROLLED_BACK.because(format!(
                        "it sends, and accepts offset {highest} of {name} while offset {} is not \
                         finished: settle that record first, or accept it in the transaction",
                        commit.offset
                    )));
                }
            }
        }
        self.prepared.extend(claims.iter().map(|&(key, _)| ((key, transaction), commits.clone())));
        Ok(Preparation::Ready(commits))
    }

    /// The transaction is over. Returns what [`Self::prepare`] gave it to commit.
    pub fn conclude(&mut self, key: LinkKey, transaction: TransactionId) -> Vec<Commit> {
        self.prepared.remove(&(key, transaction)).unwrap_or_default()
    }

    /// Whether a transaction is committing. No partition should be given up meanwhile.
    pub fn is_in_transaction(&self) -> bool {
        !self.prepared.is_empty()
    }

    /// Whether a transaction is committing any of these partitions. A transaction that sends
    /// nothing names no partitions, and counts for all, since it is over in a moment.
    pub(in crate::consumer) fn is_in_transaction_among(
        &self,
        partitions: &[TopicPartition],
    ) -> bool {
        self.prepared
            .values()
            .any(|all| all.is_empty() || all.iter().any(|it| partitions.contains(&it.partition)))
    }

    /// Whether a transaction is committing for this link, whose records must then stay with it.
    pub fn is_link_in_transaction(&self, key: LinkKey) -> bool {
        self.prepared.keys().any(|&(link, _)| link == key)
    }

    /// Each partition's current commit, whether or not Kafka has it yet.
    pub fn present_commits(&self) -> Vec<Commit> {
        self.committable().map(|it| it.commit_after(&BTreeSet::new())).collect()
    }

    /// Commits that list every finished offset, with no limit on their size and whether or not
    /// Kafka has them. A queue browser starts from these.
    pub fn whole_commits(&self) -> Vec<Commit> {
        let owned = self.partitions.values().filter(|it| it.ownership != Ownership::Suspended);
        owned.map(|it| it.state.whole_commit(&BTreeSet::new())).collect()
    }
}

fn settlements(claims: &[LinkSettlements]) -> impl Iterator<Item = (LinkKey, u64, &Outcome)> {
    claims.iter().flat_map(|(key, all)| all.iter().map(|(tag, outcome)| (*key, *tag, outcome)))
}
