import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from mars_ray.execution.machine import Machine, in_common
from mars_ray.execution.probe import probe

both = pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)


@both
def test_the_probe_reports_the_solutions_environment(make, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (site,) = (tmp_path / "env/lib").glob("*/site-packages")
    for name, needs in {"Torch": "", "my_nets": "torch>=2", "web": 'numpy; extra == "x"'}.items():
        (site / f"{name}-1.0.dist-info").mkdir()
        (site / f"{name}-1.0.dist-info/METADATA").write_text(
            f"Name: {name}\nVersion: 1.0\nRequires-Dist: {needs}\n"
        )
    (site / "torch.py").write_text("raise AssertionError('not compiled with CUDA')")
    box = make(python=(python := tmp_path / "env/bin/python"))

    machine = probe(box.sandbox, box.scratch, (), installs=False)
    assert machine.packages == {"torch": "1.0", "my-nets": "1.0"}
    assert (machine.sandbox, machine.python, machine.gpu_problem) == (box.kind, sys.version.split()[0], None)
    assert machine.trials == {"processes": "", "loopback": ""}
    (warning,) = machine.warnings(slots=0)
    subprocess.run([python, *warning.split("`")[1].split()], check=True)
    machine = probe(box.sandbox, box.scratch, ("99",), installs=False)
    assert machine.gpu_packages == machine.warnings(slots=0) == []
    assert "torch: on GPU 99, AssertionError: not compiled with CUDA" in machine.gpu_problem
    assert "execution.python" in machine.gpu_problem
    assert list(box.scratch.iterdir()) == []


@pytest.mark.parametrize("kind", ["bubblewrap"], indirect=True)
def test_an_index_works_until_it_stops_answering(box, index):
    assert probe(box.sandbox, box.scratch, (), installs=True).works("index") and index.asked == ["tqdm"]
    index.close()
    machine = probe(box.sandbox, box.scratch, (), installs=True)
    assert "Connection refused" in machine.trials["index"] and "127.0.0.1" not in machine.trials["index"]


@pytest.mark.parametrize("kind", ["bubblewrap"], indirect=True)
def test_data_on_another_file_system_must_fit_in_scratch(box, tmp_path):
    def warned(folder):
        with open(Path(folder, "huge"), "w") as file:
            file.truncate(10**13)  # sparse
        machine = probe(box.sandbox, box.scratch, (), installs=False, data=[Path(folder)])
        return "cannot hold the data" in str(machine.warnings(1))

    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as far,
        tempfile.TemporaryDirectory(dir=tmp_path) as near,
    ):
        assert warned(far) and not warned(near)


def test_only_what_works_on_every_machine_is_in_common():
    usual = {"name": "m", "sandbox": "none", "python": "3.11", "packages": {}, "cpus": 1, "memory": 1}
    one = Machine(**usual, trials={"Triton": "no gcc", "index": ""}, gpu_packages=["torch", "jax"], scratch=9)
    other = Machine(
        **usual, trials={"Triton": "", "index": ""}, gpu_packages=["jax"], shared_memory=5, scratch=7
    )
    for machines in ([one, other], [other, one]):
        common = in_common(machines)
        assert common.fails("Triton") and common.works("index") and common.gpu_packages == ["jax"]
        assert (common.shared_memory, common.scratch) == (5, 7)
