"""No container engine is used. Each file is rendered by its own tool, and its command lines are run as processes."""

import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from tests.support.hosts import Hosts
from tests.support.processes import PLAYFIELD, PONG, ROOT, needs, summary, wait_for

pytestmark = pytest.mark.slow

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


class Deployment:
    """The services of one file, each on a host of its own. `tmp_path` is their volume."""

    def __init__(self, playfield, tmp_path, render, place):
        copy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
        self._volume, self._secrets = tmp_path, copy / place / "secrets"
        subprocess.run([ROOT / "deploy" / "make-secrets.sh", self._secrets, "trainer", "policy"], check=True)
        self.services = render(copy / place)
        self._hosts = Hosts(playfield, *{*self.services, "env"})
        names = "".join(f"{address} {name}\n" for name, address in self._hosts.addresses.items())
        (tmp_path / "hosts").write_text(names)

    def start(self, name, *extra):
        command = PLAYFIELD, *self.services[name][0], *extra
        return self._hosts.start(name, "sh", "-c", CONTAINER, "sh", self._secrets, self._volume, *command)

    def is_ready(self, name):
        probe = self.services[name][1]
        url = f"http://{self._hosts.addresses[name]}:{probe['port']}{probe['path']}"
        fetch = f"import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open({url!r})"
        return self._hosts.start("env", sys.executable, "-c", fetch).wait() == 0


@pytest.mark.soak
def test_the_compose_command_lines_train(playfield, tmp_path):
    deployment = Deployment(playfield, tmp_path, compose, ".")
    running = {name: deployment.start(name) for name in deployment.services}
    wait_for(
        lambda: summary(tmp_path / "pong")["steps"] > 0 or any(process.popen.poll() for process in running.values())
    )
    for process in running.values():
        assert process.popen.poll() is None, process.output
    running["trainer"].signal(signal.SIGTERM)
    running["trainer"].wait()
    assert "checkpointed" in running["trainer"].output


@pytest.mark.soak
def test_the_kubernetes_command_lines_train_and_a_later_replica_still_serves(playfield, tmp_path):
    deployment = Deployment(playfield, tmp_path, kubernetes, "kubernetes")
    trainer, policy, env = deployment.start("trainer", "--steps=1024"), *map(deployment.start, ("policy", "env"))
    trainer.expect("finished at step")
    for process in (trainer, policy):
        process.signal(signal.SIGINT)
    assert (trainer.wait(), policy.wait()) == (0, 0)
    trainer, policy = deployment.start("trainer", "--steps=1024"), deployment.start("policy")
    trainer.expect("finished at step")
    wait_for(lambda: deployment.is_ready("policy"))
    assert deployment.is_ready("trainer")
    assert (trainer.popen.poll(), env.popen.poll()) == (None, None)


def test_the_kubernetes_command_line_serves_a_volume_once_it_is_filled(playfield, tmp_path):
    deployment = Deployment(playfield, tmp_path, kubernetes, "kubernetes/serve")
    (tmp_path / "policies").mkdir()
    deployment.start("policy").expect("listening on")
    assert not deployment.is_ready("policy")
    shutil.copy(PONG, tmp_path / "policies")
    wait_for(lambda: deployment.is_ready("policy"))
