"""The scrape configuration, the alert rules and the dashboards, on real Prometheus."""

import json
import subprocess
import urllib.error
import urllib.parse

import pytest

from support import PATIENCE, PROJECT, execute
from support.bridges import bridge_config
from support.broker import free_port
from support.ibm_mq import IbmMq
from support.router import HTTP
from support.scene import CONFIG, Scene

HERE = PROJECT / "tests/operations"
DASHBOARDS = sorted((PROJECT / "grafana/dashboards").glob("*.json"))


@pytest.fixture
def start_prometheus(tmp_path):
    """Starts it on the shipped configuration, and returns a function that calls its API."""
    processes = []

    def start(routers):
        text = (PROJECT / "config/prometheus.yml").read_text().replace("10s", "1s")
        text = text.replace('["router:8080"]', json.dumps([it.http_address for it in routers]))
        file, address = tmp_path / "prometheus.yml", f"127.0.0.1:{free_port()}"
        file.write_text(text.replace("alerts.yml", str(PROJECT / "config/alerts.yml")))
        command = ["prometheus", f"--config.file={file}", f"--web.listen-address={address}"]
        processes.append(subprocess.Popen([*command, f"--storage.tsdb.path={tmp_path}/data"]))

        def call(path, **query):
            url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
            try:
                with HTTP.open(url, timeout=PATIENCE) as response:
                    return json.load(response)["data"]
            except urllib.error.URLError as error:
                assert getattr(error, "code", 503) == 503, (query, error.read())
                return None

        return call

    yield start
    for process in processes:
        process.kill()
        process.wait()


def filled_in(expression):
    """As Grafana sends it, with every variable set to All."""
    for variable in ("$instance", "$address", "$link"):
        expression = expression.replace(variable, ".*")
    return expression.replace("$__rate_interval", "10s")


def test_every_query_of_every_panel_returns_data(
    kafka, start_router, clients, start_prometheus, group
):
    bridge = bridge_config(IbmMq(), "missing", kafka.topic())
    routers = [start_router(CONFIG), start_router(f"{CONFIG}\nlimits.receivers = 1\n{bridge}")]
    call = start_prometheus(routers)
    scene = Scene(kafka, routers[0], clients, f"-{group}")
    second, missing = clients.connect(routers[1]), f"{kafka.unused_name()}/group.id/{group}"
    second.receiver(missing, name="early")

    def rows(expression):
        if "limit_hits" in expression:
            second.receiver(missing).refusal()
        found = (call("query", query=filled_in(expression)) or {"result": []})["result"]
        return [row for row in found if row["value"][1] != "NaN"]

    boards = [json.loads(path.read_text()) for path in DASHBOARDS]
    panels = [panel for board in boards for panel in board["panels"]]
    stalled = next(it for it in panels if (it["title"], it["type"]) == ("Stalled links", "table"))
    scene.until(lambda: len(rows(stalled["targets"][0]["expr"])) == 4, timeout=60)
    assert len({row["metric"]["instance"] for row in rows(stalled["targets"][0]["expr"])}) == 2
    for panel in panels:
        for target in panel["targets"]:
            print(panel["title"], target["expr"])
            scene.until(lambda target=target: rows(target["expr"]))

    for variable in (it for board in boards for it in board["templating"]["list"][1:]):
        series, label = variable["query"].removeprefix("label_values(")[:-1].rsplit(", ", 1)
        assert call(f"label/{label}/values", **{"match[]": filled_in(series)})
    scene.until(lambda: "RouterLinkStalled" in json.dumps(call("alerts")))


@pytest.mark.timeout(600)
def test_the_dashboards_fit_grafanas_schema_and_a_broken_one_does_not(tmp_path):
    def check(*files, code=0):
        return execute("go", "run", ".", *files, code=code, cwd=HERE / "dashboards", timeout=None)

    assert len(DASHBOARDS) == 2
    check(*DASHBOARDS)
    broken = tmp_path / "broken.json"
    broken.write_text(DASHBOARDS[0].read_text().replace("gridPos", "gridpos"))
    assert "gridpos" in check(broken, code=1).stderr


def test_promtool_accepts_the_configuration_and_each_alert_fires_when_it_should():
    subprocess.run(["promtool", "check", "config", PROJECT / "config/prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", HERE / "alerts_test.yml"], check=True)
