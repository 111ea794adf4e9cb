"""Both ways of installing give a program that works far from the source."""

import subprocess

import pytest

from support import PATIENCE, PROJECT, TARGET

pytestmark = [pytest.mark.alone, pytest.mark.timeout(1500)]


@pytest.mark.parametrize(
    "source", [["--path", PROJECT], ["--git", PROJECT.as_uri()]], ids=["path", "git"]
)
def test_an_installed_program_does_the_main_job(kafka, start_router, tmp_path, group, source):
    # The project's own target folder saves building every dependency again.
    install = ["cargo", "install", *source, "--locked", "--root", tmp_path, "--target-dir", TARGET]
    subprocess.run(install, check=True, cwd=tmp_path)
    program, topic = tmp_path / "bin" / "amqp-kafka-router", kafka.topic()
    router = start_router(program=program)

    def run(*arguments):
        command = [program, *arguments, "--url", router.url]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=PATIENCE)

    # A normal build takes no notice of the markers that the fault tests use.
    run("send", topic, "fault-in-session.")
    assert run("receive", f"{topic}/group.id/{group}", "--count", "1") == "fault-in-session.\n"
    assert (kafka.values(topic), kafka.committed(group)) == (["fault-in-session."], {0: 1})
