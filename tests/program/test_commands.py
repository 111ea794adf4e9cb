"""`peek`, `groups`, `replay` and `receive --json`, against real Kafka."""

import json
import os
import pty
import signal
import subprocess
import time
import uuid

import pytest
from proton import Message, symbol

from support import PATIENCE, execute, until
from support.amqp import MODIFIED, REJECTED, message
from support.native import Native
from support.registry import record
from support.router import PROGRAM

NO_LINGER = 'limits.member_linger = "0s"\n'


@pytest.fixture
def command(kafka):
    """Runs a command that talks to Kafka, and checks its exit code."""

    def run(*arguments, code=0, servers=kafka.servers):
        return execute(PROGRAM, *map(str, arguments), "--kafka", servers, code=code)

    return run


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def whole(records):
    return [(it.partition(), it.key(), it.value(), it.headers()) for it in records]


def reject_all(kafka, amqp, topic, group, count):
    receiver = amqp.receiver(f"{topic}/group.id/{group}")
    for received in receiver.take(count):
        received.settle(REJECTED)
    amqp.until(lambda: sum(kafka.committed(group).values()) == count)
    receiver.close()


def letter_headers(topic, offset=0, **more):
    origin = {"topic": topic, "partition": "0", "offset": str(offset)}
    return {f"amqp.dead-letter.{name}": it for name, it in origin.items()} | more


def test_peek_chooses_by_place_time_and_selector_and_commits_nothing(kafka, command, group):
    topic = kafka.topic(2)
    for n in range(6):
        written, colour = 1893456000000 - 10**11 + n * 1000, ["red", "blue"][n // 3]
        kafka.produce(topic, [n], partition=n % 2, timestamp=written, headers={"colour": colour})

    def peek(*flags):
        return "".join(command("peek", topic, *flags).stdout.split())

    assert peek() == "024135"
    assert peek("--count", 4) == "0241"
    assert peek("--partition", 1, "--offset", 1) == "35"
    assert peek("--partition", 1, "--offset", 3) == ""
    assert peek("--selector", "colour = 'blue' AND kafka_offset > 1") == "45"
    third = objects(command("peek", topic, "--json", "--partition", 0, "--offset", 1))[0]
    assert (third["offset"], third["properties"]) == (1, {"colour": "red"})
    assert peek("--from", third["timestamp"]) == "2435"
    kafka.commit(group, topic, 1)
    assert peek("--group", group) == "24135" and kafka.committed(group) == {0: 1}


def test_a_mistake_is_named_and_creates_nothing(kafka, command, group):
    topic, missing = kafka.topic(2, values=[1]), kafka.unused_name()
    reset = ["groups", "reset", group, "--execute", "--topic"]
    for arguments, code, words in [
        (["peek", missing], 1, f"topic {missing} does not exist"),
        (["peek", topic, "--offset", 0], 1, "add --partition"),
        (["peek", topic, "--partition", 2], 1, "has 0 to 1"),
        (["peek", topic, "--partition", 0, "--offset", 9], 1, "starts at 0 and ends at 1"),
        (["peek", topic, "--from", "noon"], 2, "RFC 3339"),
        (["peek", topic, "--selector", "a ="], 2, "not valid at its end"),
        (["groups", group], 1, "has no members and no commits"),
        (["groups", "orders"], 1, "the group of queue://NAME is amqp.queue.NAME"),
        ([*reset, topic, "--to", 2], 1, "has no offset 2"),
        ([*reset, topic, "--to", "start"], 2, "nor an offset"),
        ([*reset, "amqp-kafka-router.schedule", "--to", "latest"], 1, "the router's own"),
        (["replay", missing], 1, "does not exist"),
        (["replay", topic, "--to", missing, "--execute"], 1, f"topic {missing} does not exist"),
        (["replay", topic, "--to", topic, "--execute"], 1, "nothing is replayed into"),
    ]:
        assert words in command(*arguments, code=code).stderr, arguments
    assert not kafka.partition_count(missing) and not kafka.committed(group)


def test_peek_shows_avro_as_json_and_what_is_not_as_stored(kafka, command, registry, tmp_path):
    topic, config = kafka.topic(), tmp_path / "router.toml"
    kafka.produce(topic, [registry.serialize(topic, record("N", n="int"), {"n": 1}), "plain"])
    config.write_text(registry.config(match=topic))
    result = command("peek", topic, "--config", config)
    letters = kafka.topic(name=f"dead-{topic}")
    kafka.produce(letters, [kafka.records(topic)[0].value()], headers=letter_headers(topic))
    assert command("peek", letters, "--config", config).stdout == '{"n":1}\n'
    assert result.stdout == '{"n":1}\nplain\n' and "offset 1 is shown as stored" in result.stderr
    registry.outage = 503
    assert "answers 503" in command("peek", topic, "--config", config, code=1).stderr


def test_a_terminal_gets_each_records_place_and_no_control_character(kafka, group):
    topic, (ours, theirs) = kafka.topic(), pty.openpty()
    kafka.produce(topic, ["\x1b[2Jbody"], key="\x1b]0;k\n")
    kafka.commit(f"{group}\u202e", topic, 0)
    for arguments in ["peek", topic], ["groups", f"{group}\u202e"]:
        line = [PROGRAM, *arguments, "--kafka", kafka.servers]
        subprocess.run(line, stdout=theirs, check=True, timeout=PATIENCE)
        shown = os.read(ours, 4096).decode()
        assert f"{topic}[0]" in shown and "\\u001b]0;k\\n" in shown
        assert "\x1b" not in shown and "\u202e" not in shown
    os.close(ours), os.close(theirs)


def test_receive_json_shows_every_field_and_warns_before_it_moves_a_commit(
    kafka, router, amqp, group
):
    topic, identity = kafka.topic(), uuid.uuid4()
    fields = {"subject": "s", "reply_to": "r", "content_type": "a/b", "content_encoding": "gzip"}
    fields |= {"group_id": "g", "group_sequence": 3, "reply_to_group_id": "h", "priority": 9}
    fields |= {"durable": True, "first_acquirer": True, "properties": {"n": 1}}
    sent = Message("one\ntwo", id=identity, correlation_id=b"\xff", creation_time=1, **fields)
    sent.annotations = {symbol("x-opt-own"): [1]}
    amqp.sender(topic).store(sent)

    def receive(address, *flags):
        line = [PROGRAM, "receive", address, "--url", router.url, "--count", "1", "--json", *flags]
        return execute(*line)

    address = f"{topic}/group.id/{group}"
    looked = receive(f"{address}?commit=false", "--partition", "0")
    moved = receive(address, "--partition", "0", "--offset", "0")
    assert not looked.stderr and f"peek {topic}" in moved.stderr and group in moved.stderr
    assert objects(moved) == [
        fields
        | {"topic": topic, "partition": 0, "offset": 0, "to": address, "delivery_count": 0}
        | {"message_id": str(identity), "correlation_id_base64": "/w==", "body": "one\ntwo"}
        | {"creation_time": "1970-01-01T00:00:01.000Z", "annotations": {"x-opt-own": [1]}}
    ]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_stuck_queue_is_shown_and_then_reset(kafka, command, start_router, clients, protocol):
    topic = kafka.topic()
    group = f"amqp.queue.{topic}"
    amqp = clients.connect(start_router(f'{NO_LINGER}kafka.group.protocol = "{protocol}"'))
    amqp.sender(topic).store(*[message(str(n), key=f"k{n}") for n in range(5)])
    receiver = amqp.receiver(f"queue://{topic}")
    first, stuck, third, _, fifth = receiver.take(5)
    for received in first, third, fifth:
        received.settle()
    stuck.settle(MODIFIED, failed=True)

    def shown():
        [view] = objects(command("groups", group, "--json"))
        held = view["partitions"][0]["held_by"] or {}
        return view["lag"] == 2 and held.get("delivery_count") and view

    view = amqp.until(shown)
    [member], [partition] = view["members"], view["partitions"]
    assert (view["state"], member["client_id"]) == ("Stable", "amqp-kafka-router")
    assert (partition["member"], partition["commit"], partition["end"]) == (member["id"], 1, 5)
    assert (partition["held_by"]["offset"], partition["held_by"]["key"]) == (1, "k1")
    when = partition["held_by"]["timestamp"]
    assert rows(command("groups", group))[-1] == f"{topic}[0] 1 1 5 2 1 {when} 1 k1".split()
    unfinished = objects(command("peek", topic, "--group", group, "--json"))
    assert [(it["body"], it.get("delivery_count")) for it in unfinished] == [("1", 1), ("3", None)]

    reset = ["groups", "reset", group, "--topic", topic, "--to", 2]
    assert "has 1 member: stop its receivers" in command(*reset, "--execute", code=1).stderr
    receiver.close()
    until(lambda: kafka.shares(group) == [])
    assert rows(command(*reset))[1] == [f"{topic}[0]", "1", "2", "1", "2"]
    assert kafka.committed(group) == {0: 1}
    command(*reset, "--execute")
    assert [it.text for it in amqp.receiver(f"queue://{topic}").accept(3)] == ["2", "3", "4"]


def test_reset_goes_to_either_end_or_a_time_in_one_partition_or_all(kafka, command, group):
    topic = kafka.topic(2, values=range(2))
    kafka.produce(topic, [2], partition=0)
    when = objects(command("peek", topic, "--json", "--partition", 0))[-1]["timestamp"]
    for flags, commits in [
        (["--to", "latest"], {0: 3, 1: 2}),
        (["--to", "earliest", "--partition", 1], {0: 3, 1: 0}),
        (["--to", when], {0: 2, 1: 2}),
    ]:
        command("groups", "reset", group, "--topic", topic, *flags, "--execute")
        assert kafka.committed(group) == commits
    reset = ["groups", "reset", group, "--topic", topic, "--to"]
    assert "in the future" in command(*reset, "2999-01-01T00:00:00Z").stderr
    assert "in the future" not in command(*reset, when).stderr


def test_replay_puts_letters_back_whole_and_only_once(kafka, command, amqp, group):
    topic = kafka.topic(3)
    sent = [message(f"line\n{n}", f"k{n}", n % 3, properties={"n": n}, id=n) for n in range(6)]
    amqp.sender(topic).store(*sent, message(None, "gone", 0))
    before = whole(kafka.records(topic))
    reject_all(kafka, amqp, topic, group, 7)
    replay = ["replay", f"{topic}.dlq"]

    assert f"Would replay 7 letters to {topic}" in command(*replay).stdout
    assert whole(kafka.records(topic)) == before
    odd = command(*replay, "--selector", "n = 1 OR n = 4", "--execute").stdout
    assert "Replayed 2 letters" in odd and "leaves 5 letters" in odd
    assert "Replayed 5 letters" in command(*replay, "--execute").stdout
    assert command(*replay, "--execute").stdout == "There is nothing to replay.\n"
    assert sorted(whole(kafka.records(topic)), key=repr) == sorted(before * 2, key=repr)


def test_replay_fetches_what_a_pointer_stands_for_and_keeps_what_it_cannot_place(
    kafka, command, amqp, group
):
    topic, other = kafka.topic(values=["x" * 5000, "y" * 5000]), kafka.topic(5)
    letters = kafka.topic(name=f"{topic}.dlq", config={"max.message.bytes": "1000"})
    reject_all(kafka, amqp, topic, group, 2)
    kafka.delete_before(topic, 1)
    kafka.produce(letters, ["no origin"], key="k")
    result = command("replay", letters, "--execute", code=1)
    assert "Kafka no longer has" in result.stderr and "offset 2 stays" in result.stderr
    assert kafka.values(topic) == ["y" * 5000] * 2

    assert (
        "1 letter cannot" in command("replay", letters, "--to", other, "--execute", code=1).stderr
    )
    amqp.sender(other).store(message("sent", key="k"))
    assert kafka.values(other) == ["no origin", "sent"]
    assert len({it.partition() for it in kafka.records(other)}) == 1


def test_replays_that_are_killed_or_overlap_write_each_letter_once(kafka, command):
    topic, letters = kafka.topic(), kafka.topic()
    values = [f"{n:0500}" for n in range(60_000)]
    kafka.produce(letters, values, headers=letter_headers(topic))
    line = [PROGRAM, "replay", letters, "--execute", "--kafka", kafka.servers]
    with subprocess.Popen(line) as interrupted:
        until(lambda: kafka.ends(topic)[0])
        interrupted.send_signal(signal.SIGINT)
    assert interrupted.returncode == 1 and not command("peek", topic, "--count", 1).stderr
    with subprocess.Popen(line) as killed:
        [before] = kafka.ends(topic)
        until(lambda: kafka.ends(topic)[0] > before)
        killed.kill()
    for overlapping in [subprocess.Popen(line) for _ in range(2)]:
        overlapping.wait(3 * PATIENCE)
    command("replay", letters, "--execute")
    assert kafka.values(topic) == values


def test_replay_stops_before_it_would_forget_what_a_selector_has_passed_over(kafka, command):
    topic, letters = kafka.topic(), kafka.topic()
    producer = kafka.producer()
    for n in range(30_000):
        producer.produce(letters, str(n), headers=letter_headers(topic, rest=str(n % 2)))
    assert producer.flush(PATIENCE) == 0
    odd = ["--selector", "rest = '1'"]
    assert "too many letters" in command("replay", letters, *odd, "--execute", code=1).stderr
    command("replay", letters, "--execute")
    assert sorted(map(int, kafka.values(topic))) == list(range(30_000))


def test_peek_and_replay_work_on_the_embedded_kafka(command, start_router, clients):
    router = start_router(flags=["--embedded", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"])
    servers, amqp = router.logged(r"embedded Kafka at ([\d.:]+\d)")[1], clients.connect(router)
    amqp.sender("t").store("again")
    receiver = amqp.receiver("queue://t")
    receiver.one().settle(REJECTED)
    amqp.until(lambda: router.metric("router_dead_letters_total"))
    assert command("peek", "t.dlq", servers=servers).stdout == "again\n"
    assert "Replayed 1" in command("replay", "t.dlq", "--execute", servers=servers).stdout
    assert "nothing" in command("replay", "t.dlq", "--execute", servers=servers).stdout
    assert receiver.one().text == "again"


def test_an_open_transaction_and_a_commit_outside_the_log_are_named(kafka, command, group):
    topic = kafka.topic(values=range(3))
    kafka.delete_before(topic, 1)
    for commit, words in [(0, "were deleted before"), (50, "will start again")]:
        kafka.commit(group, topic, commit)
        shown, peeked = command("groups", group, "--json"), command("peek", topic, "--group", group)
        assert words in shown.stderr and words in peeked.stderr
        assert (objects(shown)[0]["lag"], peeked.stdout) == (2, "1\n2\n")

    kafka.commit(group, topic, 3)
    producer = kafka.producer({"transactional.id": group})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic, "open")
    producer.flush(PATIENCE)
    kafka.produce(topic, ["behind it"])
    shown = command("groups", group, "--json")
    assert "open transaction at offset 3" in shown.stderr and objects(shown)[0]["lag"] == 2
    assert "open transaction at offset 3" in command("peek", topic).stderr
    producer.abort_transaction(PATIENCE)


def test_a_group_that_is_denied_is_named_and_hides_no_other(own_broker, command):
    own_broker.start()
    (kafka := Native(own_broker.servers)).wait_for_groups()
    topic = kafka.topic(values=[1])
    for name in "closed", "open":
        kafka.commit(name, topic, 0)
    kafka.deny("group", "closed", "DESCRIBE")
    listed = command("groups", "--json", code=1, servers=kafka.servers)
    assert [it["group"] for it in objects(listed)] == ["open"] and "closed" in listed.stderr
    row = rows(command("groups", code=1, servers=kafka.servers))[1]
    assert row[:-1] == f"open Empty 0 {topic} 1 {topic}[0] offset 0, from".split()
    peeked = command("peek", topic, "--group", "closed", code=1, servers=kafka.servers)
    assert "authorization failed" in peeked.stderr


def test_replay_and_its_dry_run_agree_on_what_cannot_or_need_not_be_written(kafka, command):
    topic, denied = kafka.topic(config={"cleanup.policy": "compact"}), kafka.topic()
    letters, past = kafka.topic(), {"amqp.absolute-expiry-time": str(int(time.time() * 1000))}
    kafka.deny("topic", denied, "WRITE")
    kafka.produce(letters, ["of two groups"] * 2, key="k", headers=letter_headers(topic, 0))
    kafka.produce(letters, ["no key"], headers=letter_headers(topic, 1))
    kafka.produce(letters, ["expired"], key="k", headers=letter_headers(topic, 2, **past))
    kafka.produce(letters, ["denied"], headers=letter_headers(denied))
    for flags in [], ["--execute"]:
        result = command("replay", letters, *flags, code=1)
        assert f"1 letter to {topic}" in result.stdout and "1 further letter" in result.stdout
        for words in [
            "replaces a newer one",
            "has no key",
            "expiry time",
            "denies Write",
            "3 letters",
        ]:
            assert words in result.stderr
    assert kafka.values(topic) == ["of two groups"]
