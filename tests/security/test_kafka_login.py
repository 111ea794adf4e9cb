"""TLS and SASL toward a real Kafka broker that asks for them."""

import re

import pytest

from support import until
from support.broker import SecuredBroker
from support.bystander import Bystander
from support.certificates import Authority
from support.native import Native
from support.security import SECRET, run, table


@pytest.fixture
def broker(ca):
    broker = SecuredBroker(ca, SECRET)
    try:
        broker.start()
        yield broker
    finally:
        broker.remove()


def test_the_router_logs_in_to_kafka_and_names_what_kafka_refuses(
    broker, start, clients, ca, tmp_path
):
    def dial(protocol, settings, host="127.0.0.1"):
        settings = {"security.protocol": protocol, "ssl.ca.location": ca.certificate} | settings
        servers = broker.listeners[protocol].replace("127.0.0.1", host)
        config = table("[kafka]", **{"bootstrap.servers": servers} | settings)
        return start(config, servers, ready=False)

    def sasl(mechanism, password=SECRET):
        return {"sasl.mechanism": mechanism, "sasl.username": "router", "sasl.password": password}

    kafka, own = Native(broker.servers), ca.issue("router")
    kafka.wait_for_groups()
    for number, way in enumerate(
        [
            ("SSL", {"ssl.certificate.location": own.cert, "ssl.key.location": own.key}),
            ("SASL_SSL", sasl("PLAIN")),
            ("SASL_SSL", sasl("SCRAM-SHA-512")),
            ("SASL_PLAINTEXT", sasl("SCRAM-SHA-256")),
        ]
    ):
        router = dial(*way)
        until(router.is_ready)
        assert kafka.values(Bystander(kafka, clients.connect(router), f"g{number}").topic) == ["0"]
        router.kill()

    other = {"ssl.ca.location": Authority(tmp_path, "other").certificate}
    for words, *way in [
        ("certificate verify failed", "SASL_SSL", sasl("PLAIN") | other),
        ("certificate verify failed", "SASL_SSL", sasl("PLAIN"), "localhost"),
        ("certificate required|bad certificate", "SSL", {}),
        ("Invalid username or password", "SASL_SSL", sasl("PLAIN", f"not-{SECRET}")),
        ("invalid credentials", "SASL_SSL", sasl("SCRAM-SHA-512", f"not-{SECRET}")),
    ]:
        router = dial(*way)
        router.logged(f"WARN.*({words})")
        until(lambda router=router, words=words: re.search(words, router.get("/ready")[1]))
        assert not router.is_ready()
        assert not any(SECRET in router.get(it)[1] for it in ("/ready", "/metrics", "/api/actors"))
        router.kill()
    code, output = run("check", router.file, "--connect")
    assert code == 1 and "invalid credentials" in output, output
