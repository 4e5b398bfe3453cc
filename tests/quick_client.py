"""A plain HTTP client for ModelServer. Importing litellm would add seconds to tests that are not about it."""

import asyncio
import json
import threading
import urllib.error
import urllib.request
from concurrent.futures import Future

from mars_ray.llm.model import Fault, Price, Prompt, Reply

PRICE = Price(2e-6, 10e-6, 4000)


class QuickClient:
    def __init__(self, settings):
        self.url = f"{settings.api_base}/chat/completions"

    def price(self, name):
        return PRICE

    async def ping(self, name):
        return await self.complete(None, Prompt("", "Reply with OK."))

    async def complete(self, request, prompt):
        future = Future()  # a thread for each call, since a test may hold any number of them unanswered
        threading.Thread(target=lambda: future.set_result(self._post(prompt)), daemon=True).start()
        return await asyncio.wrap_future(future)

    def _post(self, prompt):
        messages = [{"role": "system", "content": prompt.stable}, {"role": "user", "content": prompt.request}]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            body = json.load(opener.open(self.url, json.dumps({"messages": messages}).encode()))
        except OSError as error:
            return Fault("fatal", str(error))
        read, written = body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"]
        usd = read * PRICE.usd_per_input_token + written * PRICE.usd_per_output_token
        return Reply(
            body["choices"][0]["message"]["content"], input_tokens=read, output_tokens=written, usd=usd
        )
