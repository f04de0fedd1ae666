"""The manifests against a real API server. It runs no controller, so nothing is scheduled."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support.processes import ROOT, free_address, needs, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kubectl(shared_playfield, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    clients, peers, api = (f"http://{free_address()}" for _ in range(3))
    urls = [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}", f"--listen-peer-urls={peers}"]
    shared_playfield.start([needs("etcd"), *urls], cwd=folder)
    subprocess.run([needs("openssl"), "genrsa", "-out", folder / "accounts.pem", "2048"], check=True)
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters\n")
    settings = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": api.rpartition(":")[2],
        "endpoint-reconciler-type": "none",
        "cert-dir": ".",
        "token-auth-file": "tokens.csv",
        "service-account-key-file": "accounts.pem",
        "service-account-signing-key-file": "accounts.pem",
        "service-account-issuer": "https://127.0.0.1",
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    shared_playfield.start([needs("kube-apiserver"), *(f"--{k}={v}" for k, v in settings.items())], cwd=folder)
    (folder / "config").touch()
    connection = [f"--server={api.replace('http', 'https')}", "--token=secret", "--warnings-as-errors"]
    connection += [f"--certificate-authority={folder}/apiserver.crt", f"--cache-dir={folder}/cache"]

    def run(*arguments, check=True, given=None):
        command = [needs("kubectl"), f"--kubeconfig={folder}/config", *connection, *arguments]
        done = subprocess.run(command, input=given and json.dumps(given), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    wait_for(lambda: run("get", "--raw=/readyz", check=False) == "ok", 120)
    return run


@pytest.mark.parametrize(("place", "names"), [(".", ["env", "policy", "trainer"]), ("serve", ["policy"])])
def test_the_pods_are_restricted_and_a_second_apply_works(kubectl, tmp_path, place, names):
    source = ROOT / "deploy" / "kubernetes"
    folder = shutil.copytree(source, tmp_path / "kubernetes", ignore=shutil.ignore_patterns("secrets")) / place
    subprocess.run([ROOT / "deploy" / "make-secrets.sh", folder / "secrets", "trainer", "policy"], check=True)
    space = "-".join(names)
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space, "labels": labels}}
    kubectl("create", "-f", "-", given=namespace)
    kubectl("-n", space, "create", "serviceaccount", "default")

    def apply():
        kubectl("-n", space, "apply", "-k", folder)
        found = json.loads(kubectl("-n", space, "get", "deployments,jobs", "-o", "json"))["items"]
        return {item["metadata"]["name"]: item["spec"]["template"] for item in found}

    templates = apply()
    assert list(templates) == names
    for name, template in templates.items():
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": template["spec"]}
        kubectl("-n", space, "create", "--dry-run=server", "-f", "-", given=pod)
        (container,) = template["spec"]["containers"]
        listening = re.findall(r"--(?:listen|http)=\S+:(\d+)", " ".join(container["args"]))
        assert [str(port["containerPort"]) for port in container.get("ports", [])] == listening
        assert not listening or template["metadata"]["annotations"]["prometheus.io/port"] == listening[1]

    (folder / "secrets" / "policy-token").write_text("new token")
    assert apply() == templates, "a new token must restart nothing"
    assert kubectl("-n", space, "get", "secret/playfield", "-o", "jsonpath={.data.policy-token}") == "bmV3IHRva2Vu"
    kustomization = folder / "kustomization.yaml"
    kustomization.write_text(re.sub(r"newTag: [\w.]+", "newTag: next", kustomization.read_text()))
    assert all(template["spec"]["containers"][0]["image"].endswith(":next") for template in apply().values())
