//! Writes records and moves a group's commits, both or neither.

use std::{ffi::CString, time::Instant};

use router_routing::{Commit, Record, StoredCommits, TopicPartition};

use super::{Operator, TIMEOUT, WriteCheck};
use crate::{
    kafka::client::Transactor,
    messages::{Failure, GroupMembership, GroupOffsets, Posted},
};

/// The generation that tells Kafka that a client is not a member of the group.
const NO_GENERATION: i32 = -1;

pub struct AtomicWriter<'a> {
    operator: &'a Operator,
    group: String,
    transactor: Transactor,
}

impl Operator {
    /// A writer for `group`. It fences any earlier writer for that group, whose last commit stands.
    pub fn writer(&self, group: &str) -> Result<AtomicWriter<'_>, String> {
        let transactor = Transactor::new(&self.settings, Some(group), Instant::now() + TIMEOUT);
        Ok(AtomicWriter {
            operator: self,
            group: group.to_owned(),
            transactor: transactor.map_err(|it| format!("no transaction: {}", explain(it)))?,
        })
    }
}

impl AtomicWriter<'_> {
    pub fn write(
        &self,
        records: Vec<(TopicPartition, Record)>,
        commits: StoredCommits,
        checked: &WriteCheck,
    ) -> Result<(), String> {
        let post =
            |(partition, record)| Posted { partition, record, message_size: 0, needs_right: None };
        let member = GroupMembership {
            group: CString::new(&*self.group).map_err(|error| error.to_string())?,
            generation: NO_GENERATION,
            member_id: CString::default(),
            instance_id: None,
        };
        let in_transaction =
            commits.iter().map(|(at, it)| Commit::of_stored(at.clone(), it.clone()));
        let offsets = [GroupOffsets { member, commits: in_transaction.collect() }];
        let (posted, timeout) =
            (records.into_iter().map(post).collect(), self.operator.settings.transaction_timeout());
        self.transactor
            .write(posted, &offsets, &checked.topics, Instant::now() + timeout, TIMEOUT)
            .map_err(explain)?;
        // The embedded Kafka has no transactions, so only the records have been written so far.
        match self.operator.settings.is_embedded() {
            true => self.operator.commit(&self.group, commits),
            false => Ok(()),
        }
    }
}

fn explain((Failure::RolledBack(why) | Failure::Unknown(why)): Failure) -> String {
    why.description
}
