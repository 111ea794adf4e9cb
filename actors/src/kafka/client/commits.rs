//! Reads and writes a group's commits.

use std::time::Instant;

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer as _},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use router_routing::{
    Commit, CommitNote, Offsets, StoredCommit, StoredCommits, TopicIds, TopicPartition,
};

use super::{
    Queries, QueryError, describe,
    queries::{left_until, list, offsets},
};

/// No broker is expected to refuse metadata of this size.
const SAFE_METADATA_BYTES: usize = 128;

#[derive(Debug)]
pub(in crate::kafka) enum CommitError {
    /// The commit is not from a member of the group's present generation.
    NotAMember(String),
    Denied(String),
    Permanent(String),
    /// The commit's metadata is over the broker's `offset.metadata.max.bytes`.
    TooLarge(String),
    Transient(String),
}

impl CommitError {
    pub(in crate::kafka) fn why(&self) -> &str {
        let (Self::NotAMember(why)
        | Self::Denied(why)
        | Self::Permanent(why)
        | Self::TooLarge(why)
        | Self::Transient(why)) = self;
        why
    }
}

impl From<KafkaError> for CommitError {
    fn from(error: KafkaError) -> Self {
        let kind = match error.rdkafka_error_code() {
            Some(
                Code::UnknownMemberId
                | Code::IllegalGeneration
                | Code::RebalanceInProgress
                | Code::StaleMemberEpoch
                | Code::FencedMemberEpoch,
            ) => Self::NotAMember,
            Some(Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed) => Self::Denied,
            Some(Code::InvalidGroupId | Code::Fatal) => Self::Permanent,
            Some(Code::OffsetMetadataTooLarge) => Self::TooLarge,
            _ => Self::Transient,
        };
        kind(describe(error))
    }
}

/// A group's commits. A partition that has none is in neither map.
#[derive(Debug, Default)]
pub(in crate::kafka) struct Committed {
    pub(in crate::kafka) valid: StoredCommits,
    /// Commits that were made for an earlier topic of the same name.
    pub(in crate::kafka) outdated: Offsets,
}

impl Committed {
    pub(in crate::kafka) fn is_empty(&self) -> bool {
        self.valid.is_empty() && self.outdated.is_empty()
    }
}

impl Queries {
    /// Reads the group's commits in `partitions`. `ids` are the topics' current ids.
    pub(in crate::kafka) fn committed(
        &self,
        partitions: &[TopicPartition],
        ids: &TopicIds,
        deadline: Instant,
    ) -> Result<Committed, QueryError> {
        if partitions.is_empty() {
            return Ok(Committed::default());
        }
        let asked = list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
        let answer = self.0.committed_offsets(asked, left_until(deadline))?;
        let mut found = Committed::default();
        for (partition, offset) in offsets(&answer, partitions)? {
            let entry = answer.find_partition(partition.topic.as_str(), partition.index);
            let note = entry
                .map(|it| CommitNote::read(it.metadata(), partition.index, offset))
                .unwrap_or_default();
            if note.is_outdated(ids.get(&partition.topic).copied()) {
                found.outdated.insert(partition, offset);
            } else {
                found.valid.insert(partition, StoredCommit { offset, note });
            }
        }
        Ok(found)
    }

    /// Commits offsets. This can block for a whole session time-out when Kafka is unreachable.
    pub(in crate::kafka) fn commit(&self, commits: &[Commit]) -> Result<(), CommitError> {
        // librdkafka reports success if any partition succeeds. One topic can fail alone, so each
        // is committed separately. Large metadata can fail alone too, so the largest is committed
        // first, by itself.
        let mut commits = commits.to_vec();
        let sizes = commits.iter().map(|it| it.metadata().len()).enumerate();
        if let Some((at, _)) =
            sizes.filter(|&(_, size)| size > SAFE_METADATA_BYTES).max_by_key(|it| it.1)
        {
            self.0.commit(&commit_list(&[commits.swap_remove(at)]), CommitMode::Sync)?;
        }
        commits.sort_by(|a, b| a.partition.topic.cmp(&b.partition.topic));
        for of_topic in commits.chunk_by(|a, b| a.partition.topic == b.partition.topic) {
            self.0.commit(&commit_list(of_topic), CommitMode::Sync)?;
        }
        Ok(())
    }
}

pub(super) fn commit_list(commits: &[Commit]) -> TopicPartitionList {
    let list = list(commits.iter().map(|it| (&it.partition, Offset::Offset(it.offset))));
    for (mut entry, commit) in list.elements().into_iter().zip(commits) {
        entry.set_metadata(commit.metadata());
    }
    list
}
