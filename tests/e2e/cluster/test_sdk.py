"""The Python SDK's own calls."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import muster as sdk
import pytest
from harness import FOREVER, PATIENCE, PYTHON, ROOT, User, eventually, gate, kill
from images import make_wheel

DRIVER = r"""
import json, muster
from helpers import twice
import tools.text

def make(offset):
    def train(x):
        import late
        return json.dumps([twice(x) + offset, tools.text.WORD, late.WORD]), '$HOME `id` \\n\\\\'
    return train

job = muster.Client().submit(make(1), args=[20], hold=True)
for name in ["helpers.py", "late.py", "tools/text.py"]:
    open(name, "w").write("raise SystemExit('edited')")
job.release()
assert job.result() == ('[41, "packaged", "late"]', '$HOME `id` \\n\\\\')
"""


def write_modules(user):
    user.write("helpers.py", "from factors import TWO\ndef twice(x): return TWO * x\n")
    user.write("factors.py", "TWO = 2\n")
    user.write("late.py", "WORD = 'late'\n")
    user.write("tools/__init__.py", "")
    user.write("tools/word.txt", "packaged")
    user.write(
        "tools/text.py", "import pathlib\nWORD = pathlib.Path(__file__).with_name('word.txt').read_text()"
    )


@pytest.mark.parametrize("shared", [False, True])
def test_the_code_that_runs_is_the_code_that_was_submitted(user, unshared_cluster, shared):
    user("up") if shared else unshared_cluster()
    write_modules(user)
    user.write(".musterignore", "*.py\n")
    user.python(DRIVER)
    assert user.json("show", 1)["state"] == "SUCCEEDED"


def test_the_same_holds_from_a_notebook_and_a_traceback_has_its_lines(unshared_cluster):
    user = unshared_cluster()
    write_modules(user)
    cells = [
        DRIVER,
        "def fail():\n    return {}['absent key']",
        "muster.Client().submit(fail).result()",
        "job",
    ]
    outputs = user.notebook(cells)
    assert outputs[2][0]["ename"] == "KeyError"
    assert "    return {}['absent key']" in "".join(outputs[2][0]["traceback"])
    assert ">SUCCEEDED</td>" in outputs[3][0]["data"]["text/html"]


def test_a_scripts_classes_and_helpers_work_on_the_node_as_they_do_here(unshared_cluster):
    user = unshared_cluster()
    user.write(
        "reader.py", "import pathlib\ndef read(): return pathlib.Path(__file__).with_name('word').read_text()"
    )
    user.write("word", "beside")
    code = """
        import collections, functools, multiprocessing, muster, reader
        Pair = collections.namedtuple("Pair", "a b")

        class Diverged(Exception):
            def __init__(self, step):
                super().__init__(f"at step {step}")

        @functools.lru_cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def pair(n):
            return Pair(n, fibonacci(n))

        async def main(method):
            if not method:
                raise Diverged(5)
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(pair, [50])[0], reader.read()

        for method in ["fork", "spawn", ""]:
            try:
                print(*muster.Client().submit(main, args=[method]).result())
            except Diverged as error:
                print(error)
    """
    assert user.python(code).splitlines() == [*2 * ["Pair(a=50, b=12586269025) beside"], "at step 5"]


def test_another_python_runs_source_or_says_why_not(client, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(shutil.which("pypy3"))
    other = {"PATH": f"{tmp_path}/bin"}

    def alone(words, end="$`\\"):
        import sys

        return f"""{sys.implementation.name} {words["a"]}
        {end}"""

    assert client.submit(alone, args=[{"a": 1}], env=other).result() == "pypy 1\n        $`\\"
    with pytest.raises(
        sdk.PythonMismatch, match=r"comes from cpython 3\.\d+, but .* on node-0 is pypy 3\.\d+"
    ):
        client.submit(lambda: alone({}), env=other).result()


def test_the_first_exception_comes_back_with_its_traceback(client):
    class Diverged(ValueError):
        pass

    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def train(error):
        if os.environ["RANK"] == "3":
            raise error(*["lo", "ss"][: 1 + (error is Odd)])
        time.sleep(600)

    with pytest.raises(Diverged, match="lo") as caught:
        client.submit(train, args=[Diverged], nodes=2, procs=2).result()
    assert "on node-1 (node-1)" in str(caught.value.__cause__)
    assert "raise error(" in str(caught.value.__cause__)
    with pytest.raises(sdk.JobFailed, match="Odd: loss"):
        client.submit(train, args=[Odd], procs=4).result()
    assert client.submit(print).result() is None
    with pytest.raises(sdk.JobFailed, match="exited with code 3"):
        client.submit(sys.exit, args=[3]).result()
    with pytest.raises(sdk.JobFailed, match="killed by SIGABRT"):
        client.submit(os.abort).result()
    with pytest.raises(TypeError, match="cannot pickle"):
        client.submit(threading.Lock).result()


def test_a_ddp_model_lets_go_of_its_group_last(client):
    """In the other order PyTorch deadlocks, now and then."""

    def train():
        import weakref

        # Imported later, by the model, it would hold the group for good.
        import torch._dynamo

        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        freed = []
        for name in "process_group", "reducer":
            weakref.finalize(getattr(model, name), freed.append, name)
        torch.distributed.destroy_process_group()
        del model
        return freed

    assert client.submit(train).result(PATIENCE) == ["reducer", "process_group"]


def test_a_function_that_returns_is_not_aborted_by_threads_of_gloo(client):
    def train():
        import torch.distributed as dist
        import torch.nn

        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        # As on a busy node, they lag: they get the CPU and the GIL only while this thread waits.
        cpus = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, cpus)
        names = Path("/proc/self/task").glob("*/comm")
        threads = [int(path.parent.name) for path in names if "pt_gloo" in path.read_text()]
        for thread in threads:
            os.sched_setaffinity(thread, cpus)
            os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
        sys.setswitchinterval(10)
        assert threads

        def last_step():
            model(torch.ones(1)).backward()
            dist.barrier()
            sum(range(3_000_000))

        # Saving a value would give them a chance, so there is none.
        for _ in range(3):
            last_step()

    for job in [client.submit(train) for _ in range(3)]:
        assert job.result(PATIENCE) is None


def test_mistakes_are_refused_before_a_job_exists(client, muster):
    muster.write("job.yaml", "command: [x]\nmem: 3X\n")
    muster.write("job.sh", "#!/bin/sh\n#SBATCH --nodefile=/etc/passwd\ntrue\n")
    for work, options, words in [
        (print, {"gpsu": 1}, "^unknown key 'gpsu'\nhint: did you mean 'gpus'"),
        (print, {"args": {"lr": 1}}, "args is a list"),
        (print, {"nodes": 9}, "job not submitted"),
        (print, {"args": [threading.Lock()]}, "an argument of print cannot be sent"),
        (print, {"packages": ["--index-url=x"]}, "is not a package"),
        (print, {"runtime": "troch"}, "did you mean 'torch'"),
        (print, {"env": {"A": object()}}, "cannot have a object"),
        (lambda lr: lr, {"kwargs": {"rate": 1}}, "missing a required argument: 'lr'"),
        ("job.yaml", {}, "job.yaml:2: mem: '3X' is not a size"),
        ("absent.yaml", {}, "there is no file"),
        (Path("job.sh"), {}, "the scheduler cannot read that"),
        (0.5, {}, "without calling it"),
    ]:
        with pytest.raises(sdk.InvalidJob, match=words):
            client.submit(work, **options)
    assert client.jobs(all=True) == []
    with pytest.raises(sdk.NotFound):
        client.job(7)


def test_commands_scripts_and_specs_are_read_as_the_command_reads_them(client, muster):
    script = muster.write("job.sh", "\ufeff#!/bin/sh\r\n#MUSTER --nodes 3 -J named\r\necho $1 $RANK\r\n")
    assert client.dry_run(script, args=["a"], nodes=2) == muster.json(
        "submit", "--dry-run", "--nodes", 2, script, "a"
    )
    assert sorted(client.submit(script, args=["é"], nodes=2).logs(follow=True)) == [
        "[node-0] é 0",
        "[node-1] é 1",
    ]
    assert list(client.submit(["echo", "$HOME", 1]).logs(True, prefix=False)) == ["$HOME 1"]
    assert client.submit("exit 3").wait().exit_code == 3
    job = client.submit({"command": "true", "roles": [{"name": "a", "gpus": 2}, {"name": "b"}]}, hold=True)
    assert [(replica.name, replica.state) for replica in job.replicas] == [
        ("a-0", "PENDING"),
        ("b-0", "PENDING"),
    ]
    with pytest.raises(TimeoutError, match="held until"):
        job.wait(0.05)
    with pytest.warns(sdk.MusterWarning, match="trains alone") as warned:
        client.dry_run("torchrun --standalone x.py", nodes=2)
    assert warned[0].filename == __file__
    keyed = [client.submit("true", request_key="once") for _ in range(2)]
    assert keyed[0] == keyed[1] == client.jobs(all=True)[-1]
    job.delete()
    assert job not in client.jobs(all=True)
    array = client.submit(lambda: os.environ["MUSTER_ARRAY_INDEX"], array=range(3))
    assert client.job(f"{array.id}_2").result() == "2"


def test_logs_follow_through_a_restart_of_the_job_and_of_the_scheduler(user, sdk_as):
    cluster = user.json("up")
    code = rf"printf '1%%\r\033[1m100%%\n'; {gate('go')}; printf end$MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 1 ]"
    job = sdk_as(user).submit(code, max_restarts=1)
    lines = job.logs(follow=True, prefix=False)
    assert next(lines) == "100%"
    kill(cluster["scheduler"]["pid"])
    with pytest.raises(TimeoutError):
        job.wait(0.05)
    user.touch("go")
    user.start("up")
    assert [(line, line.attempt) for line in lines] == [("end0", 0), ("100%", 1), ("end1", 1)]
    assert list(job.logs(attempt=0, tail=1)) == ["[node-0] end0"]


def test_a_timeout_holds_against_a_frozen_scheduler(client, muster, monkeypatch):
    # So that only the caller's timeout can end the wait.
    monkeypatch.setattr(sdk._api, "ANSWER_TIMEOUT_S", 86400)
    job = client.submit(FOREVER)
    os.kill(muster.cluster["scheduler"]["pid"], signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        try:
            assert "timed out" in str(pool.submit(job.wait, 0.05).exception(PATIENCE))
        finally:
            os.kill(muster.cluster["scheduler"]["pid"], signal.SIGCONT)


def test_long_transfers_show_progress(client, monkeypatch, capsys):
    monkeypatch.setattr(sdk._progress, "SILENT_S", 0)
    monkeypatch.setattr(sdk._progress, "INTERVAL_S", 0)
    job = client.submit(
        lambda data: Path(os.environ["MUSTER_OUTPUT_DIR"], "model").write_bytes(data),
        args=[os.urandom(5 << 20)],
    )
    assert re.search(r"sending the function: [1-4]\.\d MiB of 5\.\d MiB", capsys.readouterr().err)
    job.wait(check=True).pull()
    assert capsys.readouterr().err.splitlines() == [
        f"fetching: {done}.0 MiB of 5.0 MiB" for done in (2, 4, 5)
    ]


def test_a_jobs_words_stay_text_in_tables(client):
    job = client.submit(FOREVER, name="<img src=x>$a$").wait(until="running")
    for shown in [job._repr_html_(), client.jobs()._repr_html_()]:
        assert "&lt;img src=x&gt;$a$" in shown
        assert "<img" not in shown
    assert repr(client.nodes()).splitlines()[1].split() == ["node-0", "READY", "1/8", "4", "1"]
    job.cancel()
    with pytest.raises(sdk.JobFailed, match="was cancelled"):
        job.result()


def test_from_outside_files_travel_both_ways_and_the_token_pins_the_scheduler(muster, sdk_as, monkeypatch):
    address = muster.cluster["scheduler"]["url"].removeprefix("https://")
    token = muster.token()
    muster("login", address, env={"MUSTER_TOKEN": token})
    muster.env |= {"MUSTER_DIR": "", "PRIVATE": "stays"}
    client = sdk_as(muster)
    muster.env["MUSTER_DIR"] = str(muster.dir)

    def train(data):
        Path(os.environ["MUSTER_CHECKPOINT_DIR"], "step").write_text("7")
        sdk.checkpoint()
        Path(os.environ["MUSTER_OUTPUT_DIR"], "model").write_bytes(data)
        return data[::-1], os.environ.get("PRIVATE")

    data = os.urandom(9 << 20)
    job = client.submit(train, args=[data])
    assert job.result() == (data[::-1], None)
    assert job.info()["output_tree"]
    assert [path.read_bytes() for path in job.pull().iterdir()] == [data]
    assert (job.pull("got", checkpoint=True) / "step").read_text() == "7"
    with pytest.raises(sdk.MusterError, match="is not this cluster's scheduler"):
        sdk.Client(address, f"mst_{'0' * 32}_{token[-32:]}").nodes()
    monkeypatch.setenv("MUSTER_ADDR", address)
    with pytest.raises(sdk.MusterError, match="there is no token"):
        sdk.Client()


def test_packages_add_to_the_jobs_python(client, muster):
    make_wheel(muster.home / "wheels", "extra", {"extra.py": "WORD = 'added'\n"})

    def look():
        import extra
        import numpy

        return extra.WORD, numpy.ones(2)

    word, array = client.submit(
        look, packages=["extra"], env={"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": muster.home / "wheels"}
    ).result()
    assert (word, array.sum()) == ("added", 2)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_it_installs_into_a_clean_environment_and_trains_from_there(user, source):
    def run(*command):
        subprocess.run(command, check=True, cwd=user.home, timeout=PATIENCE)

    shutil.copytree(ROOT / "python", user.home / "repository/python")
    wanted = f"git+file://{user.home}/repository#subdirectory=python"
    if source == "wheel":
        run(PYTHON, "-m", "pip", "wheel", "--quiet", "--no-deps", "repository/python")
        (wanted,) = user.home.glob("muster_sdk-*-py3-none-any.whl")
    else:
        run(
            "sh",
            "-ec",
            "cd repository; git init -q; git add .; git -c user.name=t -c user.email=t commit -qm t",
        )
    run(PYTHON, "-m", "venv", "clean")
    run("clean/bin/pip", "install", "--quiet", wanted)
    code = f"""
        import muster

        def train():
            import torch, torch.distributed as dist
            dist.init_process_group("gloo")
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
            for _ in range(100):
                x = torch.randn(32, 1)
                optimizer.zero_grad()
                (model(x) - 3 * x).square().mean().backward()
                optimizer.step()
            dist.barrier()
            return round(model.module.weight.item(), 2), dist.get_world_size()

        with muster.local_cluster(nodes=2) as cluster:
            job = muster.Client().submit(train, nodes=2, env={{"PATH": "{Path(PYTHON).parent}"}})
            print(muster.__version__, *job.result(), cluster.dir)
    """
    version, slope, world, directory = user.python(code, program=user.home / "clean/bin/python").split()
    assert (version, slope, world) == (user("--version").stdout.split()[1], "3.0", "2")
    eventually(lambda: not os.path.exists(directory))


def test_changes_end_with_the_job(muster):
    muster.python("""
import muster
job = muster.Client().submit(["true"])
assert [info["state"] for info in job.changes()][-1] == "SUCCEEDED"
assert len(list(job.changes())) == 1
""")


def test_a_login_is_remembered_for_the_sdk_and_the_command(muster, sdk_as):
    url, token = muster.cluster["scheduler"]["url"], muster.token("--user", "user2")
    laptop = User(muster.home / "laptop")
    laptop.home.mkdir()
    del laptop.env["MUSTER_DIR"]
    sdk_as(laptop)
    file = laptop.home / ".config/muster/context.yaml"
    with pytest.raises(sdk.MusterError):
        sdk.login(url, token[:-4] + "0000")
    assert not file.exists()
    sdk.login(url, token, name="lab")
    assert file.stat().st_mode & 0o077 == 0
    assert len(sdk.Client().nodes()) == len(laptop.json("nodes")) == 4
