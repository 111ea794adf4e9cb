"""Configures a bridge, and watches it."""

import json
import uuid

import pytest

from support import execute, until
from support.router import PROGRAM


def broker_params(*kinds):
    """One worker runs all the tests of a broker, so that it is started once."""
    return [
        pytest.param(it, id=it.preset, marks=pytest.mark.xdist_group(it.preset)) for it in kinds
    ]


def only_on(*kinds):
    """Marks a test whose `broker` is of these kinds alone."""
    return pytest.mark.parametrize("broker", broker_params(*kinds), indirect=True)


def bridge_config(broker, /, queue, topic, direction="to-kafka", **settings):
    """A [[bridge]] table. A bridge to Kafka logs in as the user that may only get."""
    defaults = {
        "name": f"bridge-{uuid.uuid4().hex[:10]}",
        "direction": direction,
        "broker": broker.preset,
        "url": broker.url,
        "username": "getter" if direction == "to-kafka" else "bridge",
        "password": "secret",
        "queue": queue,
        "topic": topic,
    }
    chosen = {key: value for key, value in (defaults | settings).items() if value is not None}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in chosen.items()]
    return "[[bridge]]\n" + "".join(lines)


def state(router, index=0):
    return router.api()["bridges"][index]["state"]


def reaches(router, wanted, index=0, **options):
    """Waits for a bridge to be in a state, and returns all that the API then says of it."""
    seen = []

    def look():
        seen[:] = [router.api()["bridges"][index]]
        return seen[0]["state"] == wanted

    try:
        until(look, **options)
    except TimeoutError as error:
        raise TimeoutError(f"not {wanted}: {seen}") from error
    return seen[0]


def check(folder, servers, config):
    """Runs `check --connect`."""
    file = folder / "check.toml"
    file.write_text(f'kafka.bootstrap.servers = "{servers}"\n{config}')
    return execute(PROGRAM, "check", file, "--connect", code=None)


def assert_refused(folder, kafka, start_router, config, words):
    """Asserts that a bridge and `check --connect` both refuse a queue, and say these words."""
    checked = check(folder, kafka.servers, config)
    assert checked.returncode == 1 and words in checked.stderr, checked.stdout + checked.stderr
    router = start_router(config)
    assert words in reaches(router, "queue_unsuitable")["reason"]
    router.kill()


def first_occurrences(values):
    return list(dict.fromkeys(values))
