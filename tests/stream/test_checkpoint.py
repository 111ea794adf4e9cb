"""Restarts, kills, and checkpoints that must be refused."""

import json
import random
import resource
import signal
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from support import PATIENCE, stream, until
from support.stream import ALL, FROM_THE_START, JSONL, OFTEN, ONCE, Running

GOLDEN_1, GOLDEN_2, GOLDEN_3 = (
    Path(__file__).with_name(f"checkpoint-v{n}.json") for n in (1, 2, 3)
)


def checkpoint_text(state, version=2):
    """As the manual describes the format."""
    checksum = zlib.crc32(json.dumps(state, separators=(",", ":")).encode())
    return json.dumps({"version": version, "crc32": checksum, "state": state}, indent=2) + "\n"


class Query:
    def __init__(self, kafka, folder):
        self.kafka, self.topic = kafka, kafka.topic(values=range(3))
        self.folder, self.checkpoint, self.output = folder, folder / "checkpoint", folder / "out"
        self.file = self.checkpoint / "checkpoint.json"
        self.flags = {"--format": "jsonl", "--checkpoint": self.checkpoint, "--output": self.output}

    def line(self, flags, changes=None):
        settings = self.flags | (changes or {})
        topics = settings.pop("--topics", self.topic)
        settings = [f"{name}={value}" for name, value in settings.items() if value]
        return [self.kafka.servers, topics, *settings, *flags]

    def run(self, *flags, changes=None, **options):
        return stream.run(*self.line(flags, changes), **options)

    def start(self, *flags):
        return Running(self.folder, *self.line(flags))

    def state(self):
        return json.loads(self.file.read_text())["state"]

    def mark(self):
        return self.output / f".query-{self.state()['id']}"

    def rewrite(self, **changes):
        self.file.write_text(checkpoint_text(self.state() | changes))

    def files(self):
        paths = [*self.checkpoint.iterdir(), *self.output.iterdir()]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    def is_refused(self, words, changes=None):
        before = self.files()
        result = self.run(*ALL, changes=changes, code=2)
        assert words in result.stderr
        assert (result.stdout, self.files()) == (b"", before)


@pytest.fixture
def query(kafka, tmp_path):
    return Query(kafka, tmp_path)


def test_largest_is_fixed_at_the_first_start(kafka, query):
    with query.start("--trigger", "1h") as running:
        running.logged("reading 1 partition")
    kafka.produce(query.topic, ["while it was down"])
    query.run(*ONCE)
    assert "The checkpoint decides that, not --starting-offset" in query.run(*ALL).stderr
    assert [stream.values(it) for it in stream.batches(query.output)] == [["while it was down"]]


def test_a_restart_repeats_exactly_the_unfinished_batch(kafka, tmp_path):
    topic = kafka.topic(2, values=["x" * 100_000] * 3)
    flags = [*ALL, *JSONL, "--checkpoint", tmp_path / "checkpoint"]
    with Running(tmp_path, kafka.servers, topic, *flags, stdout=subprocess.PIPE) as running:
        running.stdout.peek(1)
    first = stream.stored(kafka, topic)
    kafka.produce(topic, ["later"], partition=0)
    again = [*JSONL, "--checkpoint", tmp_path / "checkpoint", "--trigger", "1h"]
    with Running(tmp_path, kafka.servers, topic, *again, "--max-offsets-per-trigger", 1) as running:
        until(lambda: '"batch": 1' in (tmp_path / "checkpoint/checkpoint.json").read_text())
        assert stream.in_order(running.rows()) == first
    rest = stream.run(kafka.servers, topic, *flags).stdout
    assert stream.values(stream.from_jsonl(rest)) == ["later"]


@pytest.mark.parametrize("form", ["jsonl", "arrow", "parquet"])
def test_after_any_number_of_kills_the_folder_holds_each_record_once(kafka, query, form):
    query.topic, query.flags["--format"] = kafka.topic(3, values=range(2000)), form
    flags, chance = [*ALL, "--max-offsets-per-trigger", 50], random.Random(1)
    stored, kills = stream.stored(kafka, query.topic), 0
    for _ in range(25):
        seen = set(query.output.glob("batch-*"))
        with query.start(*flags) as running:
            # Some kills come in the start-up, and most at some point of a batch.
            while kills % 5 and running.poll() is None and {*query.output.glob("batch-*")} == seen:
                time.sleep(0.002)
            time.sleep(chance.random() * 0.03)
        kills += running.returncode == -signal.SIGKILL
        so_far = stream.from_folder(query.output)
        assert len(so_far) == len(set(so_far)) and len(so_far) % 50 == 0
    query.run(*flags)
    assert kills >= 5 and len(stored) == 6000
    assert stream.from_folder(query.output) == stored
    assert list(query.output.glob(".*")) == [query.mark()]


def test_a_file_that_the_checkpoint_had_passed_appears_at_the_next_start(kafka, query):
    query.run(*ALL)
    [file] = query.output.glob("batch-*")
    file.rename(file.with_name(f".{file.name}"))
    kafka.delete_before(query.topic, 3)
    query.run(*ALL)
    assert stream.values(stream.from_folder(query.output)) == ["0", "1", "2"]


def test_a_file_that_is_taken_away_as_it_appears_is_not_written_again(kafka, query):
    query.topic, taken = kafka.topic(values=range(1000)), []
    for _ in range(6):
        with query.start(*FROM_THE_START, *OFTEN, "--max-offsets-per-trigger", 10):
            until(lambda: any(query.output.glob("batch-*")), pause=lambda: None)
        for file in sorted(query.output.glob("batch-*")):
            taken += stream.values(stream.from_file(file))
            file.unlink()
    assert taken == [str(n) for n in range(len(taken))]


def test_an_older_copy_of_the_checkpoint_is_refused(kafka, query):
    query.run(*ALL)
    backup = query.file.read_bytes()
    kafka.produce(query.topic, ["3"])
    query.run(*ALL)
    query.file.write_bytes(backup)
    query.is_refused('holds "batch-0000000001.jsonl": the checkpoint is an older copy')


def test_a_write_that_fails_leaves_no_file_and_loses_nothing(kafka, query):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    kafka.produce(query.topic, ["x" * 20_000])
    log = query.run(*ALL, code=1, preexec_fn=allow_only_small_files).stderr
    assert "cannot write to the output folder" in log and "File too large" in log
    assert list(query.output.iterdir()) == [query.mark()]
    query.run(*ALL)
    assert stream.from_folder(query.output) == stream.stored(kafka, query.topic)


def test_the_golden_checkpoint_of_version_1_is_resumed_and_becomes_that_of_version_2(
    kafka, tmp_path
):
    kafka.topic(2, name="golden", values=range(6))
    file = tmp_path / "checkpoint.json"
    file.write_bytes(GOLDEN_1.read_bytes())
    flags = [*JSONL, "--checkpoint", tmp_path, *ONCE]
    # With nowhere to print, the batch stays unfinished, so only the topic's id is added.
    with open("/dev/full", "wb") as full:
        line = stream.command(kafka.servers, "golden", *flags)
        assert subprocess.run(line, stdout=full, timeout=PATIENCE).returncode == 1
    golden, real_id = json.loads(GOLDEN_2.read_text())["state"], stream.topic_id(kafka, "golden")
    assert file.read_text() == checkpoint_text(golden | {"topic_ids": {"golden": real_id}})
    places = [
        row[3:] for row in stream.from_jsonl(stream.run(kafka.servers, "golden", *flags).stdout)
    ]
    assert sorted(places[:3]) + places[3:] == [(0, 2), (1, 4), (1, 5), (0, 3), (0, 4), (0, 5)]

    # The id in the golden file is that of some earlier topic, whose batch is unfinished.
    file.write_bytes(GOLDEN_2.read_bytes())
    failed = stream.run(kafka.servers, "golden", *flags, code=1)
    assert f"its id was {golden['topic_ids']['golden']}, and is now {real_id}" in failed.stderr
    assert failed.stdout == b""
    printed = stream.run(kafka.servers, "golden", *flags, "--fail-on-data-loss", False).stdout
    assert stream.in_order(stream.from_jsonl(printed)) == stream.stored(kafka, "golden")


def test_the_golden_checkpoint_of_version_3_is_resumed_only_with_its_columns(kafka, query):
    query.topic = kafka.topic(2, values=range(6))
    query.flags["--output"] = None
    query.output.mkdir()
    query.checkpoint.mkdir()
    golden = json.loads(GOLDEN_3.read_text().replace('"golden"', f'"{query.topic}"'))["state"]
    golden["topic_ids"] = {query.topic: stream.topic_id(kafka, query.topic)}
    query.file.write_text(checkpoint_text(golden, version=3))
    query.is_refused('its schema is that of "includeTimestamp and includeHeaders", not the default')
    assert query.run(*ONCE, *stream.ALL_COLUMNS).stdout.count(b'"headers":[]}\n') == 6
    assert json.loads(query.file.read_text())["version"] == 3


def test_a_folder_with_the_mark_of_the_first_release_is_resumed_and_gets_the_new_one(kafka, query):
    query.run(*ALL)
    state = {name: it for name, it in query.state().items() if name != "topic_ids"}
    query.file.write_text(checkpoint_text(state, version=1))
    query.mark().unlink()
    (query.output / ".draft").write_text("left by a kill")
    (query.output / ".query").write_text(f"{'0' * 32}\n")
    query.is_refused("not the one that this checkpoint wrote to")
    (query.output / ".query").write_text(f"{state['id']}\n")
    query.is_refused('take out its files and ".query"', {"--checkpoint": None})
    kafka.produce(query.topic, ["3"])
    query.run(*ALL)
    assert stream.values(stream.from_folder(query.output)) == ["0", "1", "2", "3"]
    assert list(query.output.glob(".*")) == [query.mark()]


def test_a_checkpoint_without_ids_still_notices_a_partition_that_has_shrunk(kafka, query):
    query.run(*ALL)
    state = {name: it for name, it in query.state().items() if name != "topic_ids"}
    query.file.write_text(checkpoint_text(state, version=1))
    stream.recreate(kafka, query.topic, ["a"])
    assert "[0] had reached offset 3 and now ends at 1" in query.run(*ALL, code=1).stderr


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "is damaged"),
        (lambda text: text[:-40], "is damaged"),
        (lambda text: text.replace('"0": 3', '"0": 2'), "its checksum is wrong"),
        (lambda text: text.replace('"version": 2', '"version": 4'), "has version 4"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "is not of version 3"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_left_untouched(query, damage, words):
    query.run(*ALL)
    query.file.write_text(damage(query.file.read_text()))
    query.is_refused(words)


def test_the_checkpoint_of_a_different_query_is_refused_and_left_untouched(kafka, query):
    query.run(*ALL)
    query.is_refused("different query: its topics are", {"--topics": kafka.topic()})
    query.is_refused("its format is jsonl, not parquet", {"--format": "parquet"})
    query.is_refused("its schema is the default, not that of", {"--option": "includeHeaders=true"})
    query.is_refused("it writes to a folder, not to standard output", {"--output": None})
    query.is_refused("not the one that this checkpoint wrote to", {"--output": query.folder / "b"})
    assert not (query.folder / "b").exists()
    query.rewrite(batch=0, until=query.state()["from"])
    query.is_refused("not the one that this checkpoint wrote to", {"--output": query.folder / "b"})
    query.rewrite(cluster="elsewhere")
    query.is_refused('it read the Kafka cluster "elsewhere"')


def test_a_new_query_takes_no_folder_that_holds_anothers_files(query):
    query.run(*ALL)
    query.is_refused("from a different query", {"--checkpoint": query.folder / "new"})
    query.is_refused("from a different query", {"--checkpoint": None})
    query.is_refused("needs an empty folder", {"--checkpoint": query.output, "--output": None})
    query.is_refused("cannot be used as a folder", {"--checkpoint": query.file})
    query.is_refused("outside the other's folder", {"--checkpoint": query.output / "inner"})
    next(query.output.glob("batch-*")).unlink()
    query.is_refused(f'take out its files and "{query.mark().name}"', {"--checkpoint": None})
    query.mark().unlink()
    query.run(*ALL, changes={"--checkpoint": None})
    query.is_refused('holds "batch-0000000000.jsonl", from a different', {"--checkpoint": None})


def test_folders_in_use_are_refused_and_left_untouched(query):
    with query.start(*FROM_THE_START, *OFTEN) as running:
        running.logged("batch 0: 3 records")
        query.is_refused(f'checkpoint "{query.checkpoint}" is in use by another process')
        query.is_refused(f'folder "{query.output}" is in use', {"--checkpoint": None})


def test_the_folders_may_move_and_hold_no_secret(kafka, query):
    query.run(*ALL, "--option", "kafka.ssl.key.password=hunter2")
    assert not any(b"hunter2" in content for content, _ in query.files().values())
    moved = {"--checkpoint": query.checkpoint.rename(query.folder / "a")}
    moved["--output"] = query.output.rename(query.folder / "b")
    kafka.produce(query.topic, ["3"])
    query.run(*ALL, changes=moved)
    assert stream.values(stream.from_folder(moved["--output"])) == ["0", "1", "2", "3"]
