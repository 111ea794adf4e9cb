"""Each fault does its harm to a rig, and returns when the cause of it is gone."""

import contextlib
import functools
import signal
import time

from confluent_kafka import KafkaException
from proton import Condition

from support import PATIENCE, until
from support.amqp import Clients, message
from support.bridges import state
from support.storm.rig import now
from support.transactions import Controller


def kill_router(rig, dice):
    rig.routers[index := dice.randrange(2)].kill()
    time.sleep(dice.uniform(0, 2))
    rig.start_router(index)


def terminate_router(rig, dice):
    rig.restart_router(dice.randrange(2))


def freeze_router(rig, dice):
    router = dice.choice(rig.routers)
    router.process.send_signal(signal.SIGSTOP)
    time.sleep(rig.timeouts.session + dice.uniform(3, 6))
    router.process.send_signal(signal.SIGCONT)


def kill_leader_of(topic, rig, dice):
    partitions = rig.kafka.admin.list_topics(topic, PATIENCE).topics[topic].partitions
    broker = rig.cluster.brokers[partitions[dice.randrange(len(partitions))].leader]
    broker.kill()
    time.sleep(dice.uniform(0, 4))
    broker.start()
    rig.cluster.wait_until_in_sync()


def kill_leader(rig, dice):
    kill_leader_of(dice.choice(rig.busy_topics), rig, dice)


def kill_coordinator(rig, dice):
    kill_leader_of("__consumer_offsets", rig, dice)


def kafka_away(rig, dice):
    """Kafka is back when it serves a native producer, unless its coordinator then fails."""
    for broker in rig.cluster.brokers.values():
        broker.kill()
    time.sleep(rig.timeouts.delivery + dice.uniform(0, 2))
    rig.cluster.start()
    rig.kafka.produce("markers", ["back"])
    back, failures = now(), rig.cluster.failed_coordinators
    rig.cluster.wait_until_in_sync()
    rig.settle()
    if rig.cluster.failed_coordinators == failures:
        for topic in set(rig.busy_topics) - {"back"}:
            rig.note("calm", topic, at=back)


def any_network(rig, dice):
    sides = [rig.client_networks, list(rig.cluster.proxies.values()), [rig.queue_network]]
    return dice.choice(dice.choice(sides))


def cut_connections(rig, dice):
    any_network(rig, dice).cut_mid_frame()


def silence_connections(rig, dice):
    (network := any_network(rig, dice)).silence()
    time.sleep(rig.timeouts.delivery)
    rig.settle()
    # Idle ones would go on to be a fault at some later time.
    network.cut()


def members_come_and_go(rig, dice):
    newcomer = rig.client(dice.choice(["rhea", "proton"]), "main", "readers")
    for member in dice.choices([newcomer, *rig.receivers], k=3):
        time.sleep(dice.uniform(0.2, 1))
        member.tell("leave")
    newcomer.stop()


def withhold_credit(rig, dice):
    (receiver := dice.choice(rig.receivers)).tell("pause")
    rig.wait(receiver.is_silent)
    time.sleep(rig.timeouts.max_poll_interval + 2)
    receiver.tell("resume")


def add_partition(rig, _):
    rig.kafka.grow("main", len(rig.kafka.ends("main")) + 1)


@contextlib.contextmanager
def side_topic(rig, dice, rate):
    """A topic with a sender and a receiver of its own, for a fault that deletes records."""
    topic = rig.kafka.topic()
    receiver = rig.client(dice.choice(["rhea", "proton"]), topic, topic)
    sender = rig.client("rhea", topic, rate=rate)
    rig.wait(lambda: rig.commits.get((topic, 0), 0) > rate)
    yield topic, receiver
    rig.note("erased", topic)
    [end] = rig.kafka.ends(topic)
    rig.wait(lambda: rig.kafka.ends(topic)[0] > end + rate)
    sender.stop()
    rig.wait(lambda: [rig.commits.get((topic, 0))] == rig.kafka.ends(topic))
    receiver.stop()
    rig.retire(topic)


def recreate_topic(rig, dice):
    with side_topic(rig, dice, rate=200) as (topic, _):
        rig.kafka.delete(topic)
        time.sleep(dice.uniform(0, 3))
        with contextlib.suppress(KafkaException):
            rig.kafka.topic(name=topic)
        # A commit about the old log is put right once the new one has been read from.
        rig.wait(lambda: 0 < rig.commits[topic, 0] <= rig.kafka.ends(topic)[0] > 0)


def overtake_consumer(rig, dice):
    with side_topic(rig, dice, rate=1000) as (topic, receiver):
        receiver.tell("pause")
        # Well past what its consumer has fetched ahead.
        rig.wait(lambda: rig.kafka.ends(topic)[0] > rig.commits[topic, 0] + 5000)
        rig.delete_records(topic)
        receiver.tell("resume")
        words = f"of {topic}[0] were deleted before they were read"
        rig.wait(lambda: any(words in router.log() for router in rig.routers))


def in_a_message(site, amqp, rig):
    amqp.sender("markers", wait=False).post(message(f"fault-in-{site}."))


def in_the_load(site, amqp, rig):
    rig.senders[1].tell(f"mark fault-in-{site}.")


def in_a_name(site, amqp, rig):
    name = f"fault-in-{site}.x"
    amqp.sender(name if site == "producer-supervisor" else "markers", name=name, wait=False)
    amqp.receiver(f"markers/group.id/{name}?commit=false", wait=False)


def in_a_transaction(site, amqp, rig):
    Controller(amqp).declare().post(amqp.sender("markers"), f"fault-in-{site}.")


def in_a_close(site, amqp, rig):
    amqp.endpoint.condition = Condition("test", f"fault-in-{site}.")
    amqp.endpoint.close()


def in_a_message_before_a_cut(site, amqp, rig):
    amqp.sender("markers").store(f"fault-in-{site}.")
    rig.queue_network.cut()


SITES = {
    **dict.fromkeys(["connection", "session", "ingress-link", "producer"], in_the_load),
    **dict.fromkeys(["kafka-client", "bridge-supervisor", "lease"], in_a_message),
    **dict.fromkeys(["busy-link", "busy-member", "scheduler"], in_a_message),
    **dict.fromkeys(["link-supervisor", "producer-supervisor", "group-supervisor"], in_a_name),
    "transaction": in_a_transaction,
    "registry": in_a_name,
    "listener": in_a_close,
    "dialer": in_a_message_before_a_cut,
}


def count_delayed(router):
    return router.metric("router_delayed_messages_total", result="delivered")


def has_site(site, router):
    if site == "scheduler":
        before = count_delayed(router)
        time.sleep(1)
        return count_delayed(router) > before
    if site == "dialer":
        return state(router) == "running"
    if site.startswith("busy"):
        # A group member alone is not enough: it lingers after its receivers have gone elsewhere.
        return any(it["member"] and it["state"] == "flowing" for it in router.links())
    return True


def panic(site, rig, dice):
    def panics():
        return sum(it.log().count("a test asked") for it in rig.routers)

    router = dice.choice(rig.wait(lambda: [it for it in rig.routers if has_site(site, it)]))
    until(router.is_ready)
    before, clients = panics(), Clients()
    SITES[site](site, clients.connect(router), rig)
    clients.until(lambda: panics() > before)
    clients.drop_all()


OUTSIDE = [
    kill_router,
    terminate_router,
    freeze_router,
    kill_leader,
    kill_coordinator,
    kafka_away,
    cut_connections,
    silence_connections,
    members_come_and_go,
    withhold_credit,
    add_partition,
    recreate_topic,
    overtake_consumer,
]
ALL = {fault.__name__: fault for fault in OUTSIDE}
ALL |= {f"panic in {site}": functools.partial(panic, site) for site in SITES}


def inflict(name, rig, dice):
    rig.suffer(name, ALL[name], dice, explains_repeats=ALL[name] is not withhold_credit)
