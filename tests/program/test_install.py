"""Each way of installing gives a program that works far from the source."""

import tarfile

import pytest

from support import PROJECT, TARGET, execute
from support.router import FREE_PORTS, PROGRAM

CRATES = [f"amqp-kafka-router{part}" for part in ("", "-actors", "-routing", "-protocol")]
# Asks bash's completion function what may follow the words of a command line.
COMPLETE = """
source "$1"
shift
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
read -r _ function < <(complete -p "$1" | grep -o -- '-F [^ ]*')
"$function" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""


def build(*command, cwd):
    """Only the test's own time limit applies."""
    return execute(*command, cwd=cwd, timeout=None)


def install(root, *source):
    # The project's own target folder saves building every dependency again.
    command = ["cargo", "install", *source, "--locked", "--root", root, "--target-dir", TARGET]
    return build(*command, cwd=root).stderr


def from_path(root):
    install(root, "--path", PROJECT)
    return root / "bin/amqp-kafka-router"


def from_git(root):
    # In one target folder, cargo takes the crates of the two copies for each other.
    clean = ["cargo", "clean", "--release", *[f"--package={crate}" for crate in CRATES]]
    execute(*clean, cwd=PROJECT)
    try:
        assert "Compiling amqp-kafka-router-protocol" in install(root, "--git", PROJECT.as_uri())
    finally:
        execute(*clean, cwd=PROJECT)
    return root / "bin/amqp-kafka-router"


def from_archive(root, *options):
    printed = build(PROJECT / ".ci/archive", "--to", "downloads", *options, cwd=root).stdout
    [archive] = (root / "downloads").glob("amqp-kafka-router-*-linux-*.tar.gz")
    assert printed == f"{archive}\n"
    execute("sha256sum", "--check", f"{archive.name}.sha256", cwd=archive.parent)
    execute("tar", "--extract", "--file", archive, cwd=root)
    return root / archive.name.removesuffix(".tar.gz") / "amqp-kafka-router"


@pytest.fixture
def pass_message(kafka, start_router, tmp_path, group):
    def pass_message(program, body, *flags):
        def run(*arguments):
            return execute(program, *arguments, "--url", router.url, cwd=tmp_path).stdout

        router = start_router(
            program=program, flags=[*flags, "--kafka", kafka.servers, *FREE_PORTS]
        )
        topic = kafka.topic()
        run("send", topic, body)
        assert run("receive", f"{topic}/group.id/{group}", "--count", "1") == f"{body}\n"
        assert (kafka.values(topic), kafka.committed(group)) == ([body], {0: 1})

    return pass_message


@pytest.mark.long
@pytest.mark.timeout(2400)
@pytest.mark.parametrize("way", [from_archive, from_path, from_git])
def test_an_installed_program_does_the_main_job(pass_message, tmp_path, way):
    # A normal build takes no notice of the markers that the fault tests use.
    pass_message(way(tmp_path), "fault-in-session.")


def test_an_archive_has_all_that_an_operator_needs_and_passes_a_message(pass_message, tmp_path):
    program = from_archive(tmp_path, "--program", PROGRAM)
    folder = program.parent
    pass_message(program, "hello", folder / "config/router.toml")
    copied = ["LICENSE", "config/alerts.yml", "config/chart/Chart.yaml", "docs/operations.md"]
    for name in [*copied, "examples/clients/hello.py", "grafana/dashboards/overview.json"]:
        assert (folder / name).read_bytes() == (PROJECT / name).read_bytes()
    assert sorted(it.suffix for it in (folder / "spark").iterdir()) == [".py", ".toml"]
    licences = (folder / "THIRD-PARTY.txt").read_bytes()
    assert b"librdkafka - Apache Kafka C driver library" in licences
    assert b"======== openssl-src " in licences and bytes(PROJECT) not in licences

    def completed(*words):
        script = folder / "completions/amqp-kafka-router.bash"
        line = ["bash", "-c", COMPLETE, "bash", script, "amqp-kafka-router", *words]
        return execute(*line, cwd=tmp_path).stdout.split()

    assert completed("str") == ["stream"]
    assert completed("stream", "--include-h") == ["--include-headers"]
    assert completed("hash-password", "--it") == ["--iterations"]
    for name in ["amqp-kafka-router.fish", "_amqp-kafka-router"]:
        assert "include-headers" in (folder / "completions" / name).read_text()


def package(target, *options):
    command = ["cargo", "package", "--workspace", "--locked", "--allow-dirty", *options]
    build(*command, "--target-dir", target, cwd=PROJECT)


def test_every_crate_can_be_packaged(tmp_path):
    package(tmp_path, "--no-verify")
    files = {it.name.rpartition("-")[0]: it for it in tmp_path.glob("package/*.crate")}
    assert sorted(files) == sorted(CRATES)
    with tarfile.open(files["amqp-kafka-router"]) as crate:
        names = {name.partition("/")[2] for name in crate.getnames()}
    assert {"LICENSE", "README.md", "src/main.rs", "src/http/page/index.html"} <= names


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_the_packages_build_by_themselves(pass_message):
    # In the project's own target folder, this build would replace the one that is being tested.
    package(TARGET / "packaged")
    pass_message(TARGET / "packaged/debug/amqp-kafka-router", "hello")
