"""The JORAM conformance tests of JMS 1.1, through Qpid JMS with its defaults."""

import subprocess
import zipfile

import pytest

from support import PROJECT
from support.drivers import STACK
from support.router import FREE_PORTS

pytestmark = [pytest.mark.xdist_group("joram"), pytest.mark.timeout(600)]


def run_joram(router):
    [jar] = (STACK / "joram").glob("joram-*.jar")
    files = [it for it in zipfile.ZipFile(jar).namelist() if it.endswith("Test.class")]
    classes = [it.removesuffix(".class").replace("/", ".") for it in files]
    path = f"{STACK}/joram-classes:{PROJECT}/tests/applications/joram:{STACK}/joram/*"
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", path, f"-Durl={router.url}"]
    command = [*java, "org.junit.runner.JUnitCore", *classes]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=540).stdout


def test_all_pass_on_kafka(plain_router):
    assert "OK (196 tests)" in run_joram(plain_router)


def test_all_pass_with_the_embedded_cluster(start_router):
    # The suite expects a producer's messages in order, and these topics have four partitions.
    config = '[[topic]]\nmatch = "*"\nspread = "sticky"'
    router = start_router(config, servers=None, flags=["--embedded", *FREE_PORTS])
    assert "OK (196 tests)" in run_joram(router)
