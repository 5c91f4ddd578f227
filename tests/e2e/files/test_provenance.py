"""What a job was made from, and running it again."""

import csv
import json
import re
import shutil
import time

import pytest
from harness import PYTHON, eventually
from images import Registry, make_image, make_wheel
from pulling import said

TRAINING = """import sys, torch, schedule, settings
torch.manual_seed(0)
model, x = torch.nn.Linear(4, 1), torch.randn(32, 4)
optimizer = torch.optim.SGD(model.parameters(), schedule.RATE * float(sys.argv[2]))
for step in range(settings.STEPS):
    optimizer.zero_grad()
    loss = (model(x) - x.sum(1, True)).square().mean()
    loss.backward()
    optimizer.step()
    print(f"step={step} loss={loss.item()}")
open("weights", "wb").write(model.weight.detach().numpy().tobytes())
"""


def git(user, *args):
    return user(
        "-c", "user.name=test", "-c", "user.email=test@example.org", *args, program=shutil.which("git")
    ).stdout.strip()


def finished(user, *args, **options):
    job = user(*args, **options).stdout.strip()
    user("wait", job)
    return job


def pulled(user, job, name, *options):
    user("pull", *options, job, user.outside(f"pulled-{job}"))
    return (user.outside(f"pulled-{job}") / name).read_bytes()


@pytest.fixture(params=["unshared", "shared"])
def project(request, user):
    if request.param == "unshared":
        user.up_unshared()
    else:
        user("up")
        user.enter_project()
    return user


def test_a_rerun_gives_the_same_weights_after_the_directory_and_the_index_have_changed(project):
    user, index = project, project.outside("index")
    make_wheel(index, "rates", {"rates.py": "RATE = 0.1"})
    make_wheel(index, "schedule", {"schedule.py": "from rates import RATE"}, requires=["rates"])
    user.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}
    user.write("train.py", TRAINING)
    user.write("settings.py", "# Of the training.\nSTEPS = 5\n")
    git(user, "init", "-b", "work")
    git(user, "add", ".")
    git(user, "commit", "-m", "Start")
    command = ["python", "train.py", "--scale"]
    first = finished(user, "submit", "--package", "schedule", "--", *command, "1")
    shown = user.json("show", first)
    assert shown["name"] == "train.py"
    assert shown["provenance"]["git"] == {
        "commit": git(user, "rev-parse", "HEAD"),
        "branch": "work",
        "dirty": False,
    }
    assert shown["provenance"]["packages"].items() >= {"rates": "1.0", "schedule": "1.0"}.items()
    assert "torch" in shown["provenance"]["packages"]
    weights = (
        pulled(user, first, "weights") if shown["spec"]["snapshot"] else (user.home / "weights").read_bytes()
    )
    (user.home / "weights").unlink(missing_ok=True)

    user.write("settings.py", "# Of the training.\nSTEPS = 7\n")
    make_wheel(index, "rates", {"rates.py": "RATE = 0.2"}, version="2.0")
    # As on a node that has never run it.
    for cache in list(user.dir.rglob("pyvenv.cfg")):
        shutil.rmtree(cache.parent)
    same = finished(user, "rerun", first)
    assert pulled(user, same, "weights") == weights
    assert list(user.json("diff", first, same).values()) == [[]] * 5
    assert b"STEPS = 5" in pulled(user, first, "settings.py", "--code")

    other = finished(
        user, "rerun", first, "--sync", "-e", "NOTE=new", "--package", "rates==2.0", "--", *command, "0.3"
    )
    assert pulled(user, other, "weights") != weights
    diff = user.json("diff", first, other)
    assert [change["name"] for change in diff["spec"]] == ["command", "commit", "packages"]
    assert diff["variables"] == [{"name": "NOTE", "before": None, "after": "new"}]
    assert diff["packages"] == [{"name": "rates", "before": "1.0", "after": "2.0"}]
    [file] = diff["code"]
    assert file["patch"].endswith("@@ -1,2 +1,2 @@\n # Of the training.\n-STEPS = 5\n+STEPS = 7\n")
    rows = list(csv.DictReader(user("compare", "--csv", first, other).stdout.splitlines()))
    assert [(row["option scale"], row["$NOTE"], row["step"]) for row in rows] == [
        ("1", "", "4"),
        ("0.3", "new", "6"),
    ]


@pytest.mark.parametrize("way", ["command", "sdk"])
def test_on_a_shared_path_large_and_ignored_files_are_named_and_taken_as_they_are(muster, sdk_as, way):
    muster.enter_project()
    files = {
        "small": "old\n",
        "data/large": "1" * (1 << 20),
        "hidden/note": "old\n",
        ".gitignore": "hidden\n",
    }
    for name, text in files.items():
        muster.write(name, text)
    code = "cat small hidden/note; head -c 1 data/large; echo; echo made > made"
    job = sdk_as(muster).submit(["sh", "-c", code]).id if way == "sdk" else muster.submit(sh=code)
    muster("wait", job)
    assert muster.read("made") == "made\n"
    assert sorted(each["path"] for each in muster.json("pull", "--list", "--code", job)) == [
        ".gitignore",
        "small",
    ]
    for name in ["small", "hidden/note", "made"]:
        muster.write(name, "new\n")
    again = muster("rerun", job)
    assert "data/large" in again.stderr
    assert "hidden" in again.stderr
    muster("wait", again.stdout.strip())
    assert [line for line in muster.log(again.stdout.strip(), "--raw") if "muster" not in line] == [
        "old",
        "new",
        "1",
    ]
    assert muster.read("made") == "new\n"


def test_on_a_shared_path_a_rerun_reads_what_was_written_while_the_job_waited(muster):
    muster.enter_project()
    muster.write("changed", "old\n")
    job = muster.submit("--hold", sh="cat changed made/small; wc -c < made/large; echo own > changed2")
    for name, text in {"changed": "new\n", "made/small": "made\n", "made/large": "1" * (1 << 20)}.items():
        muster.write(name, text)
    eventually(lambda: time.time() > (muster.home / "made/large").stat().st_mtime + 0.1)
    muster("release", job)
    muster("wait", job)
    again = finished(muster, "rerun", job)
    assert muster.log(again, "--raw")[-3:] == muster.log(job, "--raw") == ["new", "made", str(1 << 20)]
    muster("pull", job, "--code", muster.outside("code"))
    assert [muster.outside(f"code/{name}").read_text() for name in ("changed", "made/small")] == [
        "new\n",
        "made\n",
    ]
    later = finished(muster, "submit", "--", "true")
    assert [file["path"] for file in muster.json("diff", job, later)["code"]] == ["changed2"]


def test_a_rerun_sees_the_renames_and_deletions_that_a_waiting_job_saw(muster):
    muster.enter_project()
    for name in ["gone", "before/inner", "first", "config", "other", "tool"]:
        muster.write(name, f"echo {name}\n")
    job = muster.submit("--hold", sh="find . -type f | sort; cat config; ./tool")
    home = muster.home
    (home / "gone").unlink()
    (home / "before").rename(home / "after")
    (home / "first").rename(home / "second")
    shutil.copy2(home / "other", home / "config")
    (home / "tool").chmod(0o755)
    eventually(lambda: time.time() > (home / "tool").stat().st_ctime + 0.1)
    muster("release", job)
    muster("wait", job)
    seen = muster.log(job, "--raw")
    assert seen == ["./after/inner", "./config", "./other", "./second", "./tool", "echo other", "tool"]
    assert [
        line for line in muster.log(finished(muster, "rerun", job), "--raw") if "muster" not in line
    ] == seen
    assert [f"./{file['path']}" for file in muster.json("pull", job, "--code", "--list")] == seen[:5]


def test_a_variable_that_may_be_a_secret_is_compared_but_not_shown(muster):
    jobs = [muster.submit("-e", f"SORT_KEY={key}", sh="true") for key in ("loss", "time", "loss")]
    first, second, third = (job["settings"]["$SORT_KEY"] for job in muster.json("compare", *jobs))
    assert first == third != second
    assert re.fullmatch(r"\(hidden \w{6}\)", first)


def test_a_rerun_changes_a_package_that_the_requirements_pin(unshared):
    for version in ["1.0", "2.0"]:
        make_wheel(index := unshared.outside("index"), "extra", {"extra.py": f"print({version})"}, version)
    unshared.write("requirements.txt", f"--no-index\n-f {index}\nextra==1.0\n")
    first = finished(unshared, "submit", "--requirements", "requirements.txt", "--", "python", "-m", "extra")
    assert unshared.log(finished(unshared, "rerun", first, "--package", "extra==2.0"), "--raw")[-1] == "2.0"


def test_a_function_is_not_rerun_with_code_that_it_would_not_use(unshared, unshared_client):
    job = unshared_client.submit(lambda: 1).wait(check=True)
    assert "only the SDK can pack" in unshared("rerun", job.id, "--sync", status=2).stderr
    assert unshared_client.job(finished(unshared, "rerun", job.id)).result() == 1


def test_a_rerun_has_the_same_image_after_its_tag_has_moved(root, unshared, free_address):
    registry = Registry(unshared.outside("registry"), free_address)
    try:
        old, new = (
            make_image(unshared.outside(f"{word}.tar"), Env=["PATH=/bin", f"WORD={word}"])
            for word in ["old", "new"]
        )
        with unshared.write("login", Registry.LOGIN).open() as login:
            unshared("secret", "set", "LOGIN", stdin=login)
        image = ["--image", registry.push(old, "lab/train:latest"), "--registry-auth", "LOGIN"]
        assert said(unshared.run(*image, sh="echo $WORD")) == ["old"]
        assert unshared.json("show", 1)["provenance"]["image_digest"].startswith("sha256:")
        registry.push(new, "lab/train:latest")
        assert said(unshared.run(*image, sh="echo $WORD")) == ["new"]
        assert unshared.log(finished(unshared, "rerun", 1), "--raw")[-1] == "old"
        assert [change["name"] for change in unshared.json("diff", 1, 2)["spec"]] == ["image_digest"]
    finally:
        registry.stop()


def test_a_printed_spec_can_be_edited_and_submitted(project):
    options = ["--procs", 2, "--time", "1h", "--mem", "1G", "-e", "A=$HOME", "--max-restarts", 2]
    spec = project.json("submit", "--dry-run", *options, "--", "sh", "-c", "echo $A $0", "one")
    assert project.json("submit", "--dry-run", project.write("spec.json", json.dumps(spec))) == spec
    job = finished(project, "submit", "spec.json")
    spec = project.json("show", job)["spec"]
    spec["roles"][0]["command"][-1] = "two"
    ran = project("run", "--procs", 1, project.write("spec.json", json.dumps(spec)))
    assert said(ran) == ["$HOME two"]
    spec["roles"][0]["replcas"] = 2
    assert "replcas" in project("submit", project.write("spec.json", json.dumps(spec)), status=2).stderr


def test_others_see_no_provenance_and_cannot_rerun(unshared):
    job = finished(unshared, "submit", "--", PYTHON, "-c", "pass")
    other = {
        "MUSTER_ADDR": unshared.cluster["scheduler"]["url"],
        "MUSTER_TOKEN": unshared.token("--user", "user2"),
    }
    assert unshared.json("show", job)["provenance"]["packages"]
    assert unshared.json("show", job, env=other)["provenance"] is None
    for command in [["rerun"], ["compare"], ["diff", job]]:
        assert f"job {job} is " in unshared(*command, job, env=other, status=1).stderr
    assert unshared.json("queue", "--all", "--me", env=other) == []
    assert len(unshared.json("queue", "--all", "--me")) == 1
