"""The offline model, as slow as a real one.

Use it as llm.client=benchmarks.slow_offline.Model, with scripts/ on PYTHONPATH.
"""

import asyncio

from mars_ray.offline import OfflineModel

SECONDS = 120  # 15 to 30 times the run of an offline solution on a small table


class Model(OfflineModel):
    async def complete(self, call):
        await asyncio.sleep(SECONDS if call.request else 0)
        return await super().complete(call)
