"""The Python data source in real PySpark, installed as the manual says."""

import json
import os
import subprocess
import sys

import pyarrow
import pytest
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from support import PROJECT, TARGET, execute, stream, until
from support.registry import record
from support.router import PROGRAM

# Spark gives a Python worker ten seconds to start, which busy processors can use up.
pytestmark = [pytest.mark.alone, pytest.mark.timeout(600)]

PATIENCE = 120
JARS = ["spark-sql-kafka*", "spark-token-provider*", "kafka-clients*", "commons-pool2*"]


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    """Where Spark's standard output goes."""
    return tmp_path_factory.mktemp("console") / "stdout"


@pytest.fixture(scope="module")
def spark(tmp_path_factory, console):
    folder = tmp_path_factory.mktemp("spark")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder / "site"]
    subprocess.run([*pip, PROJECT / "src/stream/spark"], check=True)
    jars = [str(jar) for name in JARS for jar in (TARGET / "stack/kafka-spark").glob(name)]
    settings = {
        "spark.driver.extraClassPath": ":".join(jars),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with pytest.MonkeyPatch.context() as patch, console.open("w") as output:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(folder / "site"))
        patch.setenv("PATH", str(PROGRAM.parent), prepend=os.pathsep)
        # The JVM inherits its standard output.
        ours = os.dup(1)
        os.dup2(output.fileno(), 1)
        try:
            session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        finally:
            os.dup2(ours, 1)
            os.close(ours)
    yield session
    session.stop()


def source(spark, kafka, topics, **options):
    reader = spark.readStream.format("kafka-router").options(topics=topics, **options)
    return reader.option("kafka.bootstrap.servers", kafka.servers)


def run(frame, checkpoint, before_each=lambda: None):
    """Reads all that is available, and gives the rows of each batch that has any."""
    batches = []

    def collect(batch, _):
        before_each()
        rows = [
            [bytes(it) if isinstance(it, bytearray) else it for it in row]
            for row in batch.collect()
        ]
        batches.extend([stream.in_order(map(tuple, rows))] if rows else [])

    writer = frame.writeStream.foreachBatch(collect).option("checkpointLocation", str(checkpoint))
    assert writer.trigger(availableNow=True).start().awaitTermination(PATIENCE)
    return batches


def test_casts_reach_the_console_every_two_seconds_and_a_restart_resumes(
    spark, console, kafka, tmp_path
):
    topic = kafka.topic()
    frame = source(spark, kafka, topic, startingoffset="smallest").load()
    writer = frame.selectExpr("CAST(key AS STRING)", "CAST(value AS STRING)").writeStream
    writer = writer.format("console").option("checkpointLocation", str(tmp_path))

    def show(value):
        kafka.produce(topic, [value], key="the key")
        until(lambda: f"|the key|{value}|" in console.read_text(), PATIENCE)

    for values in [["value 1", "value 2"], ["value 3"]]:
        query = writer.trigger(processingTime="2 seconds").start()
        for value in values:
            show(value)
        query.processAllAvailable()
        query.stop()
    assert [console.read_text().count(f"value {number}") for number in [1, 2, 3]] == [1, 1, 1]


def test_the_rows_are_those_of_sparks_own_kafka_source(spark, kafka, tmp_path):
    holed = kafka.topic()
    for values, end in [("ab", "commit"), ("x", "abort"), ("c", "commit")]:
        stream.write_transaction(kafka, holed, values, end)
    topics = ",".join([stream.awkward_topic(kafka), holed, kafka.topic(values=range(20_000))])
    until(lambda: kafka.values(holed) == list("abc"))
    own = spark.readStream.format("kafka").options(subscribe=topics, startingOffsets="earliest")
    own = own.option("kafka.bootstrap.servers", kafka.servers)
    own = own.option("kafka.isolation.level", "read_committed").load().select(*stream.COLUMNS)
    ours = source(spark, kafka, topics, startingoffset="smallest", maxOffsetsPerTrigger=12_000)
    ours = ours.load()

    assert ours.schema == own.schema
    [wanted], [first, second] = run(own, tmp_path / "own"), run(ours, tmp_path / "ours")
    assert len(wanted) == 20_014 and len(first) <= 12_000
    assert stream.in_order(first + second) == wanted


def test_times_headers_and_a_start_by_time_are_those_of_sparks_own_source(spark, kafka, tmp_path):
    topics = stream.topics_with_times_and_headers(kafka)
    kafka.produce(topics[0], ["after the start"], timestamp=1_700_000_002_000)
    options = {"includeHeaders": True, "startingTimestamp": 1_700_000_000_124}
    own = spark.readStream.format("kafka").options(subscribe=",".join(topics), **options)
    own = own.option("kafka.bootstrap.servers", kafka.servers).load()
    ours = source(spark, kafka, ",".join(topics), includeTimestamp=True, **options).load()

    assert ours.schema == own.schema
    [wanted], [rows] = run(own, tmp_path / "own"), run(ours, tmp_path / "ours")
    assert len(wanted) == 5 and rows == wanted


def test_avro_values_become_json_that_spark_can_look_into(spark, kafka, registry, tmp_path):
    topic = kafka.topic()
    kafka.produce(
        topic, [registry.serialize(topic, record("Order", item="string"), {"item": "tea"})]
    )
    options = {"startingoffset": "earliest", "decodeAvro": True, "schemaRegistry.url": registry.url}
    frame = source(spark, kafka, topic, **options).load()
    assert dict(frame.dtypes)["value"] == "string"
    assert run(frame.selectExpr("get_json_object(value, '$.item')"), tmp_path) == [[("tea",)]]


def test_a_failed_first_batch_is_repeated_though_largest_has_moved(spark, kafka, tmp_path):
    def fail():
        raise RuntimeError("the sink is down")

    topic = kafka.topic(values=["old"])
    frame = source(spark, kafka, topic).load()
    with pytest.raises(PySparkException, match="the sink is down"):
        run(frame, tmp_path, fail)
    kafka.produce(topic, ["new"])
    kafka.grow(topic, 2)
    kafka.produce(topic, ["in a new partition"], partition=1)
    assert [stream.values(it) for it in run(frame, tmp_path)] == [["new", "in a new partition"]]
    with pytest.raises(PySparkException, match="checkpoint is that of a different query"):
        run(source(spark, kafka, kafka.topic()).load(), tmp_path)


def test_records_that_go_before_a_task_reads_them_are_data_loss(spark, kafka, tmp_path):
    topic = kafka.topic(values=range(3))
    strict = source(spark, kafka, topic, startingoffset="smallest").load()
    with pytest.raises(PySparkException, match="offsets 0 to 1 of .* were deleted"):
        run(strict, tmp_path, lambda: kafka.delete_before(topic, 2))
    lenient = source(spark, kafka, topic, failOnDataLoss=False).load()
    assert [stream.values(it) for it in run(lenient, tmp_path)] == [["2"]]


def test_an_offset_of_version_1_is_resumed_and_then_a_topic_created_anew_is_data_loss(
    spark, kafka, tmp_path
):
    topic = kafka.topic(values="ab")
    strict = source(spark, kafka, topic, startingoffset="smallest").load()
    run(strict, tmp_path)
    # The last line of each of Spark's files is the source's offset.
    file, place = tmp_path / "offsets/0", {"topics": [topic], "next": {topic: {"0": 2}}}
    *head, offset = file.read_text().splitlines()
    place["first"], ids = {topic: {"0": 0}}, {topic: stream.topic_id(kafka, topic)}
    assert json.loads(offset) == {"version": 2, "topic_ids": ids} | place
    file.write_text("\n".join([*head, json.dumps({"version": 1} | place)]))
    for checksum in file.parent.glob("*.crc"):
        checksum.unlink()
    kafka.produce(topic, "c")
    assert [stream.values(it) for it in run(strict, tmp_path)] == [["c"]]

    stream.recreate(kafka, topic, "wxyz")
    with pytest.raises(PySparkException, match="was deleted and created anew"):
        run(strict, tmp_path)
    lenient = source(spark, kafka, topic, failOnDataLoss=False).load()
    assert [stream.values(it) for it in run(lenient, tmp_path)] == [list("wxyz")]


def test_a_topic_created_anew_before_a_task_reads_it_is_data_loss(spark, kafka, tmp_path):
    topic = kafka.topic(values="ab")
    strict = source(spark, kafka, topic, startingoffset="smallest").load()
    with pytest.raises(PySparkException, match="was deleted and created anew"):
        run(strict, tmp_path, lambda: stream.recreate(kafka, topic, "xyz"))
    lenient = source(spark, kafka, topic, failOnDataLoss=False).load()
    assert [stream.values(it) for it in run(lenient, tmp_path)] == [list("xyz")]


def test_a_data_source_that_speaks_version_1_is_still_served(kafka):
    topic = kafka.topic(values="ab")
    options = {"kafka.bootstrap.servers": kafka.servers, "topics": topic}
    after, end = {topic: {"0": 1}}, {topic: {"0": 2}}
    requests = [
        {"version": 1, "options": options},
        {"start": {}},
        {"plan": {"after": after, "target": None, "limit": None}},
        {"read": {"after": after, "until": end}},
    ]
    lines = "".join(f"{json.dumps(it)}\n" for it in requests).encode()
    command = [PROGRAM, "stream", "--for-spark"]
    output = subprocess.check_output(command, input=lines, timeout=PATIENCE)
    _, start, planned, rows = output.split(b"\n", 3)
    assert json.loads(start) == json.loads(planned) == end
    assert stream.values(stream.from_table(pyarrow.ipc.open_stream(rows).read_all())) == ["b"]


def test_an_earlier_data_source_is_refused_the_columns_that_it_does_not_know(kafka):
    options = {"kafka.bootstrap.servers": kafka.servers, "topics": "t", "includeheaders": "true"}
    hello = json.dumps({"version": 2, "options": options})
    result = execute(PROGRAM, "stream", "--for-spark", input=hello, code=2)
    assert "includeHeaders needs a later data source" in result.stderr


def test_what_the_command_refuses_spark_refuses(spark, kafka, tmp_path):
    for options, words in [
        ({"startingOffset": "earliest", "kafka.group.id": "g"}, "no consumer group"),
        ({"binary": str(tmp_path / "none")}, "cannot run .* on their PATH"),
    ]:
        with pytest.raises(PySparkException, match=words):
            source(spark, kafka, "t", **options).load()
    with pytest.raises(PySparkException, match="the schema is fixed"):
        run(source(spark, kafka, "t").schema("value string").load(), tmp_path / "a")
    with pytest.raises(PySparkException, match="topic no-such-topic does not exist"):
        run(source(spark, kafka, "no-such-topic").load(), tmp_path / "b")
