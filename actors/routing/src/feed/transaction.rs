//! Whether a transaction's settlements can take effect, and the offsets that it must then commit.

use std::collections::{BTreeMap, BTreeSet};

use router_protocol::{CloseReason, Condition, Outcome, TransactionId};

use super::{Commit, Feed};
use crate::{Offsets, TopicPartition};

impl Feed {
    /// Fails if a record that a transaction has settled is no longer this feed's to finish.
    pub fn confirm(&self, settlements: &[(u64, Outcome)]) -> Result<(), CloseReason> {
        let holds_all = settlements.iter().all(|&(tag, _)| self.record(tag).is_some());
        holds_all.then_some(()).ok_or_else(|| {
            Condition::ROLLED_BACK
                .because("a rebalance has taken away the partition of a record that it settled")
        })
    }

    /// Returns the offsets that must be committed with what the transaction sends, if it `sends`.
    /// Those partitions get no other commit before [`Self::conclude`]: that could land last, and
    /// take the group back.
    pub fn prepare(
        &mut self,
        transaction: TransactionId,
        settlements: &[(u64, Outcome)],
        sends: bool,
    ) -> Result<Offsets, CloseReason> {
        self.confirm(settlements)?;
        let mut finished: BTreeMap<&TopicPartition, BTreeSet<i64>> = BTreeMap::new();
        let accepted = settlements.iter().filter(|(_, outcome)| *outcome == Outcome::Accepted);
        for fetched in accepted.filter_map(|&(tag, _)| self.record(tag)) {
            finished.entry(&fetched.partition).or_default().insert(fetched.offset);
        }
        finished.retain(|_, _| sends && self.subscription.commits);
        let commits = finished.iter().filter_map(|(&partition, offsets)| {
            let (lease, &highest) = (self.leases.get(partition)?, offsets.last()?);
            let offset = lease.tracker.committable_after(offsets)?;
            Some(match offset > highest {
                true => Ok(Commit { partition: partition.clone(), offset, epoch: lease.epoch }),
                false => Err(Condition::ROLLED_BACK.because(format!(
                    "it sends, and accepts offset {highest} of {partition} while offset {offset} \
                     is not finished: settle that record first, or accept it in the transaction"
                ))),
            })
        });
        let commits = commits.collect::<Result<Vec<_>, _>>()?;
        let offsets = commits.iter().map(|it| (it.partition.clone(), it.offset)).collect();
        self.prepared.insert(transaction, commits);
        Ok(offsets)
    }

    /// The transaction is over. `is_stored` if Kafka has the offsets from [`Self::prepare`].
    pub fn conclude(&mut self, transaction: TransactionId, is_stored: bool) {
        if let Some(commits) = self.prepared.remove(&transaction).filter(|_| is_stored) {
            self.committed(&commits);
        }
    }

    /// Whether a transaction is committing, which partitions should not be given up during.
    pub fn is_in_commit(&self) -> bool {
        !self.prepared.is_empty()
    }

    pub(super) fn is_reserved(&self, partition: &TopicPartition) -> bool {
        self.prepared.values().flatten().any(|commit| commit.partition == *partition)
    }
}
