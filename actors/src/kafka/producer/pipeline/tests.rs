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
    while !pipeline.is_empty() {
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
    while let Some((flight, mut records)) = pipeline.poll_flight(now) {
        let refused = Attempt::Refused(Refusal::TooLarge, Box::new(records.remove(0)));
        pipeline.answered(flight, vec![refused], now);
    }
    pipeline.push(vec![of(10); 100], WriterId::new(), AfterFailure::GoOn, (), now);
    assert_eq!(pipeline.poll_flight(now).unwrap().1.len(), 100);
}
