"""Installing with the real uv, from an index on loopback, and using the result in the sandbox."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest
from package_index import wheel

from mars_ray.execution.installer import Installer
from mars_ray.execution.interpreter import inspect
from mars_ray.execution.job import SandboxError
from mars_ray.execution.packages import allowed_names, requested


def test_a_set_is_installed_once_compiled_and_read_only(index, box):
    with ThreadPoolExecutor() as pool:
        (site,) = set(pool.map(box.sandbox.installer.install, [["rdkit", "numpy==99"]] * 3))
    assert Installer.pins(site) == ["helper==1", "rdkit==1"] and list(site.glob("rdkit/__pycache__/*.pyc"))
    code = "import rdkit, helper, numpy; print(rdkit.VERSION, numpy.__version__)"
    assert box.prints(code, site=site) == f"1 {np.__version__}" and not find_spec("helper")
    changes = f"open('{site}/rdkit/__init__.py', 'a')", f"open('{site}/new.py', 'w')"
    assert box.allowed(*changes, site=site) == []
    assert box.allowed(f"open('{site}/rdkit/__init__.py')") == []
    index.close()
    again = Installer(box.sandbox.interpreter)
    assert again.install(["rdkit"]) == again.install(Installer.pins(site)) == site
    assert again.install(["numpy", "pandas"]) is None


def test_torchs_nccl_is_not_overwritten_by_one_for_another_cuda(index):
    for name in ("nvidia_nccl_cu12", "nvidia_nccl_cu13", "nvidia_cudnn_cu13"):
        index.files |= wheel(name, "1")
    index.files |= wheel("timm", "1", "nvidia-nccl-cu13", "nvidia-cudnn-cu13") | wheel(
        "xgboost", "1", "nvidia-nccl-cu12"
    )
    installer = Installer(inspect(None))
    assert [path.name for path in installer.install(["timm", "xgboost"]).glob("*nccl*[0-9]")] == [
        "nvidia_nccl_cu13"
    ]
    assert (installer.install(["xgboost"]) / "nvidia_nccl_cu12").is_dir()


def test_a_failure_blames_the_request_or_the_machine(index):
    installer = Installer(inspect(None))
    for request, reason in (("rdkit==2", "numpy"), ("gensim", "wheel"), ("librosa", "librosa")):
        with pytest.raises(ValueError, match=f"No wheels fit.*{reason}"):
            installer.install([request])
    with pytest.raises(ValueError, match="no address"):
        installer.install([f"rdkit @ http://127.0.0.1:{index.server_port}/squatter-1-py3-none-any.whl"])
    assert "squatter" not in index.asked
    index.close()
    with pytest.raises(SandboxError) as caught:
        installer.install(["rdkit"])
    assert "127.0.0.1" not in str(caught.value)


def test_what_a_solution_may_ask_for():
    allowed = allowed_names(["My_Own"])
    text = "\ufeffScikit_Learn>=1  # a note\n\nmy.own\nrdkit==1 \\\n --hash=sha256:0\n"
    assert requested(text, allowed) == ["Scikit_Learn>=1", "my.own", "rdkit==1"]
    assert requested("-e .\nsquatter==2\nrdkit", allowed, own="-e .\nsquatter") == ["rdkit", "squatter==2"]
    for line in (
        "squatter",
        "-r more.txt",
        "--index-url http://x",
        "rdkit @ http://x/a.whl",
        "./rdkit",
        "rdkit.whl",
    ):
        with pytest.raises(ValueError, match=r"requirements\.txt (names|has)"):
            requested(line, allowed)


def test_a_crash_names_the_weights_that_it_lacked(box):
    code = """
        from huggingface_hub import hf_hub_download
        try:
            hf_hub_download("someone/model", "config.json")
        except OSError as error:
            raise RuntimeError("cannot load") from error
    """
    assert box.run(code).log.strip().endswith("The weights of someone/model were not fetched: list that id.")


def test_the_users_variables_reach_a_job(make):
    assert make(env={"NLTK_DATA": "/data"}).prints("import os; print(os.environ['NLTK_DATA'])") == "/data"
