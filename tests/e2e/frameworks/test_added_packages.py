"""--package and --requirements reach every process of a job, from the source that the job names."""

import sys

import pytest
from harness import eventually, gate
from images import make_image, make_wheel
from pulling import said


def make_source(user, word):
    directory = user.outside(word)
    make_wheel(directory, "extra", {"extra.py": f"print({word!r})"})
    return directory


@pytest.mark.parametrize(
    "launcher", [["torchrun"], ["accelerate", "launch", "--cpu"]], ids=lambda each: each[0]
)
def test_a_launcher_from_outside_the_environment_gives_it_to_its_workers(unshared, launcher):
    unshared.write("train.py", "import extra")
    source = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(make_source(unshared, "added"))}
    assert "added" in said(unshared("run", "--package", "extra", "--", *launcher, "train.py", env=source))


@pytest.mark.parametrize("way", ["variable", "pip.conf", "variable in the file"])
def test_another_source_gets_another_environment(unshared, way):
    unshared.write(
        "requirements.txt", "--no-index\n" + ("-f ${WHEELS}\n" if way.endswith("file") else "") + "extra\n"
    )
    for word in ["cpu", "cuda"]:
        source = str(make_source(unshared, word))
        if way == "pip.conf":
            unshared.write("../.config/pip/pip.conf", f"[global]\nfind-links = {source}\n")
        env = {"variable": {"PIP_FIND_LINKS": source}, "variable in the file": {"WHEELS": source}}.get(way)
        ran = unshared(
            "run", "--requirements", "requirements.txt", "--", "python", "-c", "import extra", env=env
        )
        assert said(ran) == [word]


@pytest.mark.parametrize(
    "option", [["--package", "extra"], ["--requirements", "requirements.txt"]], ids=lambda each: each[0]
)
def test_the_packages_of_an_images_own_virtual_environment_stay_visible(root, unshared, option):
    image = make_image(
        unshared.outside("image.tar"), python=True, Env=[f"PATH={sys.prefix}/bin:/usr/bin:/bin"]
    )
    unshared.write("requirements.txt", "extra\n")
    wheels = make_source(unshared, "added")
    mounts = [f"--mount={path}:{path}:ro" for path in (sys.prefix, wheels)]
    source = ["-e", "PIP_NO_INDEX=1", "-e", f"PIP_FIND_LINKS={wheels}"]
    ran = unshared(
        "run", "--image", image, *mounts, *source, *option, "--", "python", "-c", "import extra, pytest"
    )
    assert said(ran) == ["added"]


@pytest.mark.parametrize("who", ["root", "root in a container", "another user"])
def test_what_a_job_installs_does_not_reach_a_job_that_runs_beside_it(root, request, who):
    user = request.getfixturevalue("unprivileged" if who == "another user" else "user")
    user.up_unshared("--cpus", 2)
    user.home.chmod(0o777)
    wheels = user.outside("wheels")
    options = two_versions(user)
    if who.endswith("container"):
        options += [
            "--image",
            make_image(user.outside("image.tar"), python=True),
            f"--mount={wheels}:{wheels}",
        ]
    other = user.submit(*options, sh=f"echo waiting; {gate(wheels / 'go')}; python -m extra")
    user.await_log(other, "waiting")
    upgrade = "python -m pip install -qU extra; python -c 'import extra\nwhile True: pass'"
    upgrader = user.submit(*options, sh=upgrade)
    user.await_log(upgrader, "2.0")
    (wheels / "go").touch()
    user("wait", other)
    assert user.log(other, "--raw")[-1] == "1.0"
    eventually(lambda: user.json("show", upgrader)["provenance"]["packages"].get("extra") == "2.0")


def two_versions(user):
    """Returns the options of a job that has version 1.0 of a package, and can install 2.0."""
    wheels = user.outside("wheels")
    for version in ["1.0", "2.0"]:
        make_wheel(wheels, "extra", {"extra.py": f"print({version})"}, version)
    return ["--package", "extra==1.0", "-e", "PIP_NO_INDEX=1", "-e", f"PIP_FIND_LINKS={wheels}"]


def test_a_rerun_begins_with_the_packages_that_the_first_job_began_with(unshared):
    job = unshared.submit(
        *two_versions(unshared), sh="python -m extra; pip install -qU extra; python -m extra"
    )
    unshared("wait", job)
    provenance = unshared.json("show", job)["provenance"]
    assert (provenance["built_packages"]["extra"], provenance["packages"]["extra"]) == ("1.0", "2.0")
    again = unshared("rerun", job).stdout.strip()
    unshared("wait", again)
    log = unshared.log(again, "--raw")
    assert [line for line in log if line[:1].isdigit()] == ["1.0", "2.0"]
    assert not [line for line in log if "not the software" in line]


def test_what_a_job_installs_does_not_reach_the_job_that_submitted_it(root, user):
    user.up_unshared("--nodes", 1, "--cpus", 2)
    inner = "muster run -- sh -c 'pip install -qU extra; python -m extra'"
    job = user.submit(*two_versions(user), sh=f"{inner}; python -m extra")
    user("wait", job)
    assert [line[-3:] for line in user.log(job, "--raw") if line.endswith(("1.0", "2.0"))][-2:] == [
        "2.0",
        "1.0",
    ]


def test_the_jobs_own_setuptools_is_not_hidden_by_an_older_one(unshared):
    report = ["python", "-c", "import setuptools; print(setuptools.__version__)"]
    source = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(make_source(unshared, "added"))}
    assert said(unshared("run", "--package", "extra", "--", *report, env=source)) == said(
        unshared("run", "--", *report)
    )
