"""The `stream` command as a process, and its output as other programs read it."""

import base64
import contextlib
import json
import signal
import subprocess
import tempfile
from collections import namedtuple
from pathlib import Path

import pyarrow
import pyarrow.parquet
from confluent_kafka import TopicCollection

from support import PATIENCE, execute, until
from support.router import PROGRAM

COLUMNS = ["key", "value", "topic", "partition", "offset"]
FROM_THE_START = ["--starting-offset", "smallest"]
ONCE = ["--trigger", "available-now"]
ALL = [*FROM_THE_START, *ONCE]
JSONL = ["--format", "jsonl"]
OFTEN = ["--trigger", "50ms"]
# The registry's URL follows.
AVRO = ["--decode-avro", "--schema-registry"]
ALL_COLUMNS = ["--include-timestamp", "--include-headers"]
# The Kafka client fetches a megabyte at most, and then rests for 300 ms.
SLOWLY = [
    "--option=kafka.queued.max.messages.kbytes=1",
    "--option=kafka.fetch.queue.backoff.ms=300",
]


def command(servers, topics, *flags, program=PROGRAM):
    return [program, "stream", "--kafka", servers, "--topics", topics, *map(str, flags)]


def run(servers, topics, *flags, code=0, **options):
    """Runs to the end. Its `stdout` is bytes, and its `stderr` text."""
    result = execute(*command(servers, topics, *flags), code=code, text=False, **options)
    result.stderr = result.stderr.decode()
    return result


Usage = namedtuple("Usage", "seconds cpu_seconds peak_mib")


def kafka_options(settings):
    return [f"--option=kafka.{name}={value}" for name, value in settings.items()]


def measure(line, stdout=subprocess.DEVNULL):
    """A direct child's peak memory would include that of the Python that it was forked from."""
    with tempfile.NamedTemporaryFile("r") as report:
        timed = ["time", "--format", "%e %U %S %M", "--output", report.name, *line]
        subprocess.run(timed, stdout=stdout, check=True, timeout=600)
        seconds, user, system, peak_kib = map(float, report.read().split())
    return Usage(seconds, user + system, peak_kib / 1024)


class Running(subprocess.Popen):
    """A stream that is killed at the end of the `with`."""

    def __init__(self, folder, servers, topics, *flags, stdout=None):
        self.printed, self.log = folder / "stdout", folder / "stderr"
        with self.printed.open("wb") as printed, self.log.open("wb") as log:
            super().__init__(command(servers, topics, *flags), stdout=stdout or printed, stderr=log)

    def __exit__(self, *error):
        self.kill()
        print(self.log.read_text()[-5000:])
        super().__exit__(*error)

    def logged(self, text):
        until(lambda: text in self.log.read_text())

    def freeze_in_a_batch(self, folder):
        """Stops the process with SIGSTOP once it has written to a file that it has open there."""

        def has_written():
            with contextlib.suppress(FileNotFoundError):
                files = Path(f"/proc/{self.pid}/fd").iterdir()
                return any(it.readlink().parent == folder and it.stat().st_size for it in files)

        until(has_written)
        self.send_signal(signal.SIGSTOP)

    def rows(self):
        return from_jsonl(self.printed.read_bytes().rpartition(b"\n")[0])


def in_order(rows):
    """By topic, partition and offset."""
    return sorted(rows, key=lambda row: row[2:])


def stored(kafka, *topics):
    """The rows that a native client reads."""
    records = [record for topic in topics for record in kafka.each_record(topic)]
    return in_order(
        (it.key(), it.value(), it.topic(), it.partition(), it.offset()) for it in records
    )


def from_jsonl(data):
    def field(line, name):
        if name not in line:
            return base64.b64decode(line[f"{name}_base64"], validate=True)
        return None if line[name] is None else line[name].encode()

    lines = [json.loads(line) for line in data.splitlines()]
    assert all([name.removesuffix("_base64") for name in line] == COLUMNS for line in lines)
    return [
        (field(it, "key"), field(it, "value"), it["topic"], it["partition"], it["offset"])
        for it in lines
    ]


def from_table(table):
    assert table.column_names == COLUMNS
    assert list(map(str, table.schema.types)) == ["binary", "binary", "string", "int32", "int64"]
    return list(zip(*table.to_pydict().values(), strict=True))


def from_file(path):
    if path.suffix == ".jsonl":
        return from_jsonl(path.read_bytes())
    if path.suffix == ".arrow":
        return from_table(pyarrow.ipc.open_file(path).read_all())
    return from_table(pyarrow.parquet.ParquetFile(path).read())


def batches(folder):
    """The rows of each file that is not hidden."""
    return [from_file(path) for path in sorted(folder.glob("[!.]*"))]


def from_folder(folder):
    return in_order(row for batch in batches(folder) for row in batch)


def values(rows):
    return [row[1].decode() for row in rows]


def write_transaction(kafka, topic, values, end):
    """`end` is "commit" or "abort". With None the transaction stays open. Gives the producer."""
    producer = kafka.producer({"transactional.id": kafka.unused_name()})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(PATIENCE) == 0
    if end:
        getattr(producer, f"{end}_transaction")(PATIENCE)
    return producer


def recreate(kafka, topic, values, partitions=1):
    kafka.delete(topic)
    kafka.topic(partitions, name=topic, values=values)


def topic_id(kafka, topic):
    """As Kafka's own tools show it."""
    described = kafka.admin.describe_topics(TopicCollection([topic]))[topic].result(PATIENCE)
    return str(described.topic_id).replace("+", "-").replace("/", "_")


def topics_with_times_and_headers(kafka):
    """In one the producer's times count, and in the other the broker's."""
    topics = [
        kafka.topic(config={"retention.ms": "-1", "message.timestamp.type": kind})
        for kind in ["CreateTime", "LogAppendTime"]
    ]
    headers = [("a", b"1"), ("a", b"2"), ("null", None), ("", b""), ('é"\x1b', b"\xff\x00")]
    for topic in topics:
        kafka.produce(topic, ["many"], headers=headers, timestamp=1_700_000_000_123)
        kafka.produce(topic, ["none"], timestamp=1)
        kafka.produce(topic, ["one"], headers=[("b", b"3")], timestamp=1_700_000_001_000)
    return topics


def awkward_topic(kafka):
    """Two partitions, with nulls, empty and large values, and bytes that are not text."""
    topic = kafka.topic(2, values=range(3))
    text = 'é "日本" \\ 🍕\r\n\t\x00\x7f\u009b\u2028\u202e\u200f\u061c'.encode()
    for key, value in [(None, None), (b"", b""), (text, text), (b"\xff", bytes(range(256)))]:
        kafka.produce(topic, [value], key=key, partition=1)
    kafka.produce(topic, [b"x" * 900_000], key=b"large", partition=0)
    return topic
