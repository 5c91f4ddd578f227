"""What goes into a snapshot. The command and the SDK must agree with each other, and with git."""

import base64
import os
import random
import re
import subprocess
import warnings

import muster as sdk
import pytest

LISTING = "find . ! -type d -print0 | base64"


def git(user, *args, at="."):
    options = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    command = ["git", *options, *args]
    return subprocess.run(command, cwd=user.home / at, env=user.env, check=True, capture_output=True).stdout


def seen_by_git(user, at="."):
    listing = git(user, "ls-files", "-zco", "--exclude-standard", at=at)
    return set(map(os.fsdecode, listing.split(b"\0")[:-1]))


def touch(user, names):
    for name in names.split():
        user.touch(name)


def link(user, links):
    for name, target in links.items():
        (user.home / name).symlink_to(target)


def dangling(said):
    """The links that the warnings name, each with the start of its reason."""
    return dict(re.findall(r"the link '(.*?)' -> '.*?' (\w+ \w+)", "\n".join(said)))


@pytest.fixture
def snapshot(user, sdk_as, monkeypatch):
    """Takes the snapshot of a directory by the command and by the SDK. Returns its files and the warnings."""

    def take(at=".", **env):
        client = sdk_as(user)
        monkeypatch.chdir(user.home / at)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            # Those come from collecting what earlier tests left.
            warnings.simplefilter("ignore", ResourceWarning)
            job = client.submit(["/bin/sh", "-c", f"PATH=/usr/bin:/bin; {LISTING}"], sync=True)
        said = [line for each in caught for line in str(each.message).splitlines()]
        command = user("submit", "--hold", f"--sync={at}", "--", "/bin/true", env=env)
        assert re.findall("^warning: (.*)", command.stderr, re.MULTILINE) == said
        assert user.json("show", command.stdout.strip())["spec"]["snapshot"] == job.info()["spec"]["snapshot"]
        listing = base64.b64decode("".join(job.logs(True, prefix=False)))
        return {os.fsdecode(path[2:]) for path in listing.split(b"\0")[:-1]}, said

    return take


def test_a_snapshot_leaves_out_what_git_does(unshared_cluster):
    user = unshared_cluster()
    subprocess.run(["git", "init", "-q", user.home], check=True)
    user.write(
        ".gitignore",
        "*.log\r\n!keep.log\r\n/top\r\nbuild/\r\ndocs/**/*.pdf\r\n\\#odd\r\ncache/**\r\n[ab]?.tmp \r\n",
    )
    user.write("sub/.gitignore", "!again.log\nlocal")
    user.write(".git/info/exclude", "private")
    names = """a.log keep.log top sub/top build/x sub/build docs/a.pdf docs/x/y/b.pdf docs/c.txt
        #odd cache/x/y a1.tmp c1.tmp"""
    for name in [
        *names.split(),
        "sub/again.log",
        "sub/other.log",
        "sub/local",
        "local",
        "private",
        "sp ace",
        "ü",
    ]:
        user.write(name, "")
    listing = ["git", "-c", "core.excludesFile=", "ls-files", "-zo", "--exclude-standard"]
    expected = subprocess.check_output(listing, cwd=user.home, text=True).split("\0")[:-1]

    def sent(*options):
        return sorted(line[11:] for line in user.run(*options, sh="find . -type f").stdout.splitlines())

    assert sent() == sorted(expected)
    assert sent("--sync=sub") == [".gitignore", "again.log", "build", "top"]
    user.write(".musterignore", "!a.log\nlocal\n")
    user.write("env/pyvenv.cfg", "")
    assert set(sent()) ^ set(expected) == {".musterignore", "a.log", "local"}


def test_a_snapshot_is_the_one_that_the_command_makes(unshared_cluster, sdk_as):
    user = unshared_cluster("snapshot_limit: 1M")
    git(user, "init", "..")
    user.write("../.gitignore", "*.log\n")
    user.write(".gitignore", "\ufeff/top\r\ndata/\r\nsub/**\r\n!sub/kept\r\n\\#hash\r\n[^a]x \r\n")
    user.write(".musterignore", "!wanted.log\n")
    for name in [
        "top",
        "a/top",
        "data/x",
        "a/data",
        "sub/kept",
        "sub/lost",
        "#hash",
        "ax",
        "bx",
        "é.log",
        "wanted.log",
        "env/pyvenv.cfg",
    ]:
        user.write(name, name)
    (user.home / "link").symlink_to(user.home / "a/top")
    client = sdk_as(user)
    job = client.submit("find . ! -type d | sort")
    assert (
        " ".join(job.logs(True, prefix=False))
        == "./.gitignore ./.musterignore ./a/data ./a/top ./ax ./link ./sub/kept ./wanted.log"
    )
    assert job.info()["spec"]["snapshot"] == user.json("submit", "--", "true")["spec"]["snapshot"]
    user.write("large", bytes(2 << 20))
    with pytest.raises(sdk.InvalidJob, match=r"the biggest files are large \(2.0 MiB\)"):
        client.submit("true")
    with pytest.raises(sdk.InvalidJob, match="the function with all that it uses would be"):
        client.submit(len, args=[bytes(2 << 20)], sync=False)


def test_tracked_files_travel_and_an_ignored_directory_gives_no_others(unshared_cluster, snapshot):
    user = unshared_cluster()
    git(user, "init")
    touch(user, "src/data/load.py src/data/deep/more.py src/train.py golden.log gone/file")
    git(user, "add", ".")
    user.write(".gitignore", "data/\n*.log\ngone/\nscratch/\n")
    user.write("src/data/.gitignore", "!*.bin\n")
    touch(user, "src/data/big.bin src/data/cache/x src/new.py src/run.log scratch/try.py scratch/try.log")
    (user.home / "gone/file").unlink()
    assert snapshot() == (seen_by_git(user) - {"gone/file"}, [])
    assert user.run(sh="find gone src/data/cache || echo absent").stdout.endswith("absent\n")
    assert snapshot("src")[0] == {"data/load.py", "data/deep/more.py", "train.py", "new.py"}
    assert snapshot("src/data")[0] == {"load.py", "deep/more.py"}
    assert snapshot("scratch")[0] == {"try.py", "try.log"}
    link(user, {"../alias": user.home / "src"})
    assert snapshot("../alias")[0] == snapshot("src")[0]


def test_a_submodule_a_nested_repository_and_a_worktree_have_their_own_rules(unshared_cluster, snapshot):
    user = unshared_cluster()
    touch(user, "../library/lib/code.py ../library/golden.tmp")
    git(user, "init", at="../library")
    git(user, "add", ".", at="../library")
    git(user, "commit", "-m", "Start", at="../library")
    git(user, "init")
    git(user, "submodule", "add", "../library", "vendor/library")
    git(user, "commit", "-m", "Start")
    git(user, "init", "nested")
    git(user, "init", "vendor/clone")
    user.write(".gitignore", "lib/\nvendor/\n")
    user.write(".git/info/exclude", "private\n")
    user.write(".git/modules/vendor/library/info/exclude", "*.tmp\n")
    touch(user, "lib/x private nested/lib/x nested/private vendor/clone/x vendor/library/other.tmp")
    inner = {"vendor/library/lib/code.py", "vendor/library/golden.tmp", "nested/lib/x", "nested/private"}
    assert snapshot() == ({".gitignore", ".gitmodules", *inner}, [])
    assert snapshot("vendor/library")[0] == {"lib/code.py", "golden.tmp"}
    git(user, "worktree", "add", "../second")
    touch(user, "../second/private ../second/public")
    assert snapshot("../second")[0] == {".gitmodules", "public"}


def test_the_users_own_ignore_file_holds_in_a_repository(unshared_cluster, snapshot):
    user = unshared_cluster()
    touch(user, "a b c")
    user.write("../.config/git/ignore", "a\n")
    user.write("../xdg/git/ignore", "b\n")
    user.write("../named", "c\n")
    assert snapshot()[0] == {"a", "b", "c"}
    git(user, "init")
    assert snapshot()[0] == {"b", "c"}
    assert snapshot(XDG_CONFIG_HOME=str(user.home.parent / "xdg"))[0] == {"a", "c"}
    git(user, "config", "--global", "core.excludesFile", "~/named")
    assert snapshot()[0] == {"a", "b"}
    user.write(".git/info/exclude", "!c\n")
    assert snapshot()[0] == {"a", "b", "c"}


def test_a_hooks_variables_mislead_nobody_and_a_lack_of_git_is_told_once(unshared_cluster, snapshot):
    user = unshared_cluster()
    touch(user, "tracked.log other.log private secret")
    user.write(".gitignore", "*.log\n")
    assert snapshot(PATH="/absent") == ({".gitignore", "private", "secret"}, [])
    for repository in [".", "nested", "../other"]:
        git(user, "init", repository)
    git(user, "add", "-f", "tracked.log")
    user.write(".git/info/exclude", "private\n")
    user.write("../.config/git/ignore", "secret\n")
    other = user.home.parent / "other"
    hook = {"GIT_DIR": f"{other}/.git", "GIT_WORK_TREE": str(other), "GIT_INDEX_FILE": f"{other}/.git/index"}
    assert snapshot(**hook) == ({".gitignore", "tracked.log"}, [])
    user.write(".git/index", "damaged")
    for env, reason in [({"PATH": "/absent"}, "git is not installed"), ({}, "index")]:
        files, (warning,) = snapshot(**env)
        assert files == {".gitignore"}
        assert re.search(f"may lack files that git tracks but ignores .*: .*{reason}", warning)


def test_musterignore_has_the_last_word(unshared_cluster, snapshot):
    user = unshared_cluster()
    git(user, "init")
    touch(user, "tracked data/a.bin data/deep/b.bin data/c.tmp data/env/pyvenv.cfg out/model.pt out/other")
    touch(user, "runs/7/best.json runs/7/other runs/8/other cache/x.pt wild/x wild/x.bin .muster/x")
    git(user, "add", "tracked")
    user.write(".gitignore", ".*\ndata/\n*.bin\nruns/\ncache/\nwild/\n")
    user.write("data/deep/.gitignore", "*\n")
    user.write("out/.gitignore", "*\n")
    lines = "tracked\r\n*.tmp\r\n!data/\r\n!*.pt\r\n!runs/*/best.json\r\n!wil?/\r\n!.muster\r\n!.git\r\n"
    user.write(".musterignore", lines.encode("utf-16"))
    data = {"a.bin", "deep/b.bin", "deep/.gitignore"}
    assert snapshot()[0] == {"out/model.pt", "runs/7/best.json", "wild/x", *(f"data/{name}" for name in data)}
    assert snapshot("data")[0] == data


def test_a_local_clusters_own_directory_stays_out(muster, sdk_as, monkeypatch):
    muster.touch("train.py")
    client = sdk_as(muster)
    monkeypatch.chdir(muster.home)
    for job in [muster.submit("--sync", sh="true"), client.submit(["true"], sync=True).id]:
        files = [file["path"] for file in muster.json("pull", job, "--code", "--list")]
        assert "train.py" in files
        assert not [path for path in files if path.startswith("cluster/")]


def test_links_that_will_dangle_are_named(user, snapshot):
    top = user.home
    config = user.write("s.yaml", f"shared_paths: [{top}/shared, {top}/alias, {top}/unmounted]\n")
    touch(user, "team/lr shared/set/x real/x project/src/a project/build/out shared/project/a")
    link(user, {"alias": "real", "shared/back": "../team", "shortcut": "shared"})
    user("up", "--config", config)
    user.home = top / "project"
    user.write(".gitignore", "build/\n")
    sound = {"in": "src/a", "absolute": user.home / "src", "chain": "absolute/../in", "self": "."}
    sound |= {"set": top / "shared/set", "aliased": top / "alias/x", "far": top / "unmounted/x"}
    link(user, sound | {"around": "../project/src", "across": "../shared/set"})
    assert snapshot()[1] == []
    causes = {
        "leads out": {"up": "..", "team": "../team", "via": "team/lr", "back": top / "shared/back/lr"}
        | {"indirect": top / "shortcut/set"},
        "leads to": {"out": "build/out", "src/out": "../out"},
        "leads nowhere": {"none": "absent", "loop": "loop", "file": "src/a/..", "lost": "set/absent"},
    }
    for links in causes.values():
        link(user, links)
    assert dangling(snapshot()[1]) == {name: cause for cause, links in causes.items() for name in links}
    link(user, {f"z{number}": "absent" for number in range(12)})
    *named, count = snapshot()[1]
    assert len(dangling(named)) == 20
    assert count.startswith("3 more links")
    user.home = top / "shared/project"
    link(user, {"relative": "../set", "absolute": top / "shared/set"})
    assert dangling(snapshot()[1]) == {"relative": "leaves the"}
    assert "link" not in user("submit", "--hold", "--", "true").stderr


def test_hostile_patterns_cost_little(unshared_cluster, snapshot):
    user = unshared_cluster()
    lines = [
        "*a" * 100 + "*b",
        "**/" * 5000 + "b",
        "**/a/" * 30 + "b",
        "[" + "[:" * 100_000 + "x]b",
        "[" * 9999,
    ]
    user.write(".gitignore", "\n".join(lines))
    names = {"a" * 250, "a/" * 80 + "a"}
    touch(user, " ".join(names))
    assert snapshot()[0] == {".gitignore", *names}


NAMES = [
    *b"a b A B ab aB a.c a1 1 - ] [ [a] ! !a #a * ? \\ a\\ ^ : \xc3\xa9 \xc3\x89 \xff a\xfe".split(),
    *[b" ", b"a ", b"a\t", b"a\r", b"a\nb", b"\v", b"\f", b"\x7f"],
]
CLASSES = b"alnum alpha blank cntrl digit graph lower print punct space upper xdigit absent".split()
IN_BRACKETS = [
    *b"a b A B 1 - - ] [ : ^ ! / \\ \\] \\- a-b A-Z b-a +-a \xc3 \x80-\xff [: :] [::]".split(),
    *(b"[:%s:]" % name for name in CLASSES),
]


def random_glob(rng, name):
    """A glob that is likely to match `name`, or nearly to."""
    glob = b""
    for byte in (bytes([each]) for each in name):
        members = rng.choices([*IN_BRACKETS, *[byte] * 8], k=rng.randint(1, 3))
        brackets = b"[" + rng.choice([b"", b"", b"!", b"^"]) + b"".join(members) + b"]"
        choices = [byte, byte.swapcase(), b"\\" + byte, b"?", b"*", b"*" + byte, brackets, brackets[:-1]]
        glob += rng.choices(choices, [8, 1, 2, 1, 1, 1, 8, 0.3])[0]
    return glob


def random_line(rng, paths):
    names = rng.choice(paths).split(b"/")
    names = rng.choice([names[: rng.randint(1, len(names))], [rng.choice(names)]])
    parts = [
        rng.choices([random_glob(rng, name), b"**", b"***", b"*"], [12, 1, 0.3, 0.5])[0] for name in names
    ]
    if rng.random() < 0.2:
        parts.insert(rng.randint(0, len(parts)), b"**")
    body = rng.choices([b"/", b"\\/", b"//"], [20, 2, 1])[0].join(parts)
    body = rng.choices([b"", b"/", b"#", b" "], [12, 3, 0.3, 0.3])[0] + body
    # Before 2.52, git lets "**" after a plain start, as in a**/b, cross directories, against its own manual.
    body = re.sub(rb"^([^*?[\\]*[^*?[\\/])\*+", rb"\1*", body)
    start = rng.choice([b"", b"", b"!"])
    end = rng.choice([*[b""] * 20, b"/", b"/", b"/ ", b"  ", b"\t", b"\\ ", b"\\\\ ", b"\\", b"\r", b"\0a"])
    return start + body + end


def write_random_repository(user, rng, at):
    git(user, "init", "--template=", at)
    user.write(f"{at}/.git/config", f"[core]\nignoreCase = {rng.random() < 0.3}\n")
    # No two names differ only in case, which a file system that sets core.ignoreCase does not allow.
    names = sorted({name.lower(): name for name in rng.sample(NAMES, 14)}.values())
    directories = [b"", *(b"/".join(rng.choices(names[::5], k=rng.randint(1, 3))) + b"/" for _ in range(4))]
    files = [name for name in names if name not in names[::5]]
    paths = sorted({rng.choice(directories) + rng.choice(files) for _ in range(25)})
    for path in paths:
        user.touch(f"{at}/{os.fsdecode(path)}")
    git(user, "--literal-pathspecs", "add", "--", *rng.sample(paths, 2), at=at)
    places = [(b"", b".git/info/exclude"), *((each, b".gitignore") for each in directories[:3])]
    for directory, name in places:
        below = [path.removeprefix(directory) for path in paths if path.startswith(directory)] or paths
        text = rng.choice([b"\n", b"\r\n"]).join(random_line(rng, below) for _ in range(rng.randint(1, 6)))
        mark = rng.choice([b"", b"", b"\xef\xbb\xbf"])
        user.write(f"{at}/{os.fsdecode(directory + name)}", mark + text + rng.choice([b"", b"\n"]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MUSTER_TEST_SEEDS", "1"))))
def test_random_trees_give_what_git_gives(unshared_cluster, snapshot, seed):
    user = unshared_cluster(nodes=1)
    rng = random.Random(seed)
    expected = set()
    for number in range(60):
        write_random_repository(user, rng, str(number))
        expected |= {f"{number}/{path}" for path in seen_by_git(user, str(number))}
    assert snapshot() == (expected, [])
