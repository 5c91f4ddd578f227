"""A hub without a proxy, which starts users' servers with batchspawner and notes where they listen."""

from pathlib import Path

import batchspawner  # noqa: F401
from jupyterhub.proxy import Proxy


class NoProxy(Proxy):
    should_start = False

    async def add_route(self, routespec, target, data):
        if "user" in data:
            Path("server").write_text(target + routespec)

    async def delete_route(self, routespec):
        pass

    async def get_all_routes(self):
        return {}


c = get_config()  # noqa: F821
c.JupyterHub.proxy_class = NoProxy
c.JupyterHub.hub_ip = "10.77.0.10"
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allowed_users = {"root"}
c.JupyterHub.spawner_class = "batchspawner.SlurmSpawner"
c.JupyterHub.services = [{"name": "test", "api_token": "0123456789abcdef"}]
c.JupyterHub.load_roles = [
    {"name": "test", "services": ["test"], "scopes": ["admin:users", "admin:servers", "access:servers"]}
]
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0}
c.SlurmSpawner.exec_prefix = ""
c.Spawner.pre_spawn_hook = lambda spawner: setattr(spawner, "req_homedir", str(Path.cwd()))
c.Spawner.env_keep = ["PATH", "MUSTER_DIR"]
c.Spawner.environment = {
    "HOME": str(Path.cwd()),
    "JUPYTERHUB_SINGLEUSER_APP": "jupyter_server.serverapp.ServerApp",
}
c.Spawner.args = ["--allow-root"]
c.Spawner.poll_interval = 1
c.Spawner.start_timeout = c.Spawner.http_timeout = 180
