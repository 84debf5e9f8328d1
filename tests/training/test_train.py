import json
import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from distributed import LocalCluster
from helpers.learning import hot_pairs, ring, ring_fabric, same_tensors, share_found

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.planning.proposal import load_proposer, proposer_of
from hybrid_dcn.planning.proposal.folder import PAPER, SIZE_FREE, load_fpnn
from hybrid_dcn.planning.proposal.paper import layout_of, listed
from hybrid_dcn.planning.search import Beam
from hybrid_dcn.training import workers
from hybrid_dcn.training.fitting import seeded
from hybrid_dcn.training.labelling import label_by_search
from hybrid_dcn.training.output import train_into
from hybrid_dcn.training.pipeline import TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.samples import read_measurements
from hybrid_dcn.training.scoring import Exact
from hybrid_dcn.training.supervised import Learned
from models.scnn import Scnn
from topologies import save_fabric

NETWORK = ring()
DEMANDS, _ = hot_pairs(6, 300)
BRIEFLY = ["--fpnn", "paper", "--samples", "200", "--steps", "50"]
KILLED_WHILE_LABELLING = """
import signal
from hybrid_dcn.cli.main import main
from hybrid_dcn.training.run import Run

def keep(run, stage, *parts, keep=Run.keep, **notes):
    if stage == "labelling 1":
        signal.raise_signal(signal.SIGKILL)
    keep(run, stage, *parts, **notes)

Run.keep = keep
main()
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_fabric(ring_fabric(), "ring.yaml")
    np.save("traffic.npy", DEMANDS)
    return ["xweaver", "train", "ring.yaml", "--traffic", "traffic.npy", "--routing", "ecmp"]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(command, tmp_path):
    command += [*BRIEFLY, "--out"]
    figures = json.loads(*run(*command, "whole", "--json"))
    assert figures["kind"] == PAPER
    assert figures["optimal"] > 0.9
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_LABELLING, *command[1:], "broken"])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(InputError, match="if `xweaver train` was stopped, run it again"):
        load_proposer(tmp_path / "broken", "ecmp")
    assert "--model broken --routing ecmp" in run(*command, "broken")[-1]
    assert same_tensors(
        *(load_fpnn(tmp_path / each, "ecmp").tensors for each in ("whole", "broken"))
    )
    files = {"fpnn.safetensors", "scnn.safetensors", "curves.csv", "curves.png"}
    assert {path.name for path in (tmp_path / "broken").iterdir()} == files
    with pytest.raises(InputError, match="routing = ecmp, but used with routing = weighted"):
        load_proposer(tmp_path / "broken")


def test_torchrun_trains_on_two_workers(command, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    torchrun += ["--local-addr", "127.0.0.1", "--no-python"]
    printed = run(*torchrun, *command, *BRIEFLY, "--out", "model", "--json")
    assert len(printed) == 1
    assert share_found(load_proposer(tmp_path / "model", "ecmp"), NETWORK) > 0.9


def labels(score=None, **settings):
    score = score or Exact("ecmp")
    return label_by_search(NETWORK, DEMANDS[:101], score, Beam(2, 4, 1), Run(**settings))


def test_dask_labels_on_two_workers_as_one_process_does(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_S", 120)
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=None, **places) as cluster:
        spread = labels(dask=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 2
    assert all(map(np.array_equal, spread, labels()))


def test_local_workers_label_as_one_process_does(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_A_POOL_S", 0)
    with seeded(0):
        score = Learned(Scnn(layout_of(NETWORK)))
    assert all(map(np.array_equal, labels(score, workers=2), labels(score)))


def test_a_worker_that_dies_is_an_error_with_advice(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_A_POOL_S", 0)
    with pytest.raises(RunError, match="fewer --workers"):
        workers.spread("jobs", [partial(os._exit, 1)], Run(workers=2))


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
    model = TrainingStages(NETWORK, DEMANDS, recipe).train(Run()).fpnn
    propose = proposer_of(model)
    assert model.settings["objective"] == "measured scores"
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
    trained = TrainingStages(NETWORK, demands, recipe).train(Run())
    mine.unlink()
    assert [each[:2] for each in proposer_of(trained.fpnn)(NETWORK, demands[-1])] == [
        (0, 2),
        (1, 4),
        (3, 5),
    ]


def test_a_single_matrix_fine_tunes_the_shipped_model_and_does_no_harm():
    trained = TrainingStages(ring(9, ports=2), np.ones((1, 9, 9)), Recipe(steps=3)).train(Run())
    assert (trained.fpnn.kind, trained.scnn) == (SIZE_FREE, None)
    assert trained.figures["over shipped"] >= 1


def test_the_newest_matrices_are_held_out_and_never_trained_on():
    stages = TrainingStages(NETWORK, DEMANDS, Recipe())
    assert np.array_equal(stages.training, DEMANDS[:270])
    assert np.array_equal(stages.held_out, DEMANDS[270:])


def test_measurements_are_the_same_in_any_order_and_from_windows(tmp_path):
    lines = measurements(tmp_path / "jobs", len).read_text().splitlines()
    (tmp_path / "saved").write_text("\r\n".join([*lines[::-1], "", ""]), "utf-8-sig")
    clean, saved = (read_measurements(tmp_path / f, NETWORK, DEMANDS) for f in ("jobs", "saved"))
    assert all(map(np.array_equal, clean, saved))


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
        (ring(64), np.ones((64, 64)), Recipe(samples=10**6), "at most 610,351"),
        (NETWORK, np.ones((6, 6)), Recipe(objective="speed"), "no objective 'speed'"),
    ],
)
def test_hopeless_requests_are_refused_at_once(network, demand, recipe, cause):
    with pytest.raises(InputError, match=cause):
        TrainingStages(network, demand[None], recipe)


def test_work_is_resumed_only_for_the_same_inputs(tmp_path, monkeypatch):
    def stopped(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(TrainingStages, "train", stopped)
    others = [(2 * DEMANDS, 1, 0), (DEMANDS, 2, 0), (DEMANDS, 1, 1)]
    for demands, steps, seed in [(DEMANDS, 1, 0), *others, (DEMANDS, 1, 0)]:
        with pytest.raises(KeyboardInterrupt):
            train_into(
                tmp_path / "model", TrainingStages(NETWORK, demands, Recipe(steps=steps)), Run(seed)
            )
    assert len(list((tmp_path / "model").iterdir())) == 4
