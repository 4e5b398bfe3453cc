import asyncio
import os
import signal
import sys

import pytest
import ray
from loop.test_extending import Diverging, Impatient, assert_pruned
from scripted import ScriptedModel

from mars_ray import api
from mars_ray.cluster.actors import OrderedActor
from mars_ray.cluster.backend import OnRay
from mars_ray.cluster.connection import connected
from mars_ray.config import settings_from
from mars_ray.loop.tree_actor import TreeActor
from mars_ray.settings import ResourceSettings


@pytest.mark.slow
def test_calls_keep_their_order_when_the_actor_is_killed(tmp_path):
    class Scribe:
        def write(self, number):
            with (tmp_path / "written").open("a") as file:
                print(number, file=file)
            if number == 20 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    async def main(scribe):
        waits = [asyncio.ensure_future(scribe(Scribe.write, number)) for number in range(200)]
        await asyncio.sleep(0)
        waits[100].cancel()  # its call still runs
        await waits[-1]

    with connected(ResourceSettings(), f"test-{os.getpid()}"):
        asyncio.run(main(scribe := OrderedActor(Scribe)))
        scribe.close()
    assert list(map(int, (tmp_path / "written").read_text().split())) == [*range(21), *range(20, 200)]


def test_a_job_on_ray_reports_its_progress_and_is_stopped_with_its_log(data, run_dir):
    class Watched(OnRay):
        def tree(self, open_storage, clock):
            return OrderedActor(TreeActor, open_storage, clock, Impatient)

        def model(self, settings):
            return ScriptedModel(author)

    author = Diverging()
    more = "budget.nodes=2", "search.max_in_flight=1", "task.folds=1", "ending.rerun=false"
    ray.cloudpickle.register_pickle_by_value(sys.modules[Impatient.__module__])  # workers cannot import tests
    api.start(
        settings_from(["llm=local", "search=mars", f"task.data={data}", f"run_dir={run_dir}", *more]),
        backend=Watched(),
    )
    assert_pruned(run_dir, author)
