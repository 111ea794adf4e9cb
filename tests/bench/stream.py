"""Reads 100-byte records with `stream` and with kcat. It fails if a goal is missed."""

import argparse
import contextlib
import random
import shutil
import statistics
import subprocess
import sys

import pyarrow.dataset

from support import stream
from support.broker import Broker
from support.native import Native
from support.router import release_program

PARTITIONS, VALUE_BYTES = 6, 100
MAX_MEMORY_MIB = 256
# By default, kcat's client rests for a second whenever its queue is full.
TUNED = ["queued.min.messages=1000000", "fetch.error.backoff.ms=5", "fetch.wait.max.ms=5"]


def fill(kafka, count):
    """The values are random hexadecimal text, and there are no keys."""
    topic, chance = kafka.topic(PARTITIONS), random.Random(1)
    line = ["kcat", "-P", "-b", kafka.servers, "-t", topic, "-X", "enable.idempotence=true"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, text=True) as producer:
        for _ in range(count):
            producer.stdin.write(chance.randbytes(VALUE_BYTES // 2).hex() + "\n")
    assert producer.returncode == 0
    return topic


def count_lines(line):
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        return int(subprocess.check_output(["wc", "-l"], stdin=process.stdout))


def race(broker, program, count, rounds):
    """Each contestant's usage in each round. They take turns, so they share any disturbance."""
    topic, folder = fill(Native(broker.servers), count), broker.folder / "parquet"
    ours = stream.command(broker.servers, topic, *stream.ALL, "--quiet", program=program)
    kcat = ["kcat", "-C", "-J", "-e", "-q", "-o", "beginning", "-b", broker.servers, "-t", topic]
    printers = {
        "stream, JSON Lines": [*ours, *stream.JSONL],
        "kcat -J": kcat,
        "kcat -J, tuned": [*kcat, *[f"-X{setting}" for setting in TUNED]],
    }
    parquet, limit = [*ours, "--format", "parquet", "--output", folder], "--max-offsets-per-trigger"
    writers = {
        "stream, Parquet, 1 batch": parquet,
        "stream, Parquet, 10 batches": [*parquet, limit, str(-(-count // 10))],
        "stream, Parquet, 100 batches": [*parquet, limit, str(-(-count // 100))],
    }
    for name, line in printers.items():
        assert count_lines(line) == count, name
    results = {name: [] for name in printers | writers}
    for _ in range(rounds):
        for name, line in (printers | writers).items():
            results[name].append(stream.measure(line))
            if name in writers:
                assert pyarrow.dataset.dataset(folder).count_rows() == count, name
                shutil.rmtree(folder)
    return results


def report(results):
    """Prints a table, and gives the goals that were missed."""
    print("| Reader | Median wall time (range) | Median CPU time | Peak memory |")
    print("|---|---|---|---|")
    seconds, peaks = {}, {}
    for name, runs in results.items():
        times, cpu_times, memories = zip(*runs, strict=True)
        seconds[name], peaks[name] = statistics.median(times), max(memories)
        wall = f"{seconds[name]:.1f} s ({min(times):.1f} to {max(times):.1f})"
        print(f"| {name} | {wall} | {statistics.median(cpu_times):.1f} s | {peaks[name]:.0f} MiB |")
    ours = seconds["stream, JSON Lines"]
    missed = [f"{it} is faster" for it in results if "kcat" in it and seconds[it] < ours]
    too_large = [it for it in results if "Parquet" in it and peaks[it] >= MAX_MEMORY_MIB]
    return missed + [f"{it} is not under {MAX_MEMORY_MIB} MiB" for it in too_large]


def main():
    parser = argparse.ArgumentParser(prog="tests/bench/run stream", description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, program = parser.parse_args(), release_program()
    with contextlib.ExitStack() as cleanup:
        broker = Broker()
        cleanup.callback(broker.remove)
        broker.start()
        missed = report(race(broker, program, arguments.records, arguments.rounds))
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
