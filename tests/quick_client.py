"""A plain HTTP client for ModelServer. Importing litellm would add seconds to tests that are not about it."""

import json
import urllib.request

from mars_ray.llm.model import Fault, Price, Reply, Usage
from mars_ray.threads import in_thread


class QuickClient:
    def __init__(self, settings):
        self.url = f"{settings.api_base}/chat/completions"

    async def price(self, name):
        return Price(2e-6, 10e-6, 4000)

    async def complete(self, call):
        return await in_thread(self._post, call)  # a test may hold any number of calls unanswered

    def _post(self, call):
        messages = [{"role": message.role, "content": message.text} for message in call.messages]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            body = json.load(opener.open(self.url, json.dumps({"messages": messages}).encode()))
        except OSError as error:
            return Fault("fatal", str(error))
        usage = Usage(body["usage"]["prompt_tokens"], 0, body["usage"]["completion_tokens"])
        return Reply(body["choices"][0]["message"]["content"], usage)
