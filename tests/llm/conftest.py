import pytest

from mars_ray.llm.routes import KEY_VARIABLES


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    for provider, variable in KEY_VARIABLES.items():
        monkeypatch.setenv(variable, f"secret-of-{provider}")
    monkeypatch.setenv("CLOUD_KEY", "secret-of-a-cloud")
