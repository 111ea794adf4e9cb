"""Configures a bridge, and watches it."""

import json
import uuid

from support import until


def bridge_config(broker, queue, topic, direction="to-kafka", **settings):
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
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in (defaults | settings).items()]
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
