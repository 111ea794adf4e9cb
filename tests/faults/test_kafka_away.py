"""An outage of Kafka is not a crash."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from proton import Link

from support import until
from support.amqp import message, texts
from support.broker import free_port
from support.native import Native


def test_a_router_without_kafka_says_what_it_waits_for_and_refuses_links(start_router, clients):
    servers = f"127.0.0.1:{free_port()}"
    router = start_router(servers=servers, ready=False)
    router.logged(f"waiting for Kafka at {servers}: .*Connection refused")
    assert router.get("/ready")[0] == 503 and servers in router.get("/ready")[1]
    assert router.get("/healthy")[0] == router.get("/health")[0] == 200

    amqp = clients.connect(router)
    sender, receiver = amqp.sender("t", wait=False), amqp.receiver("t/group.id/g", wait=False)
    assert amqp.sender().send(message("x", address="t"))[0][0] == "enmasse:error-to-kafka"
    assert sender.refusal()[0] == "enmasse:error-to-kafka"
    assert receiver.refusal()[0] == "enmasse:kafka-subscribe"
    amqp.until(lambda: router.actors("group_member") == 0)


def test_the_probe_asks_about_one_topic_and_does_not_bring_it_back(steady_broker, start_router):
    kafka = Native(steady_broker.servers)
    smallest, other = kafka.topic(1), kafka.topic(2)
    router = start_router('kafka.producer.debug = "metadata"', servers=kafka.servers)

    def probes(about):
        return router.log().count(f"Request metadata for {about}: application requested")

    def full_probes_during_two_others():
        full, others = probes("all topics"), probes("1 topic(s)")
        until(lambda: probes("1 topic(s)") >= others + 2)
        return probes("all topics") - full

    assert full_probes_during_two_others() == 0
    before = probes("all topics")
    kafka.delete(smallest)
    until(lambda: probes("all topics") > before)
    assert full_probes_during_two_others() == 0
    assert list(kafka.admin.list_topics().topics) == [other]
    assert router.is_ready() and "waiting for Kafka" not in router.log()


@pytest.mark.timeout(400)
def test_traffic_waits_out_a_late_start_a_stall_and_a_restart(
    own_broker, start_router, clients, group
):
    router = start_router("limits.link_credit = 50", servers=own_broker.servers, ready=False)
    own_broker.start()
    until(router.is_ready)
    kafka, amqp = Native(own_broker.servers), clients.connect(router, idle_timeout=4)
    sender = amqp.sender("created?partition=0")
    hasty = amqp.sender("created?partition=1", snd_settle_mode=Link.SND_SETTLED)
    assert kafka.partition_count("created") == 3
    receiver, sent = amqp.receiver(f"created/group.id/{group}?partition=0"), ["first"]
    sender.store("first")
    received = texts(receiver.accept(1))

    for begin, end in [(own_broker.freeze, own_broker.thaw), (own_broker.kill, own_broker.start)]:
        begin()
        bodies = [str(len(sent) + n) for n in range(200)]
        deliveries = [sender.post(body) for body in bodies]
        for body in bodies:
            hasty.post(body)
        amqp.until(lambda: router.get("/ready")[0] == 503)
        amqp.idle(5)
        assert amqp.is_open() and not any(it.remote_state for it in deliveries)
        assert sender.link.queued >= 150 and hasty.link.queued >= 150

        with ThreadPoolExecutor() as background:
            amqp.until(background.submit(end).done, timeout=150)
        assert not any(sender.outcome(it) for it in deliveries)
        sent += bodies
        received += texts(receiver.accept(200))
        amqp.until(lambda: router.is_ready() and hasty.link.queued == 0)

    hasty.close()
    assert received == sent and kafka.values("created") == sent + sent[1:]
    amqp.until(lambda: kafka.committed(group) == {0: len(sent)})
    assert router.metric("router_restarts_total") == 0


def test_a_write_that_times_out_is_unknown_and_a_flood_meanwhile_is_bounded(
    own_broker, start_router, clients, group
):
    own_broker.start()
    servers = own_broker.servers
    impatient = start_router("kafka.producer.message.timeout.ms = 2000", servers=servers)
    patient = start_router('limits.shutdown_timeout = "3s"', servers=servers)
    timed, flood = (clients.connect(it).sender("t") for it in (impatient, patient))
    for sender in (timed, flood):
        sender.store("x", "x", "x")
    receiver = flood.connection.receiver(f"t/group.id/{group}")
    taken, before = receiver.one(), patient.peak_memory_mib()

    own_broker.freeze()
    taken.settle()
    delivery = timed.post("perhaps")
    flooded = [flood.post("x" * 500_000) for _ in range(300)]
    name, description = timed.detached()
    assert name == "enmasse:error-to-kafka" and "not known" in description
    assert not delivery.remote_state and not delivery.settled
    clients.idle(2)
    assert patient.peak_memory_mib() - before < 64

    patient.terminate()
    clients.until(lambda: patient.exit_code() is not None, timeout=10)
    assert patient.exit_code() == 0 and not any(it.remote_state for it in flooded)


def test_an_idle_sender_waits_out_a_stall_and_one_that_leaves_meanwhile_is_told(
    steady_broker, start_router, clients
):
    router = start_router('limits.producer_idle = "1s"', servers=steady_broker.servers)
    amqp = clients.connect(router)
    idle, leaver = amqp.sender("t"), amqp.sender("u", snd_settle_mode=Link.SND_SETTLED)
    idle.store("before")
    amqp.until(lambda: router.actors("partition_producer") == 0)

    steady_broker.freeze()
    delivery = idle.post("during")
    leaver.post("parting")
    name, description = leaver.close()
    assert name == "enmasse:error-to-kafka" and "not known" in description
    amqp.idle(9)
    steady_broker.thaw()
    assert idle.outcome(delivery) is None
    amqp.until(lambda: Native(steady_broker.servers).values("u") == ["parting"])


def test_what_waits_for_a_fuller_batch_is_sent_when_its_link_ends_unless_it_would_overtake(
    steady_broker, start_router, clients
):
    kafka = Native(steady_broker.servers)
    patient, impatient = (
        clients.connect(start_router(config, servers=steady_broker.servers))
        for config in ("", "kafka.producer.message.timeout.ms = 5000")
    )
    leaver, refused = (patient.sender(it, snd_settle_mode=Link.SND_SETTLED) for it in "ab")
    senders = {"a": leaver, "b": refused, "c": impatient.sender("c")}
    for topic, sender in senders.items():
        sender.post(message("first", partition=0))
        clients.until(lambda topic=topic: kafka.values(topic) == ["first"])

    steady_broker.freeze()
    for body in [*["x" * 600_000] * 2, "held"]:
        for sender in senders.values():
            sender.post(message(body, partition=0))
        clients.idle(0.3)
    refused.post(message("x", partition="none"))
    assert refused.detached() and "not known" in leaver.close()[1]
    assert "not known" in senders["c"].detached()[1]
    steady_broker.thaw()
    clients.until(lambda: kafka.values("a")[-1] == kafka.values("b")[-1] == "held")
    impatient.sender("c?partition=0").store("again")
    assert "held" not in kafka.values("c")
