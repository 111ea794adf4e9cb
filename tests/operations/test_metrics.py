"""What /metrics and /api/actors count, and that clients cannot make them grow for good."""

import subprocess
import threading

import pytest
from proton import Link

from support import until, wire
from support.amqp import DURABLE, MODIFIED, REJECTED, RELEASED, message
from support.router import release_program
from support.scene import CONFIG


def test_messages_and_bytes_are_counted_by_outcome_and_outlive_their_links(
    kafka, router, amqp, group
):
    topic, bad = kafka.topic(), message("x", partition=9)
    sender = amqp.sender(topic, name="in")
    sender.send(*["x"] * 4, bad)
    receiver = amqp.receiver(f"{topic}/group.id/{group}", name="out")
    _, *taken = receiver.take(4)
    for received, outcome in zip(taken, [REJECTED, RELEASED, MODIFIED], strict=True):
        received.settle(outcome)
    receiver.accept(2)
    amqp.receiver(f"{topic}/group.id/{group}-2", snd_settle_mode=Link.SND_SETTLED).take(3)

    size = len(message("x").encode())
    of_link = {"link": "in", "address": topic, "role": "sender"}
    assert router.metric("router_link_messages_total", **of_link) == 5
    assert router.metric("router_link_bytes_total", **of_link) == 4 * size + len(bad.encode())
    assert router.metric("router_link_credit", **of_link) == sender.link.credit
    assert router.metric("router_link_messages_total", link="out", role="receiver") == 6
    assert router.metric("router_link_unsettled", link="out") == 1
    amqp.close()

    until(lambda: "link_id" not in router.get("/metrics")[1])
    for direction, outcome, count in [
        ("ingress", "accepted", 4),
        ("ingress", "rejected", 1),
        ("egress", "accepted", 2),
        ("egress", "presettled", 3),
        *[("egress", it, 1) for it in ("rejected", "released", "modified", "unsettled")],
    ]:
        assert router.metric("router_messages_total", direction=direction, outcome=outcome) == count
    accepted = {"direction": "ingress", "outcome": "accepted"}
    assert router.metric("router_message_bytes_total", **accepted) == 4 * size
    assert router.metric("router_settlement_seconds_count") == 5
    assert router.metric("router_kafka_ack_seconds_count") == 4 + 1
    assert router.metric("router_link_detaches_total", condition="none") == 3
    assert router.metric("router_rebalances_total", event="assigned") == 2
    assert router.metric("router_commits_total", result="ok") >= 2
    assert 1 < router.metric("router_process_resident_memory_bytes") / 2**20 < 200


def test_a_groups_lag_outlives_its_last_link_and_keeps_growing(kafka, start_router, clients, group):
    topic, router = kafka.topic(2, values=range(3)), start_router('metrics.group_retention = "18s"')
    receiver, labels = (
        clients.connect(router).receiver(f"{topic}/group.id/{group}"),
        {"group": group, "topic": topic},
    )
    receiver.accept(2)
    clients.until(lambda: router.metric("router_group_lag", **labels) == 4)
    assert router.metric("router_group_receivers", **labels) == 1
    receiver.close()
    kafka.produce(topic, range(5))
    clients.until(lambda: router.metric("router_group_lag", **labels) == 9)
    assert (
        f'router_group_receivers{{group="{group}",topic="{topic}"}} 0' in router.get("/metrics")[1]
    )
    clients.until(lambda: group not in router.get("/metrics")[1])


def test_the_lag_of_a_group_with_no_link_here_follows_commits_made_elsewhere(
    kafka, start_router, clients, group
):
    address, here = f"{kafka.topic(values=range(5))}/group.id/{group}", start_router()
    clients.connect(here).receiver(address).close()
    clients.connect(start_router()).receiver(address).accept(3)
    clients.until(lambda: here.metric("router_group_lag", group=group) == 2)


def test_a_deleted_or_moved_subscription_has_no_lag_and_one_that_is_away_has(
    kafka, start_router, clients, group
):
    topic, router = kafka.topic(), start_router()
    amqp = clients.connect(router, container=group)
    for name in "deleted", "moved", "away":
        amqp.receiver(topic, name=name, source=DURABLE)
    amqp.close()
    kafka.produce(topic, range(5))
    clients.until(lambda: router.metric("router_group_lag", topic=topic) == 15)
    elsewhere = clients.connect(start_router(), container=group)
    elsewhere.unsubscriber("deleted").close()
    elsewhere.receiver(kafka.topic(), name="moved", source=DURABLE)
    clients.until(lambda: f"{group}.deleted" not in router.get("/metrics")[1])
    clients.until(lambda: f"{group}.moved" not in router.get("/metrics")[1])
    assert router.metric("router_group_lag", topic=topic) == 5


def test_a_group_that_names_its_partitions_lags_only_in_those(kafka, router, amqp, group):
    amqp.receiver(f"{kafka.topic(3, values=range(5))}/group.id/{group}?partition=1").accept(3)
    amqp.until(lambda: router.metric("router_group_lag", group=group) == 2)


def test_series_are_capped_and_stalled_links_keep_theirs(kafka, start_router, clients, group):
    router = start_router(f"{CONFIG}\nmetrics.max_links = 2\nmetrics.max_groups = 2")
    amqp, topic = clients.connect(router), kafka.topic()
    for n in range(3):
        amqp.receiver(f"{topic}/group.id/{group}-{n}", credit=1)
    amqp.receiver(f"{kafka.topic(values=['x'])}/group.id/{group}", name="stuck")
    amqp.until(lambda: router.metric("router_link_state", link="stuck", state="no_credit"))
    assert router.metric("router_link_state") == router.metric("router_links_not_exported") == 2
    assert (router.metric("router_links"), router.metric("router_group_receivers")) == (4, 2)


def test_any_name_makes_a_series_of_its_own_that_promtool_accepts(kafka, router, amqp, group):
    names = ["a\\", "a\\\\", 'a"', 'a\\"', "a\nb", 'x"} 1\nforged 1', "é" * 2000]
    topic = kafka.topic(values=["x"])
    for name in names:
        amqp.sender(topic, name=name).store("x")
    amqp.receiver(f'{topic}/group.id/{group}"\\').accept(1)
    amqp.until(lambda: router.metric("router_group_lag"))
    text = router.get("/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    lines = [line for line in text.splitlines() if line and line[0] != "#"]
    assert all(line.startswith("router_") and len(line) < 400 for line in lines)
    assert r'link="a\\"' in text and r'link="a\\\\"' in text and r'link="a\\\""' in text


def test_the_api_pages_searches_and_sorts_the_tree(kafka, router, clients):
    amqp, topic = clients.connect(router, container="Shop"), kafka.topic()
    for name in "cab":
        amqp.sender(topic, name=f"link-{name}")
    amqp.new_session()
    bare = wire.Wire(router.address, wire.opening())
    page = amqp.until(lambda: (it := router.api(sort="connection"))["total"] == 5 and it)
    shape = [[len(session["links"]) for session in it["sessions"]] for it in page["connections"]]
    assert shape == [[3, 0], []] and page["actors"]["session"] == 2

    def names(**query):
        return [link["name"][-1] for link in router.links(**query)]

    assert names(sort="name", limit=2) + names(sort="name", offset=2) == list("abc")
    assert (names(q="shop LINK-B"), names(q="absent"), names(offset=99)) == (["b"], [], [])
    for query, words in [
        ("limit=1001", "1000"),
        ("sort=size", "lag"),
        ("offest=1", "offset"),
        ("state=ok", "idle"),
    ]:
        status, text = router.get(f"/api/actors?{query}")
        assert status == 400 and words in text
    bare.socket.close()


def test_recent_detaches_keep_errors_over_ordinary_ends(router, clients):
    amqp = clients.connect(router)
    amqp.receiver("no-group", name="wrong").refusal()
    for _ in range(150):
        amqp.sender().close()
    cut = clients.connect(router)
    cut.sender(name="cut")
    cut.drop()
    until(lambda: router.api()["detaches"][0]["name"] == "cut")
    newest, *rest, oldest = router.api()["detaches"]
    assert "dropped the connection" in newest["description"] and len(rest) == 98
    assert (oldest["name"], oldest["condition"]) == ("wrong", "enmasse:no-group-id")


def test_a_flood_of_different_errors_pushes_out_only_its_own(router, clients):
    amqp = clients.connect(router)
    amqp.receiver("no-group", name="wrong").refusal()
    for number in range(150):
        amqp.sender(f"bad topic {number}").refusal()
    newest, *rest, oldest = router.api()["detaches"]
    assert (newest["address"], len(rest), oldest["name"]) == ("bad topic 149", 98, "wrong")


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_after_100_000_links_memory_and_the_scrape_are_back_where_they_were(
    kafka, start_router, capsys
):
    topic, router = kafka.topic(), start_router(program=release_program())
    attaches = b"".join(wire.attach_sender(topic, handle) for handle in range(1000))

    def churn(thousands):
        for _ in range(thousands):
            peer = wire.session(router, attaches)
            for _ in range(1000):
                peer.expect("flow")
            assert router.metric("router_link_state") == 1000
            peer.send(wire.frame("close"))
            peer.expect("close")
            until(lambda: router.actors("link") == 0)
        return router.memory_mib(), len(router.get("/metrics")[1].splitlines())

    lines_at_start = len(router.get("/metrics")[1].splitlines())
    # The allocator keeps what the first thousands took, to use it again.
    memory_before, _ = churn(5)
    memory_after, lines = churn(100)
    with capsys.disabled():
        print(
            f"\nmemory around 100,000 links: {memory_before:.1f} MiB, then {memory_after:.1f} MiB"
        )
    assert lines == lines_at_start and memory_after < memory_before + 5


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_messages_flow_during_each_scrape_of_10_000_links(kafka, start_router, clients, capsys):
    topic, router = kafka.topic(), start_router(program=release_program())
    crowd, sender = wire.many_senders(router, 9999, topic), clients.connect(router).sender(topic)
    assert router.metric("router_link_state") == 10_000
    sender.store("first")
    round_trips = []
    for _ in range(10):
        scrape, count = threading.Thread(target=router.get, args=["/metrics"]), 0
        scrape.start()
        while scrape.is_alive():
            sender.store("x")
            count += 1
        round_trips.append(count)
    with capsys.disabled():
        print(f"\nmessages accepted, one at a time, during each scrape: {round_trips}")
    # A scrape that held up the arbiters would let one through, at its end.
    assert sorted(round_trips)[5] > 3
    crowd.socket.close()
