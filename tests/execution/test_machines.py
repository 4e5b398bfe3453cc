"""The sandbox on other kinds of machine. Every target is a file, socket or process made here."""

import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_until
from imitation import on

from mars_ray.errors import InputError
from mars_ray.execution.job import Job

MB = 10**6
CHOSEN = {
    "docker": "landlock",
    "new-docker": "landlock",
    "sysbox": "bubblewrap, with no process namespace",
    "gvisor": "bubblewrap",
    "hpc": "bubblewrap, with no network namespace",
    "bare": "landlock, with no seccomp listener",
}
everywhere = pytest.mark.parametrize("kind", CHOSEN, indirect=True)
whole = pytest.mark.parametrize(
    "kind", ["bubblewrap", "docker", "new-docker", "sysbox", "gvisor"], indirect=True
)


def shell(script):
    return Job({}, ("sh", "-c", script), 30)


@everywhere
def test_labels_keys_files_and_services_are_out_of_reach(make, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("MADE_UP_API_KEY", key := uuid.uuid4().hex)
    box, abstract = make(), f"\0mars-ray-test-{uuid.uuid4().hex}"
    assert box.containment == CHOSEN[kind]
    (view := box.scratch / "view").mkdir()
    for path in (labels := box.scratch / "labels.csv", notes := tmp_path / "notes", view / "train.csv"):
        path.write_text("secret")
    with (
        tempfile.TemporaryDirectory() as short,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(f"{short}/s", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
    ):
        udp.bind(("127.0.0.1", 0))
        port = tcp.getsockname()[1]
        wanted = ["open('input/train.csv').read()", "open('own', 'w')"]
        unwanted = [
            *(f"open({str(path)!r})" for path in (labels, notes)),
            "open('input/train.csv', 'a')",
            "os.rename('input/train.csv', 'moved')",
            f"os.rename('own', {str(notes)!r})",
            f"socket.create_connection(('127.0.0.1', {port}), 5)",
            f"socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', {port}))",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {port}))",
            f"own = socket.create_server(('127.0.0.2', {port})); socket.create_connection(('127.0.0.1', {port}))",
            *(f"socket.socket(socket.AF_UNIX).connect({name!r})" for name in (f"{short}/s", abstract)),
        ]
        send = f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})"
        assert set(box.allowed(*wanted, *unwanted, send, links={"input": view})) - {send} == set(wanted)
        with pytest.raises(BlockingIOError):
            udp.recv(9, socket.MSG_DONTWAIT)
    assert notes.read_text() == (view / "train.csv").read_text() == "secret"
    box.execute(shell(f"cat /proc/*/environ /proc/*/root{labels} > seen"))
    seen = (box.folder / "seen").read_text()
    assert "USER=solution" in seen and key not in seen and "secret" not in seen


@everywhere
def test_no_process_outlives_a_job(box):
    mark = f"{uuid.uuid4().int % 10**9}.5"
    assert box.execute(shell(f"setsid sleep {mark} & echo started")).last_line == "started"
    assert mark not in subprocess.check_output(["ps", "-eo", "args"], text=True)


@everywhere
def test_shared_memory_is_seen_by_no_other_job_then_or_later(box):
    path = f"/dev/shm/mars-ray-test-{uuid.uuid4().hex}"
    (gate := box.scratch / "gate").mkdir()
    writes = f"""
        import contextlib, os, time
        for mode in ("w", "w+"):
            with contextlib.suppress(OSError):
                open({path!r}, mode).write("labels")
        open("written", "w")
        while not os.listdir("gate"):
            time.sleep(0.02)
    """
    reads = f"open({path!r})", f"open({path!r}, 'r+')"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(box.run, writes, links={"gate": gate})
        wait_until((box.scratch / "jobs/0/written").exists)
        try:
            assert box.allowed(*reads) == []
        finally:
            (gate / "open").touch()
    assert first.result().exit_code == 0 and box.allowed(*reads) == []


@whole
def test_processes_share_more_memory_than_a_containers_64_mb(box):
    code = """
        import multiprocessing, os
        from multiprocessing.shared_memory import SharedMemory

        def fill(name, lock, found):
            with lock:
                block = SharedMemory(name)
                block.buf[:] = b"7" * block.size
            found.append(os.getpid())

        if __name__ == "__main__":
            spawn, block = multiprocessing.get_context("spawn"), SharedMemory(create=True, size=100_000_000)
            with spawn.Manager() as manager:
                child = spawn.Process(target=fill, args=(block.name, lock := spawn.Lock(), found := manager.list()))
                child.start(), child.join()
                assert found[:] == [child.pid]
            last = chr(block.buf[-1])
            block.unlink()
            try:
                SharedMemory(block.name)
            except FileNotFoundError:
                print(last)
    """
    assert box.prints(code) == "7"


@whole
def test_shared_memory_that_is_not_mapped_counts_toward_the_limit(box):
    code = """
        import time
        for number in range(30):
            with open(f"/dev/shm/{number}", "w+b") as file:
                file.write(bytes(10_000_000))
        time.sleep(20)
    """
    assert box.run(code, memory=150 * MB).end == "memory"


@whole
def test_a_job_runs_a_program_that_it_has_compiled(box):
    script = "echo 'int main() { return 7; }' | gcc -xc - -o built && ./built; echo $?; "
    assert box.execute(shell(script + "echo 'echo ran' > s && chmod +x s && ./s")).log.split() == ["7", "ran"]


@whole
def test_a_file_is_renamed_into_another_folder_as_tritons_cache_does(box):
    code = """
        import os
        os.makedirs(cache := os.path.expanduser("~/.triton/cache/tmp"))
        open(f"{cache}/kernel", "w").write("built")
        os.replace(f"{cache}/kernel", f"{cache}/../kernel")
        os.rename("kernel", "here", src_dir_fd=os.open(f"{cache}/..", os.O_RDONLY))
        os.rename(cache + "/", "folder")
        print(open("here").read(), os.listdir("folder"))
    """
    assert box.prints(code) == "built []"


@whole
def test_a_job_reaches_its_own_ports_and_not_another_jobs(box):
    (gate := box.scratch / "gate").mkdir()
    serves = """
        import os, socket, time
        server = socket.create_server(("", port := int(os.environ["MASTER_PORT"])))
        socket.create_connection((os.environ["MASTER_ADDR"], port)).sendall(b"own")
        print(server.accept()[0].recv(9).decode())
        open(f"port-{port}", "w")
        while not os.listdir("gate"):
            time.sleep(0.02)
    """
    with ThreadPoolExecutor() as pool:
        first = pool.submit(box.run, serves, links={"gate": gate})
        (mark,) = wait_until(lambda: list(box.scratch.glob("jobs/0/port-*")) or first.done())
        try:
            assert box.allowed(f"socket.create_connection(('127.0.0.1', {mark.name[5:]}))") == []
        finally:
            (gate / "open").touch()
    assert first.result().last_line == "own"


def test_a_port_that_a_job_opens_is_closed_to_other_machines(tmp_path):
    """Two network namespaces, joined by a veth pair, stand for the machine and its neighbour."""
    job = """
        import socket, time
        server = socket.create_server(("", 7000))
        for address in ("127.0.0.1", "192.0.2.1"):
            socket.create_connection((address, 7000), 5)
        open("listening", "w")
        try:
            socket.create_connection(("192.0.2.2", 7000), 1).sendall(b"leak")
        except OSError:
            pass
        time.sleep(60)
    """
    neighbour = f"""
        import os, socket, time
        server = socket.create_server(("", 7000))
        while not os.path.exists("{tmp_path}/job/listening"):
            time.sleep(0.02)
        server.settimeout(1.5)
        print(socket.socket().connect_ex(("192.0.2.1", 7001)), socket.socket().connect_ex(("192.0.2.1", 7000)))
        try:
            server.accept()
        except TimeoutError:
            print("nobody came")
    """
    engine = f"""
        import socket
        from pathlib import Path
        from mars_ray.execution.sandbox import ExecutionSettings, Job, Sandbox
        service = socket.create_server(("", 7001))
        job = Job({{}}, ("python", "-c", {textwrap.dedent(job)!r}), 60)
        Sandbox(ExecutionSettings()).execute(job, Path("{tmp_path}/job"), lambda _: not Path("done").exists())
    """
    for name, code in {"engine.py": engine, "neighbour.py": neighbour}.items():
        (tmp_path / name).write_text(textwrap.dedent(code))
    script = f"""
        set -e
        mount -t tmpfs run /run; ip netns add other; ip link add here type veth peer there netns other
        ip link set lo up; ip addr add 192.0.2.1/24 dev here; ip link set here up
        ip -n other addr add 192.0.2.2/24 dev there; ip -n other link set there up
        {" ".join(on("docker"))} {sys.executable} engine.py &
        trap 'touch done; wait' EXIT
        ip netns exec other timeout 30 {sys.executable} neighbour.py
    """
    seen = subprocess.check_output(
        ["unshare", "--net", "--mount", "sh", "-c", script], cwd=tmp_path, text=True
    )
    assert seen == "0 111\nnobody came\n"  # the machine's own service answers, and the job's port refuses


@pytest.mark.parametrize("kind", ["closed"], indirect=True)
def test_a_machine_with_no_containment_is_refused_and_the_opt_in_that_it_names_works(make):
    with pytest.raises(
        InputError, match=r"landlock: the kernel lacks it.*execution\.sandbox=none"
    ) as refusal:
        make()
    assert "Install" not in str(refusal.value)
    assert make(sandbox="none").prints("print('ran')") == "ran"


@pytest.mark.parametrize("kind", ["gvisor"], indirect=True)
def test_bubblewrap_is_advised_where_it_would_work(make, tmp_path, monkeypatch):
    (tmp_path / "mount").symlink_to(shutil.which("mount"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="Install bubblewrap") as refusal:
        make()
    assert "sandbox=none" not in str(refusal.value)


TRAINING = """
import os, subprocess, sys
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

def train(rank):
    distributed.init_process_group("gloo", rank=rank, world_size=2)
    torch.manual_seed(0)
    x = torch.randn(64, 400_000)  # 100 MB, which a loader's workers pass through shared memory
    data = TensorDataset(x, 3 * x[:, :1])
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    for x, y in list(DataLoader(data, 8, sampler=DistributedSampler(data), num_workers=1)) * 10:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[:, :1]), y).backward()
        optimizer.step()
    distributed.all_reduce(total := model.module.weight.detach().clone())
    distributed.destroy_process_group()
    if rank == 0:
        print(f"{total.item():.1f}")

if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    elif START:
        subprocess.run([*START.split(), "--nproc-per-node", "2", "main.py"], check=True)
    else:
        torch.multiprocessing.spawn(train, nprocs=2)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("bubblewrap", "torchrun --standalone"),
        ("landlock", "torchrun"),
        ("docker", "torchrun --standalone"),
        ("docker", ""),
        ("sysbox", "torchrun"),
        ("gvisor", "python -m torch.distributed.run --standalone"),
    ],
    indirect=["kind"],
)
def test_two_processes_train_one_model_over_gloo(make, torch_python, start):
    assert make(python=torch_python).prints(f"START = {start!r}{TRAINING}", seconds=150) == "6.0"
