import subprocess

import pytest

from tests.support.balancers import Fleet
from tests.support.processes import PONG, ROOT, needs


@pytest.mark.slow
def test_the_go_example_reproduces_the_recording_through_traefik(playfield, tmp_path, monkeypatch):
    needs("protoc-gen-go-grpc")
    subprocess.run(["make", "-C", ROOT / "examples" / "go", f"BUILD={tmp_path}"], check=True)
    monkeypatch.setenv("PLAYFIELD_POLICY_TOKEN", "may-act")
    fleet = Fleet(playfield, "traefik", PONG, running=1, spare=False)
    command = [tmp_path / "replay", fleet.address, ROOT / "examples" / "recorded", fleet.options["tls_ca"]]
    assert subprocess.check_output(command, text=True).count("as recorded") == 6
