"""The time-outs that a storm runs with, in seconds. Some faults must outlast them."""

from typing import NamedTuple

SHORT_SESSION = 6
# Lines for `[kafka]`. Under the `consumer` protocol, the tests' brokers set the same session.
SHORT_SESSIONS = {
    "classic": f"session.timeout.ms = {SHORT_SESSION}000\nheartbeat.interval.ms = 1000\n",
    "consumer": 'group.protocol = "consumer"\n',
}


class Timeouts(NamedTuple):
    delivery: int
    max_poll_interval: int
    session: int
    # The router's configuration, and Kafka's.
    router: str
    kafka: dict


def shipped(protocol):
    """The router has its own defaults, and Kafka's groups have Kafka's."""
    kafka = {
        "group.consumer.session.timeout.ms": 45000,
        "group.consumer.heartbeat.interval.ms": 5000,
    }
    if protocol == "classic":
        return Timeouts(120, 15, 10, "", kafka)
    return Timeouts(120, 45, 45, 'kafka.group.protocol = "consumer"\n', kafka)


def short(protocol):
    """A fault that outlasts these is short too."""
    delivery, max_poll_interval, session = 8, 7, SHORT_SESSION
    router = f"""
        limits.idle_timeout = "{session}s"
        [kafka]
        socket.timeout.ms = 5000
        message.timeout.ms = {delivery}000
        max.poll.interval.ms = {max_poll_interval}000
    """
    router += SHORT_SESSIONS[protocol]
    # A heartbeat that a busy broker answers later than its interval is a fault, and none is wanted.
    kafka = {"group.initial.rebalance.delay.ms": 0, "group.consumer.heartbeat.interval.ms": 2000}
    return Timeouts(delivery, max_poll_interval, session, router, kafka)
