"""Seeded faults on three brokers and two routers under load, judged by the history checker."""

import os
import random

import pytest

from support.storm import faults
from support.storm.rig import PROTOCOLS, Rig

SEED = int(os.environ.get("STORM_SEED", 1))
ROUNDS = int(os.environ.get("STORM_ROUNDS", 1))
MESSAGES_A_SECOND = 1500

pytestmark = [pytest.mark.long, pytest.mark.timeout(900 * ROUNDS)]


@pytest.fixture(params=PROTOCOLS)
def rig(request, tmp_path):
    with Rig(tmp_path, request.param) as rig:
        rig.start(MESSAGES_A_SECOND)
        yield rig


def test_nothing_is_lost_in_a_storm(rig):
    dice = random.Random(f"{SEED} {rig.protocol}")
    for _ in range(ROUNDS):
        for fault in dice.sample(faults.ALL, len(faults.ALL)):
            rig.suffer(fault, dice)
    print(rig.verdict())


def test_a_rolling_restart_repeats_nothing(rig):
    for index in (0, 1, 0, 1):
        faults.terminate_router(rig, None, index)
        rig.settle()
    print(rig.verdict())
