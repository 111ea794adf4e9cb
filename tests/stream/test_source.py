"""Which records a stream reads, and when."""

import signal
import subprocess
import time

import pytest
from confluent_kafka import TopicPartition

from support import PATIENCE, execute, stream, until
from support.broker import free_port
from support.native import Native
from support.router import PROGRAM
from support.stream import ALL, AVRO, FROM_THE_START, JSONL, OFTEN, ONCE, SLOWLY, Running


def read(kafka, topics, *flags):
    output = stream.run(kafka.servers, topics, *ALL, *JSONL, *flags).stdout
    return stream.in_order(stream.from_jsonl(output))


@pytest.mark.parametrize("name", ["Bootstrap.Servers", "metadata.broker", "metadata.broker.list"])
def test_options_have_sparks_names_in_any_case_and_topics_are_tidied(kafka, name):
    a, b = kafka.topic(2, values=range(3)), kafka.topic(values=["b"])
    options = [f"Kafka.{name}={kafka.servers}", f"TOPICS= {a}, {b},{a},", "startingOffset=SMALLEST"]
    line = [PROGRAM, "stream", *ONCE, *JSONL, *[f"--option={it}" for it in options]]
    output = subprocess.check_output(line, timeout=PATIENCE)
    assert stream.in_order(stream.from_jsonl(output)) == stream.stored(kafka, a, b)


def test_kafka_options_reach_the_client_and_no_group_is_used(kafka):
    topic, flags = kafka.topic(values=["a"]), ["--option", "kafka.debug=protocol"]
    log = stream.run(kafka.servers, topic, *ALL, *flags).stderr
    sent = {line.split("Sent ")[1].split()[0] for line in log.splitlines() if "Sent " in line}
    assert {it.removesuffix("Request") for it in sent} - {"GetTelemetrySubscriptions"} == {
        "ApiVersion",
        "Metadata",
        "ListOffsets",
        "Fetch",
    }


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--option", "startingoffset=first"], "not one of: smallest, largest, earliest, latest"),
        (["--starting-timestamp", "2025-06-01 12:00"], "such as 2025-06-01T12:00:00Z"),
        (["--starting-timestamp=-2"], "not a time from 1970"),
        (["--starting-timestamp=5", "--broker-version=0.9"], "keep no timestamps"),
        (["--option", "startingOffsetsByTimestampStrategy=error"], "starts at its end"),
        (["--decode-avro"], "needs schemaRegistry.url"),
        (["--schema-registry", "http://127.0.0.1:1"], "only with the option decodeAvro"),
        ([*AVRO, "127.0.0.1:1"], "must begin with http://"),
        ([*AVRO, "http://u:hunter2@127.0.0.1:1"], "apart from its URL"),
        ([*AVRO, "http://127.0.0.1:1", "--option=schemaRegistry.password=hunter2"], "needs both"),
        ([*AVRO, "https://127.0.0.1:1", "--option=schemaRegistry.tls.key=k"], "needs both"),
        ([*AVRO, "https://127.0.0.1:1", "--option=schemaRegistry.tls.ca=no.pem"], "no.pem"),
        (["--option", "includeHeaders=yes"], "not one of: true, false"),
        (["--option", "startingOffsets=earliest"], "use startingoffset"),
        (["--option", "schema=a int"], "the schema is fixed: key binary, value binary"),
        (["--schema", "a int"], "the schema is fixed"),
        (["--option", "kafka.value.deserializer=x"], "the schema is fixed"),
        (["--option", "kafka.group.id=g"], "in no consumer group"),
        (["--option", "kafka.topic.auto.offset.reset=latest"], "use startingoffset"),
        (["--option", "kafka.auto.commit.enable=true"], "nothing is committed"),
        (["--option", "kafka.enable.partition.eof=false"], "needs to decide this itself"),
        (["--option", "kafka.acks=1"], "producers only"),
        (["--option", "kafka.sasl.pasword=hunter2"], "did you mean `sasl.password`"),
        (["--option", "kafka.security.protocol=ssl", "--option=kafka.ssl.ca.location=/no"], "ca."),
        (["--option", "kafka.sasl.password:hunter2"], "number 1 is not of the form NAME=VALUE"),
        (["--option", "kafka.sasl.password=${NOT_SET_HERE}"], "NOT_SET_HERE is not set"),
        (["--option", "maxOffsetPerTrigger=5"], "did you mean `maxOffsetsPerTrigger`"),
        (["--option", "topics=other"], "given twice"),
        (["--option", "\x1b[2J=1"], "\\u{1b}[2J"),
        (["--option", "kafka.isolation.level=\x1b[2J"], "\\u001b[2J"),
        (["--option", "kafka.allow.auto.create.topics=true"], "never created"),
        (["--max-offsets-per-trigger", "0"], "a whole number above 0"),
        (["--fail-on-data-loss", "no"], "not one of: true, false"),
        (["--broker-version", "0.7"], "not one of: 0.8.0, 0.8.1, 0.8.2, 0.9.0"),
        (["--trigger", "once"], "available-now"),
        (["--format", "csv"], "not one of: console, jsonl, arrow, parquet"),
        (["--output", "out"], "jsonl, arrow or parquet"),
        (["--format", "parquet"], "give --output DIR"),
        ([*JSONL, "--output", "a/b", "--checkpoint", "a"], "outside the other's folder"),
        ([*JSONL, "--output", "s3://bucket/x"], "--output must be a local folder"),
        ([*JSONL, "--output", "abfss://u:hunter2@host/x"], 'a URL with the scheme "abfss"'),
        ([*JSONL, "--output", "file:///x", "--checkpoint", "c"], 'the scheme "file"'),
        (["--checkpoint", "hdfs://host/x"], "--checkpoint must be a local folder"),
        ([*JSONL, "--output", "out", "--checkpoint", "dbfs:/x"], 'the scheme "dbfs"'),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(kafka, tmp_path, flags, words):
    result = stream.run(kafka.servers, "t", *flags, code=2, cwd=tmp_path)
    assert words in result.stderr and "hunter2" not in result.stderr
    assert (result.stdout, list(tmp_path.iterdir())) == (b"", [])


def test_a_local_folder_may_have_a_colon_in_its_name(kafka, tmp_path):
    flags = [*ALL, *JSONL, "--output", "./s3:/x", "--checkpoint", "at-12:30/x"]
    stream.run(kafka.servers, kafka.topic(values=["a"]), *flags, cwd=tmp_path)
    assert stream.values(stream.from_folder(tmp_path / "s3:/x")) == ["a"]


def test_both_missing_options_are_named_at_once():
    brokers, topics = execute(PROGRAM, "stream", code=2).stderr.splitlines()
    assert "kafka.bootstrap.servers" in brokers and "topics (or --topics) is required" in topics


def test_an_unknown_topic_is_refused_and_one_that_is_denied_fails(kafka):
    known, unknown = kafka.topic(values=["a"]), kafka.unused_name()
    result = stream.run(kafka.servers, f"{known},{unknown}", *ALL, code=2)
    assert f"topic {unknown} does not exist" in result.stderr and known not in result.stderr
    kafka.deny("TOPIC", known, "READ")
    assert "authorization failed" in stream.run(kafka.servers, known, *ALL, code=1).stderr


def test_brokers_that_do_not_answer_are_named():
    servers = f"127.0.0.1:{free_port()}"
    log = stream.run(servers, "t", "--option", "kafkaConsumer.pollTimeoutMs=1000", code=1).stderr
    assert f"gave up on Kafka at {servers}" in log and "Connection refused" in log


def test_by_default_only_new_records_come_and_later_partitions_are_read_whole(kafka, tmp_path):
    topic = kafka.topic(values=["old"])
    with Running(tmp_path, kafka.servers, topic, *JSONL, *OFTEN) as running:
        running.logged("reading 1 partition")
        kafka.produce(topic, ["new"])
        until(running.rows)
        running.send_signal(signal.SIGSTOP)
        kafka.grow(topic, 2)
        kafka.produce(topic, ["first", "second"], partition=1)
        running.send_signal(signal.SIGCONT)
        until(lambda: len(running.rows()) >= 3)
        running.terminate()
        assert running.wait(PATIENCE) == 0
        assert stream.values(running.rows()) == ["new", "first", "second"]


@pytest.mark.parametrize(("place", "values"), [("earliest", ["a"]), ("Latest", [])])
def test_the_ends_of_a_topic_have_kafkas_newer_names_too(kafka, place, values):
    flags = [*ONCE, *JSONL, "--starting-offset", place]
    printed = stream.run(kafka.servers, kafka.topic(values=["a"]), *flags).stdout
    assert stream.values(stream.from_jsonl(printed)) == values


@pytest.mark.parametrize("moment", [2000, "1970-01-01T01:00:02+01:00"])
def test_a_new_query_starts_at_a_time_and_a_restart_where_it_was(kafka, tmp_path, moment):
    topic = kafka.topic(3, config={"retention.ms": "-1"})
    for partition, stamps in enumerate([[1999, 2000, 1500, 2001], [1000]]):
        for stamp in stamps:
            kafka.produce(topic, [stamp], partition=partition, timestamp=stamp)
    flags = ["--checkpoint", tmp_path, "--starting-timestamp"]
    assert stream.values(read(kafka, topic, *flags, moment)) == ["2000", "1500", "2001"]
    kafka.produce(topic, ["later"], partition=1)
    assert stream.values(read(kafka, topic, *flags, 0)) == ["later"]


def test_a_record_waits_for_the_next_trigger(kafka, tmp_path):
    topic = kafka.topic(values=["a", "b"])
    flags = [*FROM_THE_START, *JSONL, "--trigger", "1h", "--max-offsets-per-trigger", 1]
    with Running(tmp_path, kafka.servers, topic, *flags) as running:
        until(running.rows)
        assert len(read(kafka, topic, "--max-offsets-per-trigger", 1)) == 2
        running.send_signal(signal.SIGINT)
        assert (running.wait(PATIENCE), stream.values(running.rows())) == (0, ["a"])


def test_a_limit_is_shared_by_backlog(kafka, tmp_path):
    topic = kafka.topic(2, values=range(10))
    kafka.produce(topic, range(20), partition=0)
    flags = [*ALL, *JSONL, "--output", tmp_path, "--max-offsets-per-trigger", 12]
    stream.run(kafka.servers, topic, *flags)
    batches = stream.batches(tmp_path)
    assert [len(batch) for batch in batches] == [12, 12, 12, 4]
    assert sorted(row[3] for row in batches[0]) == [0] * 8 + [1] * 4
    assert stream.from_folder(tmp_path) == stream.stored(kafka, topic)


def test_available_now_ends_where_the_topic_ended_at_its_start(kafka, tmp_path):
    # The first batch is more than a pipe holds, so the stream waits there.
    topic = kafka.topic(values=["x" * 500_000] * 3)
    flags = [*ALL, *JSONL, "--max-offsets-per-trigger", 1]
    with Running(tmp_path, kafka.servers, topic, *flags, stdout=subprocess.PIPE) as running:
        running.stdout.peek(1)
        kafka.produce(topic, ["late"])
        assert [row[4] for row in stream.from_jsonl(running.stdout.read())] == [0, 1, 2]
        assert running.wait(PATIENCE) == 0


def test_more_partitions_than_are_fetched_at_once_are_all_read_in_every_compression(kafka):
    topic = kafka.topic(40)
    for codec in ["gzip", "snappy", "lz4", "zstd"]:
        producer = kafka.producer({"compression.type": codec})
        for number in range(400):
            producer.produce(topic, f"{codec} {number} " * 20, partition=number % 40)
        assert producer.flush(PATIENCE) == 0
    rows = read(kafka, topic, "--max-offsets-per-trigger", 700)
    assert len(rows) == 1600 and rows == stream.stored(kafka, topic)


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_transaction_markers_and_aborted_or_open_transactions_hang_no_batch(kafka, limit):
    topic = kafka.topic()
    for values, end in [("ab", "commit"), ("xy", "abort"), ("c", "commit"), ("z", "abort")]:
        stream.write_transaction(kafka, topic, values, end)
    until(lambda: kafka.consumer("g").get_watermark_offsets(TopicPartition(topic, 0)) == (0, 10))
    still_open = stream.write_transaction(kafka, topic, "o", None)
    flags = ["--max-offsets-per-trigger", limit]
    assert stream.values(read(kafka, topic, *flags)) == list("abc")
    uncommitted = ["--option", "kafka.isolation.level=read_uncommitted"]
    assert stream.values(read(kafka, topic, *flags, *uncommitted)) == list("abxyczo")
    still_open.abort_transaction(PATIENCE)


def test_holes_from_compaction_hang_no_batch(kafka):
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic = kafka.topic(config=config)
    kafka.produce(topic, ["kept"], key="first")
    kafka.produce(topic, range(20), key="replaced")
    # A later timestamp starts a new segment, which lets the cleaner at the one before.
    kafka.produce(topic, ["last"], key="last", timestamp=int(time.time() * 1000) + 10_000)
    until(lambda: len(kafka.records(topic)) == 3, timeout=120, pause=lambda: time.sleep(1))
    for limit in [4, 100]:
        rows = read(kafka, topic, "--max-offsets-per-trigger", limit)
        assert [(row[1], row[4]) for row in rows] == [(b"kept", 0), (b"19", 20), (b"last", 21)]


def expire(kafka, topic):
    kafka.produce(topic, ["lost", "lost", "kept"])
    kafka.delete_before(topic, 5)


def recreate_shorter(kafka, topic):
    stream.recreate(kafka, topic, "a")


def recreate_longer(kafka, topic):
    stream.recreate(kafka, topic, "abcd")


@pytest.mark.parametrize(
    ("lose", "words", "rest"),
    [
        (expire, "offsets 3 to 4 of {}[0] were deleted before they were read", ["kept"]),
        (recreate_shorter, "topic {} was deleted and created anew", ["a"]),
        (recreate_longer, "topic {} was deleted and created anew", list("abcd")),
        (Native.delete, "{}[0] no longer exists", []),
    ],
)
def test_lost_data_stops_a_stream_unless_it_is_told_to_go_on(kafka, tmp_path, lose, words, rest):
    topic = kafka.topic(values=range(3))
    flags = [*ALL, *JSONL, "--checkpoint", tmp_path]
    stream.run(kafka.servers, topic, *flags)
    lose(kafka, topic)
    failed = stream.run(kafka.servers, topic, *flags, code=1)
    assert words.format(topic) in failed.stderr and "failOnDataLoss=false" in failed.stderr
    assert failed.stdout == b""
    warned = stream.run(kafka.servers, topic, *flags, "--option", "failOnDataLoss=false")
    assert words.format(topic) in warned.stderr
    assert stream.values(stream.from_jsonl(warned.stdout)) == rest
    assert "lost" not in stream.run(kafka.servers, topic, *flags).stderr


@pytest.mark.parametrize("fails", [True, False])
@pytest.mark.parametrize("is_topic_deleted", [True, False])
def test_data_that_goes_in_the_middle_of_a_batch_is_noticed(
    kafka, tmp_path, fails, is_topic_deleted
):
    # Far more than is read ahead while the stream waits at a full pipe.
    topic = kafka.topic(values=["x" * 500_000] * 30)
    flags = [*ALL, *JSONL, "--fail-on-data-loss", fails]
    with Running(tmp_path, kafka.servers, topic, *flags, stdout=subprocess.PIPE) as running:
        running.stdout.peek(1)
        kafka.delete(topic) if is_topic_deleted else kafka.delete_before(topic, 28)
        offsets = [row[4] for row in stream.from_jsonl(running.stdout.read())]
        assert running.wait(PATIENCE) == fails
        running.logged("data was lost")
    survivors = [] if fails or is_topic_deleted else [28, 29]
    read_first = len(offsets) - len(survivors)
    assert 0 < read_first < 28 and offsets == [*range(read_first), *survivors]


@pytest.mark.parametrize("fails", [True, False])
def test_a_topic_that_is_created_anew_in_the_middle_of_a_batch_is_noticed(kafka, tmp_path, fails):
    # Far more than is read ahead while the stream waits at a full pipe.
    topic, new = kafka.topic(values=["x" * 500_000] * 30), [str(n) for n in range(30)]
    flags = [*ALL, *JSONL, "--fail-on-data-loss", fails]
    with Running(tmp_path, kafka.servers, topic, *flags, stdout=subprocess.PIPE) as running:
        running.stdout.peek(1)
        stream.recreate(kafka, topic, new)
        values = stream.values(stream.from_jsonl(running.stdout.read()))
        assert running.wait(PATIENCE) == fails
        running.logged(f"data was lost: topic {topic} was deleted and created anew")
    assert fails or values[-30:] == new


def test_a_folder_gets_each_record_of_a_topic_that_was_created_anew_once(kafka, tmp_path):
    topic, other = kafka.topic(values=["x" * 500_000] * 30), kafka.topic(values=range(3))
    output = tmp_path / "out"
    flags = [*ALL, *JSONL, *SLOWLY, "--fail-on-data-loss", False, "--output", output]
    with Running(tmp_path, kafka.servers, f"{topic},{other}", *flags) as running:
        running.freeze_in_a_batch(output)
        stream.recreate(kafka, topic, range(30))
        running.send_signal(signal.SIGCONT)
        assert running.wait(PATIENCE) == 0
    assert stream.from_folder(output) == stream.stored(kafka, topic, other)


def test_a_stream_outlasts_a_restart_of_kafka_and_then_a_topic_created_anew(own_broker, tmp_path):
    own_broker.start()
    kafka = Native(own_broker.servers)
    stream.run(kafka.servers, "typo", code=2)
    topic = kafka.topic(values=["before"])
    flags = [*FROM_THE_START, *JSONL, *OFTEN, "--fail-on-data-loss", False]
    with Running(tmp_path, kafka.servers, topic, *flags) as running:
        until(running.rows)
        own_broker.kill()
        running.logged(f"waiting for Kafka at {kafka.servers}")
        own_broker.start()
        kafka.produce(topic, ["after"])
        until(lambda: len(running.rows()) >= 2)
        assert stream.values(running.rows()) == ["before", "after"]
        assert "data was lost" not in running.log.read_text()
        # The restart has raised the topic's leader epoch above that of a new topic.
        stream.recreate(kafka, topic, "abc")
        until(lambda: len(running.rows()) >= 5)
        assert stream.values(running.rows()) == ["before", "after", *"abc"]
    assert kafka.partition_count("typo") == 0
