//! What the router keeps in the metadata of a group's commit: the topic's id and the ack map.
//!
//! This is a stored format. `docs/stored-format.md` specifies it.

mod bits;

use std::{collections::BTreeMap, iter, ops::Range};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use rangemap::RangeSet;

use self::bits::{BitReader, BitWriter, width};
use crate::{TopicId, TopicPartition};

const VERSION: &str = "1";

/// Kafka's default for `offset.metadata.max.bytes`.
pub const MAX_NOTE_BYTES: usize = 4096;

/// The most that a note takes besides its runs: the version, the topic's id, the checksum, the
/// numbers of runs and the NUL.
const FIXED_BYTES: usize = 48;

/// A run is two numbers of up to 127 bits, at six bits to a character.
const MAX_RUN_BYTES: usize = 43;

/// A record's counts of unsuccessful deliveries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DeliveryCounts {
    /// The `delivery-count` in the message's header.
    pub deliveries: u32,
    /// How many of those deliveries count toward `max_deliveries`.
    pub failures: u32,
}

/// The counts of each record at these offsets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CountRun {
    pub offsets: Range<i64>,
    pub counts: DeliveryCounts,
}

/// The metadata of one commit. Its text is the version, then each field as `;name=value`, or empty
/// if there is no field. A NUL ends the text, because confluent-kafka for Python reads on until it
/// finds one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CommitNote {
    /// The id of the topic that the offset belongs to. Kafka stores commits by topic name, and
    /// accepts one that arrives after the topic was deleted and recreated.
    pub topic_id: Option<TopicId>,
    /// The offsets that a queue has finished, all above the committed offset.
    pub finished: RangeSet<i64>,
    /// Delivery counts in offset order, none below the committed offset.
    pub counts: Vec<CountRun>,
}

/// A group's commit in one partition, as Kafka has it.
#[derive(Debug, Clone, Default)]
pub struct StoredCommit {
    pub offset: i64,
    pub note: CommitNote,
}

pub type StoredCommits = BTreeMap<TopicPartition, StoredCommit>;

impl StoredCommit {
    /// The runs of offsets that the group has not finished, in a partition that holds `log`.
    pub fn unfinished(&self, log: &Range<i64>) -> Vec<Range<i64>> {
        let rest = log.start.max(self.offset)..log.end;
        if rest.is_empty() { Vec::new() } else { self.note.finished.gaps(&rest).collect() }
    }

    /// How many offsets [`Self::unfinished`] gives.
    pub fn count_unfinished(&self, log: &Range<i64>) -> i64 {
        self.unfinished(log).iter().map(|run| run.end - run.start).sum()
    }

    pub fn is_finished(&self, offset: i64) -> bool {
        offset < self.offset || self.note.finished.contains(&offset)
    }

    /// The number of unsuccessful deliveries of the record at `offset`.
    pub fn deliveries(&self, offset: i64) -> u32 {
        let run = self.note.counts.iter().find(|it| it.offsets.contains(&offset));
        run.map_or(0, |it| it.counts.deliveries)
    }

    /// Marks `offsets` as finished, and advances the commit to the first unfinished offset.
    pub fn finish(&mut self, offsets: Range<i64>) {
        self.note.finished.extend((!offsets.is_empty()).then_some(offsets));
        self.offset = self.note.finished.get(&self.offset).map_or(self.offset, |run| run.end);
        self.note.finished.remove(i64::MIN..self.offset);
        self.note.counts.retain_mut(|CountRun { offsets, .. }| {
            offsets.start = offsets.start.max(self.offset);
            !offsets.is_empty()
        });
    }

    /// Whether the ack map, with one more run, fits Kafka's default limit on commit metadata.
    pub fn has_room(&self) -> bool {
        size_of_note(&self.note.finished, self.offset) + MAX_RUN_BYTES <= MAX_NOTE_BYTES
    }
}

impl CommitNote {
    /// Parses the metadata of the commit of `offset` in `partition`. Other clients store their own
    /// data there, so anything that is not understood is ignored.
    pub fn read(metadata: &str, partition: i32, offset: i64) -> Self {
        let fields = metadata
            .trim_end_matches('\0')
            .strip_prefix(VERSION)
            .and_then(|rest| rest.strip_prefix(';'));
        let field = |name| fields?.split(';').find_map(|field| field.strip_prefix(name));
        let bare = Self { topic_id: field("t=").and_then(|id| id.parse().ok()), ..Self::default() };
        field("a=").and_then(|map| bare.with_ack_map(map, partition, offset)).unwrap_or(bare)
    }

    /// The metadata for the commit of `offset` in `partition`.
    pub fn write(&self, partition: i32, offset: i64) -> String {
        let mut fields = Vec::from_iter(self.topic_id.map(|id| format!(";t={id}")));
        if !self.finished.is_empty() || !self.counts.is_empty() {
            let mut map = BitWriter::default();
            let runs = Vec::from_iter(finished_numbers(&self.finished, offset));
            map.number(runs.len() as u64 / 2 + 1);
            runs.into_iter().for_each(|it| map.number(it));
            map.number(self.counts.len() as u64 + 1);
            count_numbers(&self.counts, offset).flatten().flatten().for_each(|it| map.number(it));
            let checksum = self.checksum(partition, offset, &map.bytes);
            fields.push(format!(";a={}", BASE64.encode([&map.bytes, &checksum[..]].concat())));
        }
        if fields.is_empty() { String::new() } else { format!("{VERSION}{}\0", fields.concat()) }
    }

    /// Whether the commit is known to belong to an earlier topic of the same name.
    pub fn is_outdated(&self, present: Option<TopicId>) -> bool {
        self.topic_id.zip(present).is_some_and(|(noted, present)| noted != present)
    }

    /// Drops the counts of the highest offsets, until the text takes no more than `limit` bytes.
    pub(crate) fn cut_counts(&mut self, offset: i64, limit: usize) {
        let mut bits = finished_numbers(&self.finished, offset).map(width).sum::<usize>();
        let fitting = count_numbers(&self.counts, offset).take_while(|numbers| {
            bits += numbers.iter().flatten().copied().map(width).sum::<usize>();
            size_with(bits) <= limit
        });
        self.counts.truncate(fitting.count());
    }

    fn with_ack_map(&self, map: &str, partition: i32, offset: i64) -> Option<Self> {
        let bytes = BASE64.decode(map).ok()?;
        let (map, _) = bytes
            .split_last_chunk()
            .filter(|(map, checksum)| **checksum == self.checksum(partition, offset, map))?;
        let (mut map, mut note) = (BitReader::new(map), self.clone());
        let mut end = offset;
        for _ in 1..map.number()? {
            let start = end.checked_add(map.number()?)?;
            end = start.checked_add(map.number()?)?;
            note.finished.insert(start..end);
        }
        let (mut end, mut counts) = (offset, DeliveryCounts::default());
        for _ in 1..map.number()? {
            let start = end.checked_add(map.number()? - 1)?;
            end = start.checked_add(map.number()?)?;
            if let deliveries @ 0.. = map.number()? - 2 {
                let failures = (map.number()? - 1).try_into().ok()?;
                counts = DeliveryCounts { deliveries: deliveries.try_into().ok()?, failures };
            }
            note.counts.push(CountRun { offsets: start..end, counts });
        }
        Some(note)
    }

    /// The ack map's checksum, which also covers the topic id, partition and offset. A tool that
    /// moves a commit may keep its metadata, and the map would then list unfinished records.
    fn checksum(&self, partition: i32, offset: i64, map: &[u8]) -> [u8; 4] {
        let id = self.topic_id.map_or([0; 16], |it| it.0);
        let covered = [&id, &partition.to_be_bytes()[..], &offset.to_be_bytes(), map].concat();
        crc32fast::hash(&covered).to_be_bytes()
    }
}

/// The largest size of a note that lists `finished` above `offset` and has no counts.
pub(crate) fn size_of_note(finished: &RangeSet<i64>, offset: i64) -> usize {
    size_with(finished_numbers(finished, offset).map(width).sum())
}

fn size_with(bits: usize) -> usize {
    FIXED_BYTES + bits.div_ceil(6)
}

/// The numbers that encode `finished`: for each run, its distance from the previous run and its
/// length.
fn finished_numbers(finished: &RangeSet<i64>, offset: i64) -> impl Iterator<Item = u64> {
    let above = || finished.iter().filter(move |run| run.start > offset);
    let ends_before = iter::once(offset).chain(above().map(|run| run.end));
    above()
        .zip(ends_before)
        .flat_map(|(run, before)| [run.start.abs_diff(before), run.end.abs_diff(run.start)])
}

/// The numbers that encode each run of counts: its distance from the previous run, its length, and
/// then its counts, or a 1 if they equal those of the previous run.
fn count_numbers(runs: &[CountRun], offset: i64) -> impl Iterator<Item = [Option<u64>; 4]> {
    runs.iter().scan((offset, DeliveryCounts::default()), |before, CountRun { offsets, counts }| {
        let (end, earlier) = std::mem::replace(before, (offsets.end, *counts));
        let new = Some(counts).filter(|it| **it != earlier);
        Some([
            Some(offsets.start.abs_diff(end) + 1),
            Some(offsets.end.abs_diff(offsets.start)),
            Some(new.map_or(1, |it| u64::from(it.deliveries) + 2)),
            new.map(|it| u64::from(it.failures) + 1),
        ])
    })
}
