"""The program against real Kafka: its settings, its log, its commands and the examples."""

import json
import re
import subprocess

from support import PATIENCE, TARGET, execute
from support.broker import free_port
from support.router import FREE_PORTS, PROGRAM

EXAMPLES = TARGET / "debug" / "examples"


def test_flags_beat_the_environment_which_beats_the_file(kafka, start_router):
    in_file, in_variable, in_flag, http = (f"127.0.0.1:{free_port()}" for _ in range(4))
    config = f"""
        listener = [{{ address = "{in_file}" }}]
        http.address = "{http}"
        kafka.producer.bootstrap.servers = "127.0.0.1:{free_port()}"
    """
    env = {"ROUTER_KAFKA": kafka.servers, "ROUTER_LISTEN": in_variable, "ROUTER_HTTP": ""}
    for flags, wanted in [([], in_variable), (["--listen", in_flag], in_flag)]:
        router = start_router(config, flags=flags, env=env)
        assert (router.address, router.http_address) == (wanted, http)
        router.kill()


def test_several_listeners_serve_at_once(kafka, start_router):
    config = '[[listener]]\naddress = "127.0.0.1:0"\n' * 2
    router = start_router(config, flags=["--kafka", kafka.servers, "--http", "127.0.0.1:0"])
    topic, addresses = kafka.topic(), re.findall(r"for AMQP on (\S+)", router.log())
    for address in addresses:
        execute(PROGRAM, "send", topic, address, "--url", address)
    assert len(addresses) == 2 and kafka.values(topic) == addresses


def test_a_json_log_is_json_throughout_and_holds_no_password(start_router):
    config = """
        log = { format = "json", level = "debug" }
        [kafka]
        debug = "conf,security"
        security.protocol = "sasl_plaintext"
        sasl = { mechanism = "PLAIN", username = "user", password = "${SECRET}" }
    """
    router = start_router(config, env={"SECRET": "s3cret"}, ready=False)
    router.logged("waiting for Kafka.*SASL")
    assert "s3cret" not in router.log() + router.get("/ready")[1]
    router.terminate()
    assert router.process.wait(PATIENCE) == 0
    assert [json.loads(line)["message"] for line in router.log().splitlines()].count("stopped") == 1


def test_check_connect_tries_kafka(kafka, tmp_path):
    file, nowhere = tmp_path / "router.toml", f"127.0.0.1:{free_port()}"
    file.write_text(f'kafka.bootstrap.servers = ["{kafka.servers}"]')
    assert "answers, with 1 broker" in execute(PROGRAM, "check", file, "--connect").stdout
    file.write_text(f'kafka."bootstrap.servers" = "{nowhere}"')
    execute(PROGRAM, "check", file)
    failed = execute(PROGRAM, "check", file, "--connect", code=1)
    assert f"cannot reach Kafka at {nowhere}" in failed.stderr


def test_health_finds_the_router_by_its_configuration(router, tmp_path):
    file = tmp_path / "health.toml"
    file.write_text(f'http.address = "{router.http_address}"')
    execute(PROGRAM, "health", file)
    router.kill()
    assert "no router answers" in execute(PROGRAM, "health", file, code=1).stderr


def test_too_few_open_files_refuse_a_receiver_and_leave_the_rest_working(
    kafka, start_router, clients, group
):
    flags = ["--nofile=100:200", PROGRAM, "--kafka", kafka.servers, *FREE_PORTS]
    amqp, topic = (
        clients.connect(start_router(program="prlimit", flags=flags)),
        kafka.topic(values=["x"]),
    )
    *served, refused = [amqp.receiver(f"{topic}/group.id/{group}-{n}") for n in range(11)]
    assert "200 open files" in refused.refusal()[1]
    assert [it.one().text for it in served] == ["x"] * 10


def test_the_embedded_kafka_says_what_it_is_and_serves_real_clients(start_router, clients):
    router = start_router(flags=["--embedded", *FREE_PORTS])
    router.logged(r"embedded Kafka at 127.0.0.1:\d+.*nothing across restarts")
    amqp = clients.connect(router)
    receiver = amqp.receiver("new/group.id/g")
    # It has joined its group before any sender names the topic.
    router.logged(r"reading new\[0\]")
    amqp.sender("new").store("hello")
    assert receiver.one().text == "hello"
    by_time = amqp.receiver("new/group.id/h?from=2020-01-01T00:00:00Z")
    assert by_time.refusal()[0] == "amqp:not-implemented"


def test_receive_leaves_what_it_could_not_print(kafka, router, group):
    address = f"{kafka.topic(values=range(3))}/group.id/{group}"
    command = [PROGRAM, "receive", address, "--url", router.url]
    with open("/dev/full", "w") as full:
        failed = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, timeout=PATIENCE)
    assert failed.returncode == 1 and b"No space left" in failed.stderr
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as receiving:
        assert [receiving.stdout.readline() for _ in range(3)] == ["0\n", "1\n", "2\n"]
        receiving.terminate()
    assert receiving.returncode == 0


def test_the_examples_send_and_receive_through_an_embedded_router(kafka, group):
    topic, pipes = kafka.topic(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([EXAMPLES / "embedded", kafka.servers], text=True, **pipes) as embedded:
        url = embedded.stdout.readline().strip()
        assert execute(EXAMPLES / "send", url, topic).stdout == "accepted\n"
        received = execute(EXAMPLES / "receive", url, f"{topic}/group.id/{group}")
        assert "one pizza" in received.stdout
    assert embedded.returncode == 0 and kafka.committed(group) == {0: 1}
    assert [it.key() for it in kafka.records(topic)] == [b"customer-7"]
