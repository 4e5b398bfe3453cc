"""Real CUDA. Needs an idle NVIDIA GPU, and CUDA_PYTHON naming an interpreter with torch, jax and cupy."""

import os
import subprocess
import textwrap

import pytest
from author import Author, write_task
from harness import assert_whole, mars_ray, quick, result, table
from model_server import ModelServer

from mars_ray.execution import gpus
from mars_ray.execution.probe import probe

PYTHON = os.environ.get("CUDA_PYTHON")
GB = 10**9
pytestmark = [
    pytest.mark.skipif(not PYTHON, reason="CUDA_PYTHON is not set"),
    pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True),
]

MATMUL = "import torch; x = torch.ones(64, 64, device='cuda'); assert (x @ x).sum().item() == 64**3"
WORKLOADS = {
    "torch": MATMUL,
    "jax": """
        import jax
        x = jax.numpy.ones((64, 64))
        assert jax.jit(lambda x: (x @ x).sum())(x) == 64**3 and x.device.platform == "gpu"
    """,
    "cupy": "import cupy; x = cupy.ones((64, 64)); assert (x @ x).sum() == 64**3",
    "training": """
        import torch
        from torch import nn
        from torch.utils.data import DataLoader, TensorDataset

        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.LazyLinear(2)).cuda()
        images = torch.randn(512, 3, 16, 16)
        data = TensorDataset(images, (images.mean((1, 2, 3)) > 0).long())
        assert torch.backends.cudnn.is_acceptable(images.cuda())
        torch.backends.cudnn.benchmark = True
        model(images.cuda())
        optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()
        for _ in range(10):
            for x, y in DataLoader(data, 32, num_workers=2, pin_memory=True):
                assert x.is_pinned()
                with torch.autocast("cuda"):
                    loss = nn.functional.cross_entropy(model(x.cuda(non_blocking=True)), y.cuda())
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
        torch.save(model.state_dict(), "model.pt")
        assert loss.item() < 0.5
    """,
    "spawn": """
        import torch

        def double(rank, shared):
            shared.mul_(2)
            torch.cuda.synchronize()

        if __name__ == "__main__":
            shared = torch.ones(4, device="cuda")
            torch.multiprocessing.spawn(double, (shared,))
            assert shared.sum().item() == 8
    """,
    "subprocess": f"import subprocess; subprocess.run(['python', '-c', {MATMUL!r}], check=True)",
    "compile": """
        import torch
        x = torch.ones(4096, device="cuda")
        assert torch.compile(lambda x: (x * 2 + 1).relu().sum(), fullgraph=True)(x).item() == 3 * 4096
    """,
    "own choice of GPU": f"import os; os.environ['CUDA_VISIBLE_DEVICES'] = '0'; {MATMUL}",
    "nvidia-smi": "import subprocess; assert b'GPU 0' in subprocess.check_output(['nvidia-smi', '-L'])",
}
TRAIN = """
    import torch
    rows = list(csv.DictReader(open("input/train.csv")))
    x, y = (torch.tensor([float(row[name]) for row in rows], device="cuda") for name in "xy")
    slope = torch.tensor(model.SLOPE, device="cuda", requires_grad=True)
    for _ in range(20):
        slope.data -= 0.002 * torch.autograd.grad(((slope * x - y) ** 2).mean(), slope)[0]
    model.SLOPE = slope.item()
"""


@pytest.fixture
def box(make):
    return make(python=PYTHON)


def megabytes_in_use():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split()))


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_runs_on_the_gpu(box, name):
    box.prints(WORKLOADS[name], seconds=180, gpu_ids=("0",), threads=2, memory=8 * GB)


def test_the_probe_runs_a_kernel_on_each_gpu_with_triton_and_an_all_reduce(box):
    ids = tuple(map(str, range(len(gpus.installed()))))
    machine = probe(box.sandbox, box.scratch, ids, installs=False)
    assert {"torch", "jax", "cupy"} <= set(machine.gpu_packages) and not any(machine.trials.values()), machine
    assert machine.works("Triton") and machine.works("all-reduce") == (len(ids) > 1)


def test_a_job_without_a_gpu_cannot_take_one(box):
    outcome = box.run(WORKLOADS["own choice of GPU"], seconds=120)
    error = outcome.log.strip().rpartition("\n")[2]
    assert outcome.exit_code == 1 and ("NVIDIA driver" in outcome.log or "cuda" in error.lower()), outcome.log


def test_the_memory_limit_counts_pinned_memory_and_not_the_gpus(box):
    code = "import time, torch; held = torch.ones(2**30, {}); time.sleep(2)"  # 4.3 GB
    job = {"seconds": 120, "gpu_ids": ("0",), "memory": 2 * GB}
    box.prints(code.format("device='cuda'"), **job)
    assert box.run(code.format("pin_memory=True"), **job).end == "memory"


def test_a_job_killed_at_its_time_limit_leaves_the_gpu_empty(box):
    code = """
        import torch
        x = torch.ones(2**14, 2**14, device="cuda")
        print("holding", x[0, 0].item())
        while True:
            x @ x
    """
    before = megabytes_in_use()
    outcome = box.run(code, seconds=10, gpu_ids=("0",))
    assert (outcome.end, outcome.last_line) == ("time", "holding 1.0")
    assert megabytes_in_use() <= before


@pytest.mark.parametrize("slots", [1, 4])
def test_a_search_trains_on_the_gpu(kind, slots, tmp_path):
    data, run, before = write_task(tmp_path / "task"), tmp_path / "run", megabytes_in_use()
    settings = [f"execution.python={PYTHON}", f"execution.sandbox={kind}", f"budget.nodes={4 * slots}"]
    settings.append(f"resources.slots={slots if slots > 1 else 'null'}")
    with ModelServer(Author(seconds=1, extra=textwrap.dedent(TRAIN))) as server:
        mars_ray(*quick(server, data, run, *settings), env={"CUDA_VISIBLE_DEVICES": "0"})
    assert_whole(run)
    nodes = table(run)
    assert {(node["status"], *node["gpu_ids"]) for node in nodes} == {("valid", "0")}
    running = [sum(n["exec_start"] <= node["exec_start"] < n["exec_end"] for n in nodes) for node in nodes]
    assert max(running) == slots
    assert megabytes_in_use() <= before
    print(f"{kind}, {slots} slots: busy share {result(run)['slot_busy_share']:.2f}")
