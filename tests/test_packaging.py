import os
import subprocess
import sys
import zipfile

from tests.conftest import ROOT


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"train/conf/recipe/paper.yaml", "train/reporting/templates/viewer.js"} <= set(wheel.namelist())
    script = "import train.config.command as cli; print(cli.__file__); cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    arguments = [sys.executable, "-c", script, "recipe=paper", "--cfg", "job"]
    output = subprocess.check_output(arguments, cwd=tmp_path, env=environment, text=True)
    assert output.startswith(str(tmp_path / "site"))
    assert "Nemotron-3-Nano" in output
