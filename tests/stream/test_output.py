"""The four formats, terminals, pipes and signals."""

import contextlib
import os
import pty
import subprocess
import termios
import time
import unicodedata

import pyarrow
import pyarrow.dataset
import pyarrow.parquet
import pytest

from support import PATIENCE, stream
from support.stream import ALL, FROM_THE_START, JSONL, Running

READERS = {
    "jsonl": stream.from_jsonl,
    "arrow": lambda data: stream.from_table(pyarrow.ipc.open_stream(data).read_all()),
    "parquet": lambda data: stream.from_table(
        pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read()
    ),
}


@pytest.mark.parametrize("form", READERS)
def test_every_byte_survives_in_files_and_on_standard_output(kafka, tmp_path, form):
    topics = [stream.awkward_topic(kafka), kafka.topic(values=range(20_000))]
    flags = [*ALL, "--format", form, "--max-offsets-per-trigger", 15_000]
    stored = stream.stored(kafka, *topics)
    printed = stream.run(kafka.servers, ",".join(topics), *flags).stdout
    assert len(stored) == 20_011 and stream.in_order(READERS[form](printed)) == stored
    stream.run(kafka.servers, ",".join(topics), *flags, "--output", tmp_path)
    names = [f"batch-0000000000.{form}", f"batch-0000000001.{form}"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    assert stream.from_folder(tmp_path) == stored
    if form != "jsonl":
        assert pyarrow.dataset.dataset(tmp_path, format=form).count_rows() == len(stored)


@pytest.mark.parametrize("form", READERS)
def test_an_empty_topic_gives_valid_output_with_no_rows(kafka, form):
    result = stream.run(kafka.servers, kafka.topic(), *ALL, "--format", form)
    assert READERS[form](result.stdout) == [] and "nothing to read" in result.stderr


def test_the_console_shows_a_table_for_each_batch(kafka):
    topic = kafka.topic(name="console")
    kafka.produce(topic, ["日本語", "a long value that is cut"], key="k")
    kafka.produce(topic, [b"a\n\x1b\xff"])
    flags = [*ALL, "--max-offsets-per-trigger", 2, "--truncate", 14, "--quiet"]
    result = stream.run(kafka.servers, topic, *flags)
    assert result.stderr == ""
    assert result.stdout.decode().splitlines() == [
        "Batch: 0",
        "+-----+----------------+---------+-----------+--------+",
        "| key | value          | topic   | partition | offset |",
        "+-----+----------------+---------+-----------+--------+",
        "| k   | 日本語         | console |         0 |      0 |",
        "| k   | a long value … | console |         0 |      1 |",
        "+-----+----------------+---------+-----------+--------+",
        "",
        "Batch: 1",
        "+------+---------------+---------+-----------+--------+",
        "| key  | value         | topic   | partition | offset |",
        "+------+---------------+---------+-----------+--------+",
        r"| NULL | a\n\u001b\xff | console |         0 |      2 |",
        "+------+---------------+---------+-----------+--------+",
        "",
    ]


def test_a_long_table_leaves_out_no_row(kafka):
    table = stream.run(kafka.servers, kafka.topic(values=range(5000)), *ALL).stdout.decode()
    cells = [line.split("|")[2].strip() for line in table.splitlines() if "NULL" in line]
    assert cells == [str(number) for number in range(5000)] and table.count("Batch") == 1


@pytest.mark.parametrize("form", ["console", "jsonl"])
def test_record_bytes_cannot_drive_a_terminal(kafka, form):
    flags = [*ALL, "--format", form, "--truncate", 0]
    text = stream.run(kafka.servers, stream.awkward_topic(kafka), *flags).stdout.decode()
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Cf")} == {"\n"}
    assert "日本" in text and "x" * 900_000 in text and len(text) < 920_000


@contextlib.contextmanager
def terminal():
    """Gives a terminal, and a function that returns all that it has been sent."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    os.set_blocking(ours, False)
    shown = bytearray()

    def look():
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(ours, 1 << 20))
        return shown.decode(errors="replace")

    with open(ours), open(theirs):
        yield theirs, look


@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_a_binary_format_is_not_sent_to_a_terminal(kafka, form):
    line = stream.command(kafka.servers, "t", *ALL, "--format", form)
    with terminal() as (screen, look):
        result = subprocess.run(line, stdout=screen, stderr=subprocess.PIPE, timeout=PATIENCE)
        assert (result.returncode, look()) == (2, "") and b"is not text" in result.stderr


@pytest.mark.parametrize("place", ["terminal", "quiet terminal", "file"])
def test_a_long_read_shows_a_progress_bar_on_a_terminal_only(kafka, tmp_path, place):
    topic, log = kafka.topic(values=["x" * 100] * 5000), tmp_path / "log"
    line = stream.command(kafka.servers, topic, *ALL, *JSONL, *["--quiet"] * ("quiet" in place))
    with terminal() as (screen, look), log.open("w") as file:
        options = {"stdout": subprocess.PIPE, "stderr": file if place == "file" else screen}
        with subprocess.Popen(line, env=os.environ | {"TERM": "xterm"}, **options) as process:
            # Its reader makes the read a long one.
            process.stdout.peek(1)
            time.sleep(1.1)
            assert process.stdout.read().count(b"\n") == 5000
        has_bar = "% of 5,000 offsets" in look() + log.read_text()
        assert (process.returncode, has_bar) == (0, place == "terminal")


@pytest.mark.parametrize("form", ["console", *READERS])
def test_a_closed_pipe_ends_it_quietly(kafka, tmp_path, form):
    topic = kafka.topic(values=[os.urandom(100) for _ in range(5000)])
    flags = [*ALL, "--format", form, "--quiet"]
    with Running(tmp_path, kafka.servers, topic, *flags, stdout=subprocess.PIPE) as running:
        assert running.stdout.read(1)
        running.stdout.close()
        assert (running.wait(PATIENCE), running.log.read_text()) == (0, "")


def test_a_closed_pipe_ends_an_idle_stream_too(kafka, tmp_path):
    topic, flags = kafka.topic(values=["a"]), [*FROM_THE_START, *JSONL, "--quiet"]
    with Running(tmp_path, kafka.servers, topic, *flags, stdout=subprocess.PIPE) as running:
        assert stream.values(stream.from_jsonl(running.stdout.readline())) == ["a"]
        running.stdout.close()
        assert (running.wait(PATIENCE), running.log.read_text()) == (0, "")


def test_a_signal_ends_a_stream_that_is_stuck_and_a_cut_export_is_no_success(kafka, tmp_path):
    topic = kafka.topic(values=["x" * 500_000])
    with Running(tmp_path, kafka.servers, topic, *ALL, *JSONL, stdout=subprocess.PIPE) as running:
        running.stdout.peek(1)
        running.terminate()
        assert running.wait(PATIENCE) == 1
        running.logged("stopped before all was read")


def test_a_batch_is_not_held_in_memory(kafka, tmp_path):
    topic = kafka.topic(values=[os.urandom(100_000) for _ in range(1500)])
    for form in ["arrow", "parquet"]:
        flags = [*ALL, "--format", form, "--output", tmp_path / form]
        usage = stream.measure(stream.command(kafka.servers, topic, *flags))
        [file] = (tmp_path / form).glob("batch-*")
        assert usage.peak_mib < 120 < file.stat().st_size / 2**20
        file.unlink()
    kafka.delete(topic)


def test_parquet_that_is_cut_short_does_not_look_whole(kafka, tmp_path):
    flags = [*ALL, "--format", "parquet", "--max-offsets-per-trigger", 1]
    with Running(tmp_path, kafka.servers, kafka.topic(values=range(50_000)), *flags) as running:
        running.logged("reading 1 partition")
        running.terminate()
        assert running.wait(PATIENCE) == 1
    with pytest.raises(pyarrow.ArrowInvalid):
        READERS["parquet"](running.printed.read_bytes())
