//! Runs the pipeline against a model of librdkafka and a topic, for many seeds.

use router_routing::Topic;

use super::*;

const PATIENCE: Duration = Duration::from_secs(120);
const CLIENT_BATCH_SIZE: usize = 4000;
const SMALL_TOPIC: WriteRules = WriteRules { max_batch_size: Some(1000), is_compacted: true };

/// The writer and the number of a record.
type Name = (u8, u8);

fn name_of(record: &Record) -> Name {
    let value = record.value.as_ref().unwrap();
    (value[0], value[1])
}

fn is_bad(record: &Record) -> bool {
    record.key.is_none() || record.wire_size() > SMALL_TOPIC.room()
}

/// Why Kafka would refuse one of the client's batches, if it would.
fn judge(batch: &[Record]) -> Option<Refusal> {
    match batch.iter().map(Record::wire_size).sum::<usize>() > SMALL_TOPIC.room() {
        true => Some(Refusal::TooLarge),
        false => batch.iter().any(is_bad).then_some(Refusal::Invalid),
    }
}

struct Run {
    sent: Vec<Record>,
    accepted: Vec<Name>,
    log: Vec<Name>,
}

/// Three writers send to the small topic, while the pipeline takes it to have `believed` rules.
fn run(seed: u64, believed: WriteRules, after_failure: AfterFailure) -> Run {
    let (mut random, now) = (fastrand::Rng::with_seed(seed), Instant::now());
    let mut pipeline = Pipeline::new(Topic::new("t").unwrap().at(0), CLIENT_BATCH_SIZE, PATIENCE);
    pipeline.follow(believed);
    let mut run = Run { sent: Vec::new(), accepted: Vec::new(), log: Vec::new() };
    let writers = [(); 3].map(|()| WriterId::new());
    for _ in 0..12 {
        let writer = random.usize(..3);
        let records = Vec::from_iter((0..random.usize(1..8)).map(|index| {
            let mut value = vec![writer as u8, (run.sent.len() + index) as u8];
            value.resize(if random.u8(..20) == 0 { 2000 } else { random.usize(2..300) }, 0);
            let key = (random.u8(..20) > 0).then(|| "k".into());
            Record { key, value: Some(value.into()), ..Record::default() }
        }));
        run.sent.extend(records.iter().cloned());
        let names = Vec::from_iter(records.iter().map(name_of));
        pipeline.push(records, writers[writer], after_failure, names, now);
    }
    let mut rounds = 0..1000;
    while !pipeline.is_empty() {
        rounds.next().expect("the pipeline has stopped moving");
        let flights = Vec::from_iter(std::iter::from_fn(|| pipeline.poll_flight(now)));
        // The client cuts what it has into batches, with no regard for flights.
        let queued = Vec::from_iter(flights.iter().flat_map(|(_, records)| records).cloned());
        let (mut rest, mut attempts) = (&queued[..], VecDeque::new());
        while !rest.is_empty() {
            let batch = rest.split_off(..random.usize(1..=rest.len())).unwrap();
            let refusal = judge(batch);
            run.log.extend(batch.iter().map(name_of).filter(|_| refusal.is_none()));
            attempts.extend(batch.iter().map(|record| match refusal {
                Some(refusal) => Attempt::Refused(refusal, Box::new(record.clone())),
                None => Attempt::Written(0),
            }));
        }
        for (flight, records) in flights {
            pipeline.answered(flight, attempts.drain(..records.len()).collect(), now);
        }
        while let Some((names, results)) = pipeline.poll_finished() {
            assert_eq!(names.len(), results.len());
            let outcomes = names.into_iter().zip(results);
            run.accepted.extend(outcomes.filter_map(|(name, result)| result.ok().map(|()| name)));
        }
    }
    run
}

fn of_writer(names: impl IntoIterator<Item = Name>, writer: u8) -> Vec<Name> {
    names.into_iter().filter(|name| name.0 == writer).collect()
}

#[test]
fn under_known_rules_exactly_the_good_records_are_written_in_order() {
    for seed in 0..300 {
        let run = run(seed, SMALL_TOPIC, AfterFailure::HaltIfUnknown);
        let good = Vec::from_iter(run.sent.iter().filter(|it| !is_bad(it)).map(name_of));
        assert_eq!((&run.log, &run.accepted), (&good, &good), "seed {seed}");
    }
}

#[test]
fn under_unknown_rules_what_is_accepted_is_written_once_and_in_its_writers_order() {
    let mut rescued = 0;
    for seed in 0..300 {
        let run = run(seed, WriteRules::default(), AfterFailure::HaltIfUnknown);
        for writer in 0..3 {
            let written = of_writer(run.log.clone(), writer);
            assert_eq!(written, of_writer(run.accepted.clone(), writer), "seed {seed}");
            // Only a record that was overtaken may be refused for another's fault.
            let good = of_writer(run.sent.iter().filter(|it| !is_bad(it)).map(name_of), writer);
            assert_eq!(written.last(), good.last(), "seed {seed}");
        }
        rescued += usize::from(!run.log.is_sorted_by_key(|name| name.1));
    }
    assert!(rescued > 0, "no seed had a record sent again behind another writer's");
}

#[test]
fn nothing_of_a_writer_that_halts_is_written_behind_its_bad_record() {
    for seed in 0..300 {
        let run = run(seed, SMALL_TOPIC, AfterFailure::Halt);
        for writer in 0..3 {
            let sent = run.sent.iter().filter(|it| name_of(it).0 == writer);
            let before_bad = Vec::from_iter(sent.take_while(|it| !is_bad(it)).map(name_of));
            assert_eq!(of_writer(run.log.clone(), writer), before_bad, "seed {seed}");
        }
    }
}

#[test]
fn a_withdrawn_record_is_not_sent_again_behind_one_whose_result_is_unknown() {
    let (partition, now) = (Topic::new("t").unwrap().at(0), Instant::now());
    let mut pipeline = Pipeline::new(partition.clone(), CLIENT_BATCH_SIZE, PATIENCE);
    let record = Record { key: Some("k".into()), ..Record::default() };
    for count in [2, 1] {
        pipeline.push(
            vec![record.clone(); count],
            WriterId::new(),
            AfterFailure::HaltIfUnknown,
            (),
            now,
        );
    }
    let [(first, _), (second, _)] = [(); 2].map(|()| pipeline.poll_flight(now).unwrap());
    let unknown = Attempt::Failed(WriteError::unknown(&partition, "it timed out"));
    let withdrawn = || Attempt::Withdrawn(Box::new(record.clone()));
    pipeline.answered(first, vec![unknown, withdrawn()], now);
    pipeline.answered(second, vec![withdrawn()], now);

    let (again, records) = pipeline.poll_flight(now).unwrap();
    assert_eq!((again.batch, records.len()), (1, 1));
    assert!(pipeline.poll_finished().unwrap().1.iter().all(Result::is_err));
}

#[test]
fn records_behind_a_write_that_timed_out_do_not_each_wait_as_long_again() {
    let (partition, now) = (Topic::new("t").unwrap().at(0), Instant::now());
    let mut pipeline = Pipeline::new(partition.clone(), CLIENT_BATCH_SIZE, PATIENCE);
    for _ in 0..3 {
        pipeline.push(vec![Record::default()], WriterId::new(), AfterFailure::GoOn, (), now);
    }
    let (first, _) = pipeline.poll_flight(now).unwrap();
    let later = now + PATIENCE + Duration::from_secs(1);
    let timed_out = Attempt::Failed(WriteError::unknown(&partition, "it timed out"));
    pipeline.answered(first, vec![timed_out], later);
    assert!(pipeline.poll_flight(later).is_none());
    let results = std::iter::from_fn(|| pipeline.poll_finished()).flat_map(|(_, it)| it);
    let fates = Vec::from_iter(results.map(|it| it.unwrap_err().fate));
    assert_eq!(fates, [Fate::Unknown, Fate::NotWritten, Fate::NotWritten]);
}

#[test]
fn after_one_record_that_is_too_large_small_ones_still_share_flights() {
    let (partition, now) = (Topic::new("t").unwrap().at(0), Instant::now());
    let mut pipeline = Pipeline::new(partition, CLIENT_BATCH_SIZE, PATIENCE);
    let of = |size| Record { key: Some(vec![0; size].into()), ..Record::default() };
    pipeline.push(vec![of(200_000)], WriterId::new(), AfterFailure::GoOn, (), now);
    // It is refused as part of a batch, and then alone.
    for _ in 0..2 {
        let (flight, mut records) = pipeline.poll_flight(now).unwrap();
        let refused = Attempt::Refused(Refusal::TooLarge, Box::new(records.remove(0)));
        pipeline.answered(flight, vec![refused], now);
    }
    pipeline.push(vec![of(10); 100], WriterId::new(), AfterFailure::GoOn, (), now);
    assert_eq!(pipeline.poll_flight(now).unwrap().1.len(), 100);
}

const UNKNOWN_TOPIC: WriteRules = WriteRules { max_batch_size: None, is_compacted: false };
const LARGE_TOPIC: WriteRules = WriteRules { max_batch_size: Some(5000), is_compacted: false };

/// A pipeline that is driven step by step, under a clock that stands still.
struct Steps {
    pipeline: Pipeline<()>,
    now: Instant,
}

impl Steps {
    fn under(rules: WriteRules) -> Self {
        let partition = Topic::new("t").unwrap().at(0);
        let mut pipeline = Pipeline::new(partition, CLIENT_BATCH_SIZE, PATIENCE);
        pipeline.follow(rules);
        Self { pipeline, now: Instant::now() }
    }

    fn push(&mut self, records: Vec<Record>) -> &mut Self {
        self.pipeline.push(records, WriterId::new(), AfterFailure::GoOn, (), self.now);
        self
    }

    /// Answers all that may be in flight together, and returns how many records that is.
    fn round(&mut self, mut answer: impl FnMut(Box<Record>) -> Attempt) -> usize {
        let flights = Vec::from_iter(std::iter::from_fn(|| self.pipeline.poll_flight(self.now)));
        let count = flights.iter().map(|(_, records)| records.len()).sum();
        for (flight, records) in flights {
            let attempts = records.into_iter().map(Box::new).map(&mut answer).collect();
            self.pipeline.answered(flight, attempts, self.now);
        }
        count
    }

    /// Has Kafka write all that waits, and returns how many records each round had.
    fn rounds(&mut self) -> Vec<usize> {
        std::iter::repeat_with(|| self.round(|_| Attempt::Written(0)))
            .take_while(|&count| count > 0)
            .collect()
    }
}

fn keyed(wire_size: usize) -> Record {
    let bare = Record { key: Some("k".into()), ..Record::default() };
    Record { value: Some(vec![0; wire_size - bare.wire_size()].into()), ..bare }
}

fn keyless(count: usize) -> Vec<Record> {
    vec![Record::default(); count]
}

#[test]
fn a_partition_has_at_most_eight_mebibytes_in_flight() {
    assert_eq!(Steps::under(UNKNOWN_TOPIC).push(vec![keyed(1 << 20); 10]).rounds(), [8, 2]);
}

#[test]
fn a_record_that_may_be_too_large_goes_alone() {
    let room = LARGE_TOPIC.room();
    let records = [room, room, room + 1, 100, 100].map(keyed).into();
    assert_eq!(Steps::under(LARGE_TOPIC).push(records).rounds(), [2, 1, 2]);
}

#[test]
fn records_without_a_key_go_together_once_the_topic_has_taken_one() {
    let mut steps = Steps::under(LARGE_TOPIC);
    assert_eq!(steps.push(vec![keyed(6000)]).push(keyless(3)).rounds(), [1, 1, 2]);
    // Only a change to compaction calls for a new try.
    for (is_compacted, rounds) in [(false, &[3][..]), (true, &[1, 2]), (true, &[3])] {
        steps.pipeline.follow(WriteRules { is_compacted, ..LARGE_TOPIC });
        assert_eq!(steps.push(keyless(3)).rounds(), rounds);
    }
}

#[test]
fn a_compacted_topics_refusal_of_a_record_without_a_key_stands_for_a_second() {
    let stands = |is_compacted, refused, refusal, milliseconds| {
        let mut steps = Steps::under(WriteRules { is_compacted, ..LARGE_TOPIC });
        steps.push(vec![refused]).round(|it| Attempt::Refused(refusal, it));
        steps.now += Duration::from_millis(milliseconds);
        steps.push(keyless(1)).rounds().is_empty()
    };
    assert!(stands(true, Record::default(), Refusal::Invalid, 999));
    assert!(!stands(true, Record::default(), Refusal::Invalid, 1000));
    assert!(!stands(true, Record::default(), Refusal::TooLarge, 0));
    assert!(!stands(true, keyed(6000), Refusal::Invalid, 0));
    assert!(!stands(false, Record::default(), Refusal::Invalid, 0));
}

#[test]
fn after_a_batch_was_too_large_half_as_much_goes_in_one_flight_at_a_time() {
    let mut steps = Steps::under(UNKNOWN_TOPIC);
    assert!(!steps.pipeline.lacks_size_limit());
    steps.push(vec![keyed(1000); 6]).round(|it| Attempt::Refused(Refusal::TooLarge, it));
    assert!(steps.pipeline.lacks_size_limit());
    assert_eq!(steps.rounds(), [1; 6]);
    assert_eq!(steps.push(vec![keyed(1000); 4]).push(vec![keyed(1000)]).rounds(), [3, 1, 1]);

    steps.pipeline.follow(LARGE_TOPIC);
    assert_eq!(steps.push(vec![keyed(1000); 4]).rounds(), [4]);
}

#[test]
fn a_record_is_sent_until_it_has_waited_longer_than_a_write_may() {
    for (waited, rounds) in [(PATIENCE, 1), (PATIENCE + Duration::from_millis(1), 0)] {
        let mut steps = Steps::under(UNKNOWN_TOPIC);
        steps.push(keyless(1)).now += waited;
        assert_eq!(steps.rounds().len(), rounds);
    }
}

#[test]
fn a_withdrawn_record_is_sent_again_only_if_its_writers_next_is_surely_not_written() {
    let partition = Topic::new("t").unwrap().at(0);
    for (error, rounds) in
        [(WriteError::refused(&partition, "no"), 1), (WriteError::unknown(&partition, "late"), 0)]
    {
        let mut steps = Steps::under(UNKNOWN_TOPIC);
        steps.push(vec![keyed(100), keyed(200)]).round(|record| match record.wire_size() {
            100 => Attempt::Withdrawn(record),
            _ => Attempt::Failed(Arc::clone(&error)),
        });
        assert_eq!(steps.rounds().len(), rounds);
    }
}

#[test]
fn a_compacted_batch_lets_go_of_the_buffer_that_it_came_in() {
    let (record, mut steps) = (keyed(100), Steps::under(UNKNOWN_TOPIC));
    steps.push(vec![record.clone()]).pipeline.compact_newest();
    assert!(record.value.unwrap().is_unique());
}
