"""Small compressed batches that expand to very large ones, read by a link and by `stream`."""

import pyarrow
import pytest

from support import PATIENCE, stream
from support.amqp import offsets
from support.router import ONE_BATCH_TO_A_FETCH

VALUE = b"a" * 500_000
SETTING = "receive.message.max.bytes"


def topic_with_one_batch(kafka, codec, count):
    # Snappy shrinks the batch only to a twentieth.
    topic = kafka.topic(config={"max.message.bytes": "10000000"})
    sizes = {"batch.size": 2 * 10**8, "message.max.bytes": 2 * 10**8}
    producer = kafka.producer({"compression.type": codec, "linger.ms": 60_000} | sizes)
    producer.list_topics(topic, PATIENCE)
    for _ in range(count):
        producer.produce(topic, VALUE, partition=0)
    assert producer.flush(PATIENCE) == 0 and kafka.ends(topic) == [count]
    return topic


def streamed(kafka, topic, *flags, code=0):
    return stream.run(kafka.servers, topic, *stream.ALL, "--format=arrow", *flags, code=code)


@pytest.mark.parametrize(
    ("codec", "count"), [("zstd", 110), ("zstd", 199), ("gzip", 110), ("lz4", 110), ("snappy", 110)]
)
def test_a_batch_of_up_to_100_mb_is_read(kafka, amqp, group, codec, count):
    topic = topic_with_one_batch(kafka, codec, count)
    receiver = amqp.receiver(f"{topic}/group.id/{group}")
    assert offsets([receiver.one().settle() for _ in range(count)]) == list(range(count))
    rows = stream.from_table(pyarrow.ipc.open_stream(streamed(kafka, topic).stdout).read_all())
    assert [row[4] for row in rows if row[1] == VALUE] == list(range(count))


def test_a_zstd_batch_past_the_limit_names_the_setting_that_lets_it_be_read(
    kafka, start_router, clients, group
):
    topic = topic_with_one_batch(kafka, "zstd", 20)
    kafka.produce(topic, ["behind it"])
    address = f"{topic}/group.id/{group}"
    words = f"more than 3000000 bytes; to read a larger one, raise kafka.{SETTING} from 9000000"

    receiver = clients.connect(start_router(f"kafka.{SETTING} = 9000000")).receiver(address, 30)
    assert words in receiver.detached()[1] and not receiver.arrived
    assert words in streamed(kafka, topic, f"--option=kafka.{SETTING}=9000000", code=1).stderr

    receiver = clients.connect(start_router(f"kafka.{SETTING} = 30100000")).receiver(address)
    assert offsets(receiver.take(21)) == list(range(21))
    assert b"behind it" in streamed(kafka, topic, f"--option=kafka.{SETTING}=30100000").stdout


def growth_mib(kafka, router, clients, topic, group, count):
    """The most that the router takes for a receiver that pauses, and then reads it all."""
    amqp = clients.connect(router)
    amqp.receiver(f"{kafka.topic(values=['warm'])}/group.id/{group}-first").accept(1)
    before, receiver = router.peak_memory_mib(), amqp.receiver(f"{topic}/group.id/{group}")
    receiver.accept(1)
    amqp.idle(2)
    assert (
        len({(it.partition, it.offset) for _ in range(count - 1) for it in receiver.accept(1)})
        == count - 1
    )
    return router.peak_memory_mib() - before


@pytest.mark.parametrize(
    "record", [{"value": VALUE}, {"headers": {"h": VALUE}}], ids=["value", "header"]
)
def test_with_one_batch_to_a_fetch_a_backlog_takes_little_however_well_it_is_compressed(
    kafka, start_router, clients, group, record
):
    topic = kafka.topic(2)
    producer = kafka.producer({"compression.type": "zstd", "transactional.id": group})
    producer.init_transactions(PATIENCE)
    # librdkafka doubles its limit for a partition at each aborted batch, but not that for a fetch.
    for end in producer.abort_transaction, producer.commit_transaction:
        producer.begin_transaction()
        for number in range(400):
            producer.produce(topic, partition=number % 2, **record)
        assert producer.flush(PATIENCE) == 0
        end(PATIENCE)
    router = start_router(ONE_BATCH_TO_A_FETCH)
    # All of it, which one fetch of the default size would bring, expands to 191 MiB.
    assert growth_mib(kafka, router, clients, topic, group, 400) < 50


def test_records_with_large_headers_do_not_pile_up_in_the_prefetch(kafka, router, clients, group):
    topic = kafka.topic()
    kafka.produce(topic, ["x"] * 6000, headers={"h": b"h" * 20_000})
    # They have 114 MiB in all.
    assert growth_mib(kafka, router, clients, topic, group, 6000) < 60
