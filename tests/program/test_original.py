"""The router in the original bridge's place: its files, its variables and its client mode."""

import json
import socket
from pathlib import Path

import pytest

from support import PATIENCE, execute
from support.amqp import Connection, message
from support.broker import free_port, java
from support.router import PROGRAM

FILES = {
    "rhiot": """
        bootstrap.servers={servers}
        key.serializer=org.apache.kafka.common.serialization.StringSerializer
        acks=1
        auto.offset.reset=earliest
        flow.credit=77
        bind.host=127.0.0.1
        bind.port={port}
        message.converter=io.rhiot.kafka.bridge.DefaultMessageConverter
    """,
    "enmasse": """
        kafka.bootstrapServers={servers}
        kafka.producer.keySerializer=org.apache.kafka.common.serialization.StringSerializer
        kafka.producer.acks=1
        amqp.flowCredit=77
        amqp.host=127.0.0.1
        amqp.port={port}
        amqp.mode=SERVER
    """,
    "strimzi": """
        bridge.id=my-bridge
        kafka.bootstrap.servers={servers}
        kafka.consumer.key.deserializer=org.apache.kafka.common.serialization.StringDeserializer
        kafka.producer.acks=1
        kafka.consumer.auto.offset.reset=earliest
        amqp.enabled=true
        amqp.flowCredit=77
        amqp.host=127.0.0.1
        amqp.port={port}
        amqp.certDir=
        amqp.messageConverter=io.strimzi.kafka.bridge.amqp.converter.AmqpDefaultMessageConverter
        http.enabled=false
        http.cors.enabled=false
    """,
}


@pytest.fixture
def start_original(kafka, start_router):
    def start(text, port=0, **env):
        text = text.format(servers=kafka.servers, port=port)
        return start_router(text, flags=["--http", "127.0.0.1:0"], suffix="properties", env=env)

    return start


@pytest.mark.parametrize("family", FILES)
def test_a_file_of_each_family_works_unchanged(kafka, start_original, clients, group, family):
    port, topic = free_port(), kafka.topic(values=["old"])
    router = start_original(FILES[family], port)
    assert router.address == f"127.0.0.1:{port}"
    assert "raised to acks=all" in router.log() and "erializer is ignored" in router.log()

    amqp = clients.connect(router)
    sender = amqp.sender(topic)
    assert amqp.until(lambda: sender.link.credit) == 77
    sender.store(message("new", subject="dropped"))
    assert [(it.value(), it.headers()) for it in kafka.records(topic)] == [
        (b"old", None),
        (b"new", None),
    ]
    assert amqp.receiver(f"{topic}/group.id/{group}").one().text == "old"

    prefix = "io.strimzi" if family == "strimzi" else "enmasse"
    assert amqp.receiver(topic).refusal()[0] == f"{prefix}:no-group-id"
    assert sender.send("x" * 1_000_001)[0][0] == f"{prefix}:error-to-kafka"


@pytest.mark.parametrize(("family", "prefix"), [("enmasse", ""), ("strimzi", "KAFKA_BRIDGE_")])
def test_the_originals_variables_beat_its_file_but_service_links_do_not(
    kafka, start_original, clients, family, prefix
):
    topic, port, converter = (
        kafka.topic(),
        free_port(),
        "enmasse.kafka.bridge.converter.JsonMessageConverter",
    )
    env = {
        f"{prefix or 'KAFKA_'}BOOTSTRAP_SERVERS": kafka.servers,
        f"{prefix}AMQP_MESSAGE_CONVERTER": converter,
        f"{prefix}AMQP_PORT": "tcp://127.0.0.1:1",
        "amqp.flowCredit": "5",
    }
    router = start_original(FILES[family].replace("{servers}", "127.0.0.1:1"), port, **env)
    sender = clients.connect(router).sender(topic)
    assert router.address.endswith(f":{port}") and clients.until(lambda: sender.link.credit) == 5
    sender.store("x")
    assert json.loads(kafka.values(topic)[0]) == {"body": {"type": "amqpValue", "section": "x"}}


def test_the_originals_variables_mean_nothing_beside_a_toml_file(kafka, start_router, clients):
    sender = clients.connect(start_router(env={"AMQP_FLOW_CREDIT": "5"})).sender(kafka.topic())
    assert clients.until(lambda: sender.link.credit) == 10_000


def test_a_file_as_people_save_it_works_the_same(kafka, start_original, clients):
    text = "\ufeff! made on Windows\r\nkafka.bootstrapServers : {servers},\\\r\n   {servers}  \r\n"
    router = start_original(
        text + "amqp.host 127.0.0.1 \r\namqp.port = 0\r\namqp.flowCredit=\\u0037 "
    )
    sender = clients.connect(router).sender(kafka.topic())
    assert clients.until(lambda: sender.link.credit) == 7


JAAS = 'scram.ScramLoginModule required username="u" password="s3cret";'
IAM = """kafka.security.protocol=SASL_SSL
kafka.sasl.mechanism=AWS_MSK_IAM
kafka.sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;
kafka.sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
"""
LOGIN = "kafka.security.protocol=SASL_PLAINTEXT\nkafka.sasl.mechanism=SCRAM-SHA-512\n"


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (f"{LOGIN}kafka.sasl.jaas.config={JAAS}", None),
        ("kafka.producer.max.request.size=500000\nkafka.consumer.max.poll.records=5", None),
        (LOGIN, "sasl.username and sasl.password must be set"),
        (f"kafka.sasl.jaas.config={JAAS.replace('Scram', 'Ldap')}", "set kafka.sasl.username"),
        (
            f"kafka.sasl.jaas.config={JAAS.replace('Scram', 'Krb5')}",
            "the kafka.sasl.kerberos properties",
        ),
        ("kafka.sasl.login.callback.handler.class=com.example.Own", "no Java class is run"),
        (f"{IAM}kafka.bootstrap.servers=b-1.pay.kafka.eu-west-1.amazonaws.com:9098", None),
        ("kafka.ssl.truststore.location=/trust.jks", "set kafka.ssl.ca.location"),
        ("kafka.producer.acks=0", "accepted before Kafka has it"),
        ("amqp.certDir=/certs", "/certs/tls.key cannot be read"),
        ("kafka.ssl.enabled.protocols=TLSv1.3", "set it on the brokers"),
        ("kafka.sasl.password=\ns3cret", "b.properties:2: this is no known setting"),
        ("amqp.mode=CLIENT\namqp.port=0", "from 1 to 65535"),
        ("kafka.metrics.num.samples=3\namqp.flow-credit=5", None),
        ("kafka.ssl.protocol=TLSv1.2\nkafka.ssl.enabled.protocols=TLSv1.2", None),
        ("kafka.receive.buffer.bytes=-1\nkafka.connections.max.idle.ms=-1", None),
        ("kafka.consumer.max.poll.interval.ms=2147483647\nkafka.producer.batch.size=0", None),
        ("kafka.send.buffer.bytes=-2", "outside allowed range"),
        ("kafka.producer.partitioner.class=com.example.Mine", "places records itself"),
        ("kafka.producer.partitioner.ignore.keys=true", "places records itself"),
        ("kafka.security.protocol=SSL\nkafka.ssl.truststore.certificates=x", "not in PEM format"),
        ("kafka.sasl.password=${NOT_SET_HERE}", "variable NOT_SET_HERE is not set"),
        ("bridge.id=${env:NOT_SET_HERE}", "variable NOT_SET_HERE is not set"),
        ("amqp.mode=CLIENT\namqp.host=${NOT_SET_HERE}", "variable NOT_SET_HERE is not set"),
        ("kafka.sasl.password=${file:/run/s3cret:password}", "only the placeholders"),
        ("kafka.sasl.password=a${s3cret}", "only the placeholders"),
        ("kafka.sasl.password=${A:${B:s3cret}}", "only the placeholders"),
        (f"kafka.sasl.jaas.config={JAAS.replace('s3', '${s3')}", "only the placeholders"),
        ("kafka.sasl.password=$${s3cret}\nlogging.pattern.console=${log.pattern}", None),
        ("amqp.enabled=false", "AMQP is turned off"),
        ("amqp.messageConverter=com.example.Mine", "not the Default, Json or Raw converter"),
        (
            "\namqp.flowcredit=1",
            "b.properties:2: amqp.flowcredit: unknown key; did you mean `amqp.flowCredit`",
        ),
    ],
)
def test_java_settings_are_translated_or_refused_with_what_to_use(tmp_path, lines, words):
    (file := tmp_path / "b.properties").write_text(lines)
    result = execute(PROGRAM, "check", file, code=2 if words else 0)
    assert (words or "") in result.stderr and "s3cret" not in result.stderr


def test_all_the_defaults_of_kafkas_java_clients_are_taken_but_automatic_commits(tmp_path):
    lister = Path(__file__).with_name("JavaDefaults.java")
    lines = execute(*java(lister)).stdout.splitlines()
    # The list of brokers has no default.
    lines = [it for it in lines if "bootstrap.servers=" not in it]
    (file := tmp_path / "b.properties").write_text("\n".join(lines))
    [problem] = execute(PROGRAM, "check", file, code=2).stderr.splitlines()
    assert len(lines) > 100 and "enable.auto.commit: automatic commits" in problem


@pytest.mark.parametrize(
    ("family", "container"),
    [("enmasse", "amqp-kafka-bridge-service"), ("strimzi", "kafka-bridge-service")],
)
def test_in_client_mode_it_serves_the_peers_links_and_redials_for_ever(
    kafka, start_original, clients, group, family, container
):
    topic, port = kafka.topic(), free_port()
    router = start_original(FILES[family], port, AMQP_MODE="CLIENT")
    router.logged(f"waiting for the AMQP router at 127.0.0.1:{port}")
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(PATIENCE)
        for number in range(3):
            peer = Connection(clients, listener.accept()[0], is_server=True)
            peer.sender(topic).store(str(number))
            assert peer.endpoint.remote_container == container
            receiver = peer.receiver(f"{topic}/group.id/{group}")
            assert receiver.one().settle().text == str(number)
            clients.until(lambda number=number: kafka.committed(group) == {0: number + 1})
            [peer.drop, peer.close, router.terminate][number]()
        assert peer.closed()[0] == "amqp:connection:forced"
    assert router.process.wait(PATIENCE) == 0
