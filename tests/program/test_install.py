"""Both ways of installing give a program that works far from the source."""

import subprocess

import pytest

from support import PATIENCE, PROJECT, TARGET

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]

CRATES = ["amqp-kafka-router", "router-actors", "router-routing", "router-protocol"]


def install(root, *source):
    # The project's own target folder saves building every dependency again.
    command = ["cargo", "install", *source, "--locked", "--root", root, "--target-dir", TARGET]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def from_path(root):
    install(root, "--path", PROJECT)


def from_git(root):
    # In one target folder, cargo takes the crates of the two copies for each other.
    clean = ["cargo", "clean", "--release", *[f"--package={crate}" for crate in CRATES]]
    subprocess.run(clean, check=True, cwd=PROJECT)
    try:
        assert "Compiling router-protocol" in install(root, "--git", PROJECT.as_uri())
    finally:
        subprocess.run(clean, check=True, cwd=PROJECT)


@pytest.mark.parametrize("way", [from_path, from_git])
def test_an_installed_program_does_the_main_job(kafka, start_router, tmp_path, group, way):
    way(tmp_path)
    program, topic = tmp_path / "bin" / "amqp-kafka-router", kafka.topic()
    router = start_router(program=program)

    def run(*arguments):
        command = [program, *arguments, "--url", router.url]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=PATIENCE)

    # A normal build takes no notice of the markers that the fault tests use.
    run("send", topic, "fault-in-session.")
    assert run("receive", f"{topic}/group.id/{group}", "--count", "1") == "fault-in-session.\n"
    assert (kafka.values(topic), kafka.committed(group)) == (["fault-in-session."], {0: 1})
