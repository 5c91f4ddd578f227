import pytest
from harness import Gpus


@pytest.fixture
def host(user, join):
    """Adds a node with so many stand-in cards to a cluster that has no others."""
    url = user.json("up", "--config", user.write("s.yaml", ""))["scheduler"]["url"]
    user("node", "drain", "node-0")

    def add(name, count=0, gpus=None, env=None, **config):
        gpus = gpus or Gpus(user.home / name, count)
        gpus.agent = join(
            name, url, env=gpus.env | (env or {}), **({"cpus": 16, "gpu_interval": "50ms"} | config)
        )
        assert gpus.agent.word == "ready"
        return gpus

    return add
