"""No container engine is used. Each file is rendered by its own tool, and its command lines are run as processes."""

import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from tests.support.hosts import Hosts
from tests.support.processes import PLAYFIELD, ROOT, needs, summary, wait_for

# Gives one process the names and paths that it would have in its container.
CONTAINER = """
mount -t tmpfs none /run && cp -r "$1" /run/secrets && mount --bind "$2/hosts" /etc/hosts && mount --bind "$2" /srv &&
shift 2 && exec "$@"
"""


def compose(folder):
    rendered = subprocess.check_output([needs("docker-compose"), "-f", folder / "compose.yaml", "config"])
    return {name: (service["command"], None) for name, service in yaml.safe_load(rendered)["services"].items()}


def kubernetes(folder):
    rendered = subprocess.check_output([needs("kubectl"), "kustomize", folder])
    pods = [
        item["spec"]["template"]["spec"] for item in yaml.safe_load_all(rendered) if "template" in item.get("spec", {})
    ]
    containers = [pod["containers"][0] for pod in pods]
    return {item["name"]: (item["args"], item.get("readinessProbe", {}).get("httpGet")) for item in containers}


@pytest.mark.parametrize(("render", "place"), [(compose, "."), (kubernetes, "kubernetes")])
def test_the_command_lines_train(playfield, tmp_path, render, place):
    folder = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets")) / place
    subprocess.run([ROOT / "deploy" / "make-secrets.sh", folder / "secrets", "trainer", "policy"], check=True)
    services = render(folder)
    hosts = Hosts(playfield, *services)
    (tmp_path / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts.addresses.items()))
    running = {
        name: hosts.start(name, "sh", "-c", CONTAINER, "sh", folder / "secrets", tmp_path, PLAYFIELD, *arguments)
        for name, (arguments, _) in services.items()
    }
    wait_for(
        lambda: summary(tmp_path / "pong")["steps"] > 0 or any(process.popen.poll() for process in running.values())
    )
    for name, (_, probe) in services.items():
        assert running[name].popen.poll() is None, running[name].output
        if probe:
            url = f"http://{hosts.addresses[name]}:{probe['port']}{probe['path']}"
            fetch = f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open({url!r})"
            assert hosts.start("env", sys.executable, "-c", fetch).wait() == 0
    running["trainer"].signal(signal.SIGTERM)
    running["trainer"].wait()
    assert "checkpointed" in running["trainer"].output
