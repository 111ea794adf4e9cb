"""Seeded faults on three brokers and two routers under load, judged by the history checker."""

import itertools
import os
import random
import re

import pytest

from support.router import PROGRAM, release_program_with_faults
from support.storm import faults, timeouts
from support.storm.broker_features import add_broker_features
from support.storm.rig import Rig

SEED = int(os.environ.get("STORM_SEED", 1))
# For each group protocol.
MIN_FAULTS = int(os.environ.get("STORM_FAULTS", 100))
MIN_MESSAGES = int(os.environ.get("STORM_MESSAGES", 2_500_000))


@pytest.fixture(scope="module")
def quick_program(tmp_path_factory):
    return release_program_with_faults(tmp_path_factory.mktemp("program"))


def warm_up(rig):
    """Completes the load, and restarts the routers in turn.

    No fault is noted for the restarts, so the checker allows them no repeat.
    """
    proton_receiver = rig.receivers[-1]
    add_broker_features(rig)
    for index in (0, 1, 0, 1):
        rig.restart_router(index)
        rig.settle()
    # A message that is given back during a restart is not finished, so all behind it come again.
    proton_receiver.tell("return")


@pytest.mark.alone
@pytest.mark.parametrize(
    ("protocol", "names"),
    [
        ("classic", ["kill_leader", "cut_connections", "kill_router"]),
        ("consumer", ["members_come_and_go", "panic in lease", "kafka_away"]),
    ],
)
def test_nothing_is_lost_in_a_squall(tmp_path, protocol, names):
    with Rig(tmp_path, timeouts.short(protocol), PROGRAM) as rig:
        rig.start(rate=200)
        warm_up(rig)
        dice = random.Random(SEED)
        for name in names:
            faults.inflict(name, rig, dice)
        print(rig.verdict())


@pytest.mark.long
@pytest.mark.timeout(0)
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_nothing_is_lost_in_a_storm(tmp_path, quick_program, protocol):
    with Rig(tmp_path, timeouts.shipped(protocol), quick_program) as rig:
        rig.start(rate=4500)
        warm_up(rig)
        dice = random.Random(f"{SEED} {protocol}")
        rounds = (dice.sample(list(faults.ALL), len(faults.ALL)) for _ in itertools.count())
        for suffered, name in enumerate(itertools.chain.from_iterable(rounds)):
            stored = sum(sum(rig.kafka.ends(topic)) for topic in ("main", "bulk"))
            # Some of those are stored without their senders having heard of it.
            if suffered >= MIN_FAULTS and stored >= MIN_MESSAGES * 1.05:
                break
            faults.inflict(name, rig, dice)
        verdict = rig.verdict()
    # The rig prints the routers' logs as it ends, so the result goes after them.
    print(f"{suffered} faults", verdict, sep="\n")
    assert int(verdict.split()[0]) >= MIN_MESSAGES
    # The checker excuses a repeat during a fault. No fault truncates these topics, though.
    logs = "".join(it.read_text() for it in tmp_path.glob("*.log"))
    assert not set(re.findall(r"(\S+)\[\d+\] was cut", logs)) & set(rig.busy_topics)
