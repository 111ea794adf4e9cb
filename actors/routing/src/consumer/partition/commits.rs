//! What may be committed in a partition, and which records must wait for a commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use rangemap::RangeSet;

use super::{PartitionState, Stage, StartOrigin, StartPosition};
use crate::{
    CommitNote, CountRun, MAX_NOTE_BYTES, StoredCommit, TopicPartition, commit_note::size_of_note,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Guarantee {
    /// A record is committed after it is finished.
    AtLeastOnce,
    /// A record is committed before it is sent.
    AtMostOnce,
}

/// What to commit in one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Commit {
    pub partition: TopicPartition,
    pub offset: i64,
    pub note: CommitNote,
    /// Ties the commit to one assignment of the partition.
    epoch: u64,
}

impl Commit {
    /// A commit of the start offset, for a partition that is not being read.
    pub fn of_start(place: StartPosition) -> Self {
        Self { partition: place.partition, offset: place.offset, note: place.note, epoch: 0 }
    }

    /// A commit with the given contents, for a partition of a group that has no members.
    pub fn of_stored(
        partition: TopicPartition,
        StoredCommit { offset, note }: StoredCommit,
    ) -> Self {
        Self { partition, offset, note, epoch: 0 }
    }

    pub fn metadata(&self) -> String {
        self.note.write(self.partition.index, self.offset)
    }

    /// Whether a member that starts from this commit would skip all of these offsets.
    pub(in crate::consumer) fn passes(&self, offsets: Range<i64>) -> bool {
        let listed = self.note.finished.get(&offsets.start.max(self.offset));
        offsets.end <= listed.map_or(self.offset, |run| run.end)
    }
}

#[derive(Debug)]
pub(in crate::consumer) struct Commits {
    epoch: u64,
    /// `None` for links that commit nothing.
    guarantee: Option<Guarantee>,
    /// The group's commit, if it has one.
    stored: Option<i64>,
    note: CommitNote,
    /// The earliest offset, if the next owner would start there without a commit. No commit is then
    /// needed until a record has been read.
    implied: Option<i64>,
    /// At most once: the records before this offset are meant for a link that has credit.
    claimed_to: i64,
    /// Records may be sent only before this offset.
    pub(in crate::consumer) cleared_to: i64,
    /// At most once, in a queue: the records to commit as finished before they are sent. The value
    /// is true once Kafka has that commit.
    pub(in crate::consumer) claims: BTreeMap<i64, bool>,
    /// How many bytes of commit metadata Kafka accepts.
    pub(in crate::consumer) note_limit: usize,
}

impl Commits {
    pub(super) fn new(place: &StartPosition, epoch: u64, guarantee: Option<Guarantee>) -> Self {
        let must_wait = match guarantee {
            Some(Guarantee::AtLeastOnce) => place.origin == StartOrigin::Chosen,
            Some(Guarantee::AtMostOnce) => true,
            None => false,
        };
        Self {
            epoch,
            guarantee,
            stored: (place.origin == StartOrigin::Committed).then_some(place.offset),
            note: place.note.clone(),
            implied: (place.origin == StartOrigin::Earliest).then_some(place.offset),
            claimed_to: place.offset,
            claims: BTreeMap::new(),
            note_limit: MAX_NOTE_BYTES,
            cleared_to: if must_wait { place.offset } else { i64::MAX },
        }
    }

    /// Lowers the claimed and the sendable offsets to at most `offset`.
    pub(super) fn rewind(&mut self, offset: i64) {
        if self.is_at_most_once() {
            self.claimed_to = self.claimed_to.min(offset);
            self.cleared_to = self.cleared_to.min(offset);
        } else if self.cleared_to != i64::MAX {
            self.cleared_to = self.cleared_to.min(offset);
        }
    }

    pub(in crate::consumer) fn is_at_most_once(&self) -> bool {
        self.guarantee == Some(Guarantee::AtMostOnce)
    }
}

impl PartitionState {
    pub(in crate::consumer) fn first_unfinished(&self) -> i64 {
        let unkept = self.finished.get(&self.kept_to).map_or(self.kept_to, |run| run.end);
        self.first().map_or(unkept, |(first, _)| first.min(unkept))
    }

    /// The bytes of commit metadata needed to list all finished offsets.
    pub(in crate::consumer) fn ack_map_size(&self) -> usize {
        size_of_note(&self.finished, self.first_unfinished())
    }

    /// The commit with no limit on its size, if the records at `also` were finished too.
    pub(in crate::consumer) fn whole_commit(&self, also: &BTreeSet<i64>) -> Commit {
        let is_open = |at: &i64| !also.contains(at) && !self.commits.claims.contains_key(at);
        let mut open = self.from(0).filter(|(at, _)| is_open(at)).peekable();
        let first_open = match self.commits.is_at_most_once() {
            true => self.waiting().find(|&it| it >= self.commits.claimed_to),
            false => open.peek().map(|&(offset, _)| offset),
        };
        let mut finished = self.finished.clone();
        finished.extend(self.spans(also.iter().chain(self.commits.claims.keys())));
        let unkept = finished.get(&self.kept_to).map_or(self.kept_to, |run| run.end);
        let offset = first_open.map_or(unkept, |first| first.min(unkept));
        finished.remove(i64::MIN..offset);

        let of_open = open.take_while(|_| self.counted > 0);
        let of_open = of_open.map(|(at, it)| CountRun { offsets: at..at + 1, counts: it.counts });
        let unread_from = self.read_to.max(offset);
        let unread = self.inherited.iter().filter(|run| run.offsets.end > unread_from);
        let unread = unread.map(|run| CountRun {
            offsets: run.offsets.start.max(unread_from)..run.offsets.end,
            counts: run.counts,
        });
        let runs = of_open.chain(unread).filter(|_| !self.commits.is_at_most_once());
        let counts = merge(runs, self.kept_to);
        Commit {
            partition: self.name.clone(),
            offset,
            note: CommitNote { finished, counts, topic_id: self.commits.note.topic_id },
            epoch: self.commits.epoch,
        }
    }

    /// The offset ranges that the ack map would list for these records. Empty except in a queue.
    fn spans<'a>(
        &self,
        offsets: impl Iterator<Item = &'a i64>,
    ) -> impl Iterator<Item = Range<i64>> {
        let listed = offsets.filter(|_| self.is_queue);
        listed.filter_map(|&at| Some(self.get(at)?.covers_from..at + 1))
    }

    /// The size limit for commit metadata. It is never below the size of the stored ack map, which
    /// Kafka has accepted, whatever it has refused since.
    pub(in crate::consumer) fn note_limit(&self) -> usize {
        let Commits { note, stored, note_limit, .. } = &self.commits;
        size_of_note(&note.finished, stored.unwrap_or(0)).max(*note_limit)
    }

    /// [`Self::whole_commit`], cut down to the size that Kafka accepts. The result is too large
    /// only if `also` does not fit.
    pub(in crate::consumer) fn commit_after(&self, also: &BTreeSet<i64>) -> Commit {
        let (mut commit, limit) = (self.whole_commit(also), self.note_limit());
        let fits = |finished: &RangeSet<i64>| size_of_note(finished, commit.offset) <= limit;
        let all = &commit.note.finished;
        if !fits(all) {
            // Offsets that are stored as finished must stay listed, or a transaction that accepted
            // them would take effect twice.
            let mut needed = all & &self.commits.note.finished;
            needed.extend(self.spans(also.iter()).filter(|it| it.start > commit.offset));
            let with_lowest = |count| &needed | &all.iter().take(count).cloned().collect();
            let counts = Vec::from_iter(0..all.len());
            let most = counts.partition_point(|&count| fits(&with_lowest(count)));
            commit.note.finished = with_lowest(most.saturating_sub(1));
        }
        commit.note.cut_counts(commit.offset, limit);
        commit
    }

    /// The commit, if Kafka does not have it yet.
    pub(in crate::consumer) fn due_commit(&self) -> Option<Commit> {
        let commits = &self.commits;
        commits.guarantee?;
        let commit = self.commit_after(&BTreeSet::new());
        let has_moved =
            Some(commit.offset) != commits.stored && commits.implied != Some(self.read_to);
        let clears = |(&at, &is_cleared): (&i64, &bool)| !is_cleared && commit.passes(at..at + 1);
        let clears_more = (commits.is_at_most_once() && commits.cleared_to < commits.claimed_to)
            || commits.claims.iter().any(clears);
        (has_moved || clears_more || commit.note != commits.note).then_some(commit)
    }

    /// The commit that Kafka last stored, as far as this member knows. It may be written again.
    pub(in crate::consumer) fn standing_commit(&self) -> Option<Commit> {
        let Commits { epoch, guarantee, stored, note, .. } = &self.commits;
        let offset = guarantee.and(*stored)?;
        Some(Commit { partition: self.name.clone(), offset, note: note.clone(), epoch: *epoch })
    }

    /// Kafka has stored `commit`.
    pub(in crate::consumer) fn committed(&mut self, commit: &Commit) {
        let commits = &mut self.commits;
        if commit.epoch == commits.epoch {
            (commits.stored, commits.note) = (Some(commit.offset), commit.note.clone());
            commits.claims.iter_mut().for_each(|(&at, it)| *it = commit.passes(at..at + 1));
            commits.cleared_to = if commits.is_at_most_once() {
                commit.offset.min(commits.claimed_to)
            } else {
                i64::MAX
            };
        }
    }

    /// Whether a suspended partition can go on where it was. It can if `place` shows that no other
    /// member has got further meanwhile, and that nobody has moved the commit back. The partition
    /// then adopts `place` as the commit that Kafka has.
    pub(in crate::consumer) fn resumes_at(&mut self, place: &StartPosition) -> bool {
        let commits = &self.commits;
        let found = (place.origin == StartOrigin::Committed).then_some(place.offset);
        let ours = self.whole_commit(&BTreeSet::new());
        let furthest = Some(ours.offset);
        let is_ours = commits.guarantee.is_none()
            || found == commits.stored
            // A commit of ours may have landed without our hearing of it.
            || (!commits.is_at_most_once() && (commits.stored..=furthest).contains(&found));
        let has_more = !place.note.finished.iter().all(|run| ours.passes(run.clone()));
        let resumes = is_ours
            && !(has_more && commits.guarantee.is_some())
            && place.note.topic_id == commits.note.topic_id;
        if resumes && found.is_some() {
            (self.commits.stored, self.commits.note) = (found, place.note.clone());
            if !self.commits.is_at_most_once() {
                self.commits.cleared_to = i64::MAX;
            }
        }
        resumes
    }

    /// At most once: how many waiting records are reserved for a link.
    pub(in crate::consumer) fn claimed(&self) -> usize {
        self.waiting().take_while(|&offset| offset < self.commits.claimed_to).count()
    }

    /// At most once: reserves up to `more` further records for the next commit. Returns how many.
    pub(in crate::consumer) fn claim(&mut self, more: usize, before: i64) -> usize {
        let unclaimed = self.waiting().skip_while(|&offset| offset < self.commits.claimed_to);
        let wanted = unclaimed.take_while(|&offset| offset < before).take(more);
        let (count, last) = wanted.fold((0, None), |(count, _), offset| (count + 1, Some(offset)));
        self.commits.claimed_to = self.commits.claimed_to.max(last.map_or(0, |it| it + 1));
        count
    }

    /// At most once: the commit goes back before the records that were claimed and never sent.
    pub(in crate::consumer) fn give_up_claims(&mut self) {
        if self.commits.is_at_most_once() {
            self.commits.rewind(self.first_fresh);
        }
        let mut claims = std::mem::take(&mut self.commits.claims);
        claims.retain(|&at, _| self.get(at).is_some_and(|it| it.stage != Stage::Waiting));
        self.commits.claims = claims;
    }
}

/// Merges adjacent runs that have the same counts, and drops runs that have none. From `kept_to`
/// on, runs merge only if they touch, since a record that is not in memory may lie between them.
fn merge(runs: impl Iterator<Item = CountRun>, kept_to: i64) -> Vec<CountRun> {
    let (mut merged, mut follows_last) = (Vec::<CountRun>::new(), false);
    for run in runs {
        let has_counts = run.counts != Default::default();
        let joins = |last: &&mut CountRun| {
            follows_last
                && last.counts == run.counts
                && run.offsets.start <= kept_to.max(last.offsets.end)
        };
        match merged.last_mut().filter(joins) {
            Some(last) => last.offsets.end = run.offsets.end,
            None if has_counts => merged.push(run),
            None => {}
        }
        follows_last = has_counts;
    }
    merged
}
