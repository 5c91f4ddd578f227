"""Hosts that pass files to each other, with links to shape, disks to destroy, a bucket and a registry."""

import json
import shutil
import subprocess
from urllib.parse import quote

from conda_forge import conda_package
from harness import UnsharedHosts, eventually
from testbed import ip

HEAD = "10.77.0.1"
ENDPOINT = f"http://{HEAD}:8333"
KEY, SECRET = "lab-key", "lab/secret+1"
CREDENTIALS = f"[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"


class PeerHosts(UnsharedHosts):
    """Each host has its own cache, at the same path."""

    def __init__(self, directory, hosts, config="", agents=""):
        super().__init__(directory, hosts, config.replace("$DIR", str(directory)))
        self.agents = agents
        self.servers = {}
        (directory / "cache").mkdir()
        (directory / "credentials").write_text(CREDENTIALS)
        (directory / "registries.conf").write_text(
            f'[[registry]]\nlocation = "{HEAD}:5000"\ninsecure = true\n'
        )
        self.user.prefix = self.within("scheduler")

    def __exit__(self, *details):
        for name in list(self.servers):
            self.stop_server(name)
        for child in self.user.children:
            child.kill()
            child.wait()
        super().__exit__(*details)

    def agent_config(self, host):
        return f"{super().agent_config(host)}cache_dir: {self.dir}/cache\n{self.agents}\n"

    def boot_script(self, name):
        steps = [
            super().boot_script(name),
            f"mkdir -p {self.cache(name)}",
            f"mount --bind {self.cache(name)} {self.dir}/cache",
            # Jobs could otherwise read the submitter's files where they lie.
            f"mount -t tmpfs none {self.user.home}",
            f"export CONTAINERS_REGISTRIES_CONF={self.dir}/registries.conf",
        ]
        return "; ".join(steps)

    def cache(self, host):
        return self.dir / f"cache-{host}"

    def within(self, name):
        return ["nsenter", f"--net=/run/netns/{self.namespace(name)}"]

    def shape(self, megabits, names=None):
        """Limits each link in both directions. The scheduler's is limited only in what it sends.

        Packets wait in the kernel's default queue for a network card.
        """
        limit = f"root handle 1: tbf rate {megabits}mbit burst 256kb latency 50ms"
        for name in names or ["scheduler", *self.hosts]:
            ends = (
                [("scheduler", "bridge0")]
                if name == "scheduler"
                else [("scheduler", f"to-{name}"), (name, f"eth{name[1:]}")]
            )
            for place, device in ends:
                replace = ["tc", "-n", self.namespace(place), "qdisc", "replace", "dev", device]
                for queue in [limit, "parent 1:1 handle 2: pfifo_fast"]:
                    subprocess.run([*replace, *queue.split()], check=True)

    def isolate(self):
        """The hosts then reach only the scheduler's."""
        for host in self.hosts:
            ip("-n", self.namespace("scheduler"), f"link set to-{host} type bridge_slave isolated on")

    def traffic(self, name):
        """The bytes that it has received and sent so far."""
        device = "bridge0" if name == "scheduler" else f"eth{name[1:]}"
        shown = subprocess.check_output(
            ["ip", "-n", self.namespace(name), "-json", "-stats", "link", "show", device]
        )
        counts = json.loads(shown)[0]["stats64"]
        return counts["rx"]["bytes"], counts["tx"]["bytes"]

    def destroy(self, host):
        self.power_off(host)
        shutil.rmtree(self.dir / host)
        shutil.rmtree(self.cache(host))

    def replace(self, host):
        """Brings a destroyed host back, with an empty disk."""
        eventually(lambda: self.user("node", "remove", host, status=None).returncode == 0)
        self.start(host)

    def store_files_in(self, lines):
        path = self.dir / "scheduler.yaml"
        kept = [line for line in path.read_text().splitlines() if not line.startswith(("file_store:", "s3:"))]
        path.write_text("\n".join([*kept, lines.replace("$DIR", str(self.dir)), ""]))

    def serve(self, name, command, port):
        """Runs a server on the scheduler's host, and waits until it listens."""
        with (self.dir / f"{name}.out").open("a") as log:
            self.servers[name] = subprocess.Popen(
                [*self.within("scheduler"), *command], stdout=log, stderr=log, cwd=self.dir
            )
        probe = [*self.within("scheduler"), "ss", "-Hltn", f"sport = {port}"]
        eventually(lambda: subprocess.check_output(probe))

    def stop_server(self, name):
        server = self.servers.pop(name)
        server.kill()
        server.wait()

    def start_bucket(self):
        self.serve("bucket", bucket_command(self.dir), 8333)
        make_bucket(self.within("scheduler"))

    def put_object(self, key, content):
        call_bucket(self.within("scheduler"), "PUT", f"/lab/{quote(key)}", content).check_returncode()

    def start_registry(self):
        config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": f"{self.dir}/registry"}},
            "http": {"addr": f"{HEAD}:5000"},
        }
        (self.dir / "registry.yml").write_text(json.dumps(config))
        self.serve("registry", ["docker-registry", "serve", "registry.yml"], 5000)

    def push_image(self, archive, name):
        copy = ["skopeo", "copy", "-q", "--dest-tls-verify=false", f"docker-archive:{archive}"]
        subprocess.run([*self.within("scheduler"), *copy, f"docker://{HEAD}:5000/{name}"], check=True)
        return f"{HEAD}:5000/{name}"


def bucket_config(credentials="$DIR/credentials"):
    return f"file_store: s3://lab/files\ns3: {{endpoint: '{ENDPOINT}', credentials_file: {credentials}}}\n"


def bucket_command(directory):
    """SeaweedFS, for a network namespace that leads nowhere else."""
    weed = conda_package("seaweedfs") / "bin" / "weed"
    account = {
        "name": "lab",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (directory / "bucket").mkdir(exist_ok=True)
    (directory / "bucket/accounts.json").write_text(json.dumps({"identities": [account]}))
    options = [
        "-dir=/tmp",
        f"-ip={HEAD}",
        "-volume.max=100",
        "-master.volumeSizeLimitMB=512",
        "-master.telemetry=false",
    ]
    # Its sockets have fixed names in /tmp.
    own_tmp = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /tmp; exec "$@"', directory / "bucket"]
    return [*own_tmp, weed, "server", *options, "-s3", "-s3.config=/tmp/accounts.json"]


def call_bucket(prefix, method, path, content=b""):
    """With curl's signature, so that Muster's has no part in it."""
    signing = [
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--user",
        f"{KEY}:{SECRET}",
        "-H",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
    ]
    body = ["-H", "content-type: application/octet-stream", "--data-binary", "@-"] if content else []
    command = [*prefix, "curl", "-sf", "--noproxy", "*", "-X", method, *signing, *body, ENDPOINT + path]
    return subprocess.run(command, input=content, capture_output=True)


def make_bucket(prefix):
    def takes_objects():
        call_bucket(prefix, "PUT", "/lab")
        return call_bucket(prefix, "PUT", "/lab/ready", b"yes").returncode == 0

    eventually(takes_objects)
