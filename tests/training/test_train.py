import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import LocalCluster
from helpers.learning import hot_pairs, ring, ring_fabric, same_tensors, share_found

from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.errors import InputError
from hybrid_dcn.planning.proposal import load_proposer, proposer_of
from hybrid_dcn.planning.proposal.folder import PAPER, SIZE_FREE, load_fpnn
from hybrid_dcn.planning.proposal.paper import listed
from hybrid_dcn.planning.search import Beam
from hybrid_dcn.training import workers
from hybrid_dcn.training.labelling import label_by_search
from hybrid_dcn.training.pipeline import Pipeline
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.samples import read_measurements
from hybrid_dcn.training.scoring import Exact
from topologies import save_fabric

NETWORK = ring()
DEMANDS, _ = hot_pairs(6, 300)
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_fabric(ring_fabric(), "ring.yaml")
    np.save("traffic.npy", DEMANDS)
    return [
        "xweaver",
        "train",
        "ring.yaml",
        "--traffic",
        "traffic.npy",
        "--routing",
        "ecmp",
        "--json",
        "--fpnn",
        "paper",
    ]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, env=ONE_THREAD)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(command, tmp_path):
    command += ["--samples", "200", "--steps", "50", "--out"]
    (figures,) = run(*command, "whole")
    assert figures["kind"] == PAPER
    assert figures["optimal"] > 0.9
    with subprocess.Popen(
        [*command, "broken"], env=ONE_THREAD, stderr=subprocess.DEVNULL
    ) as killed:
        while killed.poll() is None and not list(tmp_path.glob("broken/.*/labelling 0.*")):
            time.sleep(0.02)
        killed.kill()
    with pytest.raises(InputError, match="if `xweaver train` was stopped, run it again"):
        load_proposer(tmp_path / "broken", "ecmp")
    run(*command, "broken")
    assert same_tensors(
        *(load_fpnn(tmp_path / each, "ecmp").tensors for each in ("whole", "broken"))
    )
    files = {"fpnn.safetensors", "scnn.safetensors", "curves.csv", "curves.png"}
    assert {path.name for path in (tmp_path / "broken").iterdir()} == files
    with pytest.raises(InputError, match="routing = ecmp, but used with routing = weighted"):
        load_proposer(tmp_path / "broken")


def test_torchrun_trains_on_two_workers(command, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(free_port()), "--no-python"]
    printed = run(*torchrun, *command, "--samples", "200", "--steps", "40", "--out", "model")
    assert len(printed) == 1
    assert share_found(load_proposer(tmp_path / "model", "ecmp"), NETWORK) > 0.9


def labels(**settings):
    return label_by_search(NETWORK, DEMANDS, Exact("ecmp"), Beam(2, 4, 4), Run(**settings))


def test_dask_labels_on_two_workers_as_one_process_does():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster:
        spread = labels(dask=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 3
    assert all(map(np.array_equal, spread, labels()))


def test_local_workers_label_as_one_process_does(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_A_POOL_S", 0)
    assert all(map(np.array_equal, labels(workers=2), labels()))


def measurements(path, score):
    """One random topology on each matrix."""
    rng, topologies = np.random.default_rng(0), listed(NETWORK)
    with path.open("w") as file:
        for matrix in range(len(DEMANDS)):
            circuits = [[f"r{a}", f"r{b}"] for a, b, _ in topologies[rng.integers(len(topologies))]]
            line = {"matrix": matrix, "circuits": circuits, "score": score(circuits)}
            print(json.dumps(line), file=file)
    return path


def test_the_users_measurements_decide_what_is_learned(tmp_path):
    """These jobs are quick only on circuits between neighbours, which no built-in score likes."""

    def job_s(circuits):
        return 10 + 20 * sum(int(b[1]) - int(a[1]) not in (1, 5) for a, b in circuits)

    recipe = Recipe("ecmp", fpnn="paper", steps=80, measured=measurements(tmp_path / "jobs", job_s))
    propose = proposer_of(Pipeline(NETWORK, DEMANDS, recipe).train(Run()).fpnn)
    assert all(b - a in (1, 5) for demand in DEMANDS[-20:] for a, b, _ in propose(NETWORK, demand))


@pytest.mark.parametrize("fpnn", ["paper", "size-free"])
def test_the_users_feature_teaches_what_the_network_cannot_see(fpnn, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def licensed(network):\n"
        "    pairs = np.zeros((6, 6)); pairs[[0, 1, 3], [2, 4, 5]] = 1; return pairs\n"
        "def fees(network, plan, demand):\n"
        "    return 4 - sum(licensed(network)[a, b] for a, b, _ in plan.circuits)\n"
    )
    mine, demands = tmp_path / "mine.py", np.random.default_rng(0).random((40, 6, 6))
    recipe = Recipe(
        "ecmp", f"{mine}:fees", fpnn, samples=20, steps=100, features=(f"{mine}:licensed",)
    )
    trained = Pipeline(NETWORK, demands, recipe).train(Run())
    mine.unlink()
    assert [each[:2] for each in proposer_of(trained.fpnn)(NETWORK, demands[-1])] == [
        (0, 2),
        (1, 4),
        (3, 5),
    ]


def test_a_single_matrix_fine_tunes_the_shipped_model_and_does_no_harm():
    trained = Pipeline(ring(9, ports=2), np.ones((1, 9, 9)), Recipe(steps=3)).train(Run())
    assert (trained.fpnn.kind, trained.scnn) == (SIZE_FREE, None)
    assert trained.figures["over shipped"] >= 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "Invalid JSON"),
        ('{"matrix": 0, "circuits": [], "score": 0}', "score: Input should be greater"),
        ('{"matrix": 300, "circuits": [], "score": 1}', "the traffic has matrices 0 to 299"),
        ('{"matrix": 0, "circuits": [["r0", "x"]], "score": 1}', "the fabric has no rack 'x'"),
        (
            '{"matrix": 0, "circuits": [["r0", "r1"], ["r0", "r2"]], "score": 1}',
            "the fabric cannot",
        ),
    ],
)
def test_a_bad_measurement_names_its_line(tmp_path, line, cause):
    (tmp_path / "jobs").write_text(f'{{"matrix": 0, "circuits": [], "score": 1}}\n\n{line}\n')
    with pytest.raises(InputError, match=f"jobs, line 3: {cause}"):
        read_measurements(tmp_path / "jobs", NETWORK, DEMANDS)


@pytest.mark.parametrize(
    ("network", "demand", "recipe", "cause"),
    [
        (NETWORK, np.eye(6), Recipe(), "no bytes"),
        (ring(ports=0), np.ones((6, 6)), Recipe(), "no optical ports"),
        (ring(70), np.ones((70, 70)), Recipe(fpnn="paper"), "at most 64 racks"),
        (ring(20), np.ones((20, 20)), Recipe(labels="brute-force"), "too many topologies"),
    ],
)
def test_hopeless_requests_are_refused_at_once(network, demand, recipe, cause):
    with pytest.raises(InputError, match=cause):
        Pipeline(network, demand[None], recipe)
