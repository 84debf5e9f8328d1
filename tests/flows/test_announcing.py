import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.serving import served
from helpers.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCH_JOB = """
import sys, torch.distributed as dist
from announce_torch import announced
from hybrid_dcn import Client
rank = int(sys.argv[2])
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
with announced("train", f"10.0.{rank}.1"):
    dist.barrier()
    print(*(each["name"] for each in Client().get("/v1/announcements")["announcements"]))
    dist.barrier()
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with served(tmp_path_factory.mktemp("announcing")) as running:
        yield running


@pytest.fixture
def env(api):
    return os.environ | {"XWEAVER_API": api.url, "XWEAVER_TOKEN_FILE": str(api.token_file)}


def standing(api):
    return [each["name"] for each in api.get("/v1/announcements")["announcements"]]


def test_a_ring_of_hosts_gets_its_circuits_before_it_sends(api):
    for rack in 1, 2, 3:
        ring = {"kind": "ring", "hosts": ["10.0.0.1", "10.0.0.2", f"10.0.{rack}.1"]}
        api.send("PUT", "/v1/announcements/job", {"collective": ring, "seconds": 600})
        eventually(lambda rack=rack: ["r0", f"r{rack}"] in api.circuits())
    api.send("DELETE", "/v1/announcements/job")


def test_a_mistake_is_named(api):
    job = {"collective": {"kind": "all-to-all", "hosts": ["r0", "nowhere"]}, "seconds": 5}
    assert "collective.hosts.1" in api.ask("PUT", "/v1/announcements/job", job).text
    assert "needs traffic" in api.ask("PUT", "/v1/announcements/job", {"seconds": 5}).text


@pytest.mark.skipif(not shutil.which("scontrol"), reason="needs slurm-client")
def test_the_slurm_scripts_announce_a_job_and_never_fail_it(api, env, tmp_path):
    (conf := tmp_path / "slurm.conf").write_text("ClusterName=lab\nSlurmctldHost=localhost\n")
    job = {"SLURM_CONF": str(conf), "SLURM_JOB_ID": "7", "SLURM_JOB_COMMENT": "all-to-all"}

    def run(script, nodes="r[0-3]"):
        variables = env | job | {"SLURM_JOB_NODELIST": nodes}
        subprocess.run([EXAMPLES / "slurm" / script], env=variables, check=True)
        return standing(api)

    assert run("prolog.sh", nodes="10.9.9.9") == []
    assert run("prolog.sh") == ["slurm-7"]
    assert run("epilog.sh") == []


def test_a_torch_job_announces_its_ring_while_it_runs(api, env, tmp_path):
    command = [sys.executable, "-c", TORCH_JOB, tmp_path / "rendezvous"]
    options = {"env": env | {"GLOO_SOCKET_IFNAME": "lo"}, "cwd": EXAMPLES, "text": True}
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, **options) for rank in "01"]
    assert [rank.communicate()[0] for rank in ranks] == ["train\n"] * 2
    assert standing(api) == []
