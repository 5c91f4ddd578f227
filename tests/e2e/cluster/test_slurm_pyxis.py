"""The container options of Pyxis, as NVIDIA's recipes use them."""

import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from images import make_image

VARIABLES = b'PATH=/bin\nWHERE=image\nSPACED=a b=c, "d" $e\nPYTORCH_VERSION=2\n'
SCRIPT = b"""cd "/app" && unset OLDPWD || exit 1
if [ $# -gt 0 ]; then
    exec 'echo' 'entered with' "$@"
fi
"""


@pytest.fixture
def sqsh(root, unshared):
    """In the project, as `enroot import` would write it."""
    archive = make_image(
        unshared.outside("image.tar"), files={"etc/environment": VARIABLES, "etc/rc": SCRIPT}
    )
    with tarfile.open(archive) as image:
        subprocess.run(
            ["tar2sqfs", "-q", unshared.home / "image.sqsh"],
            input=image.extractfile("layer.tar").read(),
            check=True,
        )
    return "./image.sqsh"


def test_the_submitters_variables_pass_unless_the_image_has_them(unshared, sqsh):
    def show(*options):
        words = ["sh", "-c", 'echo "$WHERE|$MINE|$SPACED|${LANG-no}|$HOME"']
        ran = unshared.slurm(
            "srun", f"--container-image={sqsh}", *options, *words, env={"WHERE": "host", "MINE": "x"}
        )
        return ran.stdout.strip().split("|")

    assert show() == ["image", "x", 'a b=c, "d" $e', "no", "/root"]
    assert show("--container-env=WHERE,LANG")[::3] == ["host", "C.UTF-8"]
    assert show("--export=NONE")[1] == ""
    assert "ends with its job" in unshared.slurm("srun", "--container-name=c", "true", status=1).stderr


def test_what_a_step_leaves_in_its_container_is_not_deleted_in_silence(unshared, sqsh):
    job = unshared.sbatch(
        "--wait", sh=f"srun --container-image={sqsh} sh -c 'mkdir /out; echo weights > /out/model'"
    )
    kept = re.search(r"such as '/out/model', .* they are in (\S+) on node-0", unshared("logs", job).stdout)
    assert Path(kept[1], "out/model").read_text() == "weights\n"


def test_a_named_container_outlasts_its_step(unshared, sqsh):
    unshared.write("data/set", "mounted\n")
    code = f"""srun --container-image={sqsh} --container-name=c:create sh -c 'echo kept $SLURM_NODEID > /note'
        srun --container-name=c --container-mounts=/absent:/x true 2>&1 | grep -o "cannot mount"
        srun --container-name=c --container-mounts=$PWD/data:/data \\
            sh -c 'echo $(cat /note /data/set) | tee /more' | sort
        srun -N1 -n1 --container-name=c:exec cat /more
        srun --container-image={sqsh} --container-name=other \\
            sh -c 'ls /note 2>/dev/null; echo $RANK $WORLD_SIZE $MASTER_ADDR' | sort
        srun -N1 -n1 --container-name=c --container-entrypoint words
        srun --container-image={sqsh} --container-name=c:create true 2>&1 | grep -o "'c' already"
        srun --container-name=absent true 2>&1 | grep -o "no container 'absent'"
        """
    lines = unshared.log(unshared.sbatch("--wait", "-N2", sh=code), "--raw")
    assert [line for line in lines if "elsewhere in its container" not in line] == [
        "cannot mount",
        "kept 0 mounted",
        "kept 1 mounted",
        "kept 0 mounted",
        "0 2 127.0.0.1",
        "1 2 127.0.0.1",
        "entered with words",
        "'c' already",
        "no container 'absent'",
    ]


def test_any_job_may_have_such_an_image(unshared, sqsh):
    assert unshared("run", "--no-sync", "--image", sqsh, "--", "pwd").stdout == "[node-0] /app\n"
