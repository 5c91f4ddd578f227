"""Runs the commands of docs/tutorial.md."""

import os
import re
import shutil
import subprocess

import pytest
from harness import EXAMPLES, PYTHON, ROOT, User

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
HUB = ROOT / "build" / "huggingface"


def fetch_model():
    files = ["*.json", "*.txt", "model.safetensors"]
    code = f"import huggingface_hub as hub; hub.snapshot_download({MODEL!r}, allow_patterns={files})"
    env = os.environ | {"HF_HOME": str(HUB), "HF_HUB_DISABLE_TELEMETRY": "1"}
    if subprocess.run([PYTHON, "-c", code], env=env).returncode != 0:
        pytest.skip(f"{MODEL} cannot be downloaded here")


@pytest.mark.slow
def test_it_leads_from_a_laptop_to_a_model_that_works(user, join):
    fetch_model()
    url = user.up_unshared()["scheduler"]["url"]
    user("node", "drain", "node-0")
    # The node has the packages and the model already.
    variables = {"HF_HOME": str(HUB), "HF_HUB_OFFLINE": "1", "PIP_NO_INDEX": "1", "PATH": user.env["PATH"]}
    assert join("gpu", url, gpus=1, simulate_gpus=True, cpus=2, site_env=variables).word == "ready"
    laptop = User(user.outside("laptop"))
    laptop.home.mkdir()
    del laptop.env["MUSTER_DIR"]
    laptop.enter_project()
    shutil.copy(EXAMPLES / "finetune.py", laptop.home)
    commands = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    with user.write("token", user.token()).open() as token:
        ran = laptop(
            "-exc", commands.replace("head.example.org", url), program="/bin/bash", stdin=token, timeout=900
        )
    assert re.search(r"--lr +1e-5 +1e-4", ran.stdout)
    assert "finetune.py\n" in ran.stdout
    slow, fast = (
        job["metrics"][0]["latest"]
        for job in laptop.json("compare", "slow", "fast", "--metrics", "eval_accuracy")
    )
    assert fast > max(slow, 0.7)
    assert [change["name"] for change in laptop.json("diff", "slow", "fast")["spec"]] == ["command", "name"]
    code = """import transformers
classify = transformers.pipeline("text-classification", "best/model")
print(classify("Parse the header of a MIME message.")[0]["label"])"""
    assert laptop.python(code) == "email\n"
