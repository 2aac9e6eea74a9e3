"""Ways to run ttsprune from a test, and to read what it wrote."""

import csv
import json
import struct
import subprocess
import sys
import time
from pathlib import Path

import torch
from hydra import compose, initialize_config_dir
from safetensors.torch import load_file

from tests.tiny import native_response
from train.config.command import CONF, candidates_of, to_settings
from train.config.settings import Settings
from train.pipeline.tasks import run_job
from train.reporting.report import write_results_csv
from train.runtime.worker import Job
from train.store.files import read_json, read_jsonl

COMMAND = str(Path(sys.executable).parent / "ttsprune")
WITHOUT_CHILDREN = [
    sys.executable,
    "-c",
    f"import sys; sys.path.insert(0, {str(Path(__file__).parent.parent)!r}); import tests.runs, train.runtime.launch; "
    "train.runtime.launch.run_worker = tests.runs.work_here; import train.config.command; train.config.command.main()",
]


def settings_for(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return to_settings(compose("config", [str(override) for override in overrides]))


def run_here(*overrides):
    """A job without the command around it."""
    overrides = ["wandb.mode=disabled", *map(str, overrides)]
    with initialize_config_dir(str(CONF), version_base="1.3"):
        settings = to_settings(compose("config", overrides))
        candidates = candidates_of(settings, overrides)
    return run_job(settings, candidates=candidates, command="ttsprune ...")


def work_here(work, layout, folder, settings, arguments, poll=None):
    """In place of `run_worker`, whose children spend seconds importing torch."""
    work(Job(folder, Settings.model_validate(settings.model_dump(mode="json")), json.loads(json.dumps(arguments))))


def command(*arguments, status=0, program=(COMMAND,), **options):
    done = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def start(*arguments, **options):
    return subprocess.Popen([COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def traces(count=8, template="smollm2"):
    rows = []
    for index in range(count):
        a, b = 11 + 3 * index, 2 + index
        reasoning = (
            f"Okay, let me think.\n\nShe starts with {a} books. She buys {b} more, so {a} + {b} = {a + b}.\n\n"
            + "Hmm, what next? " * (index % 3)
            + f"Then {a + b} - 1 = {a + b - 1}. Wait, let me check the zebra.\n"
        )
        response = native_response(template, reasoning, f"So she has \\boxed{{{a + b - 1}}} books.")
        question = f"Ava has {a} books. She buys {b} more and gives 1 away. How many are left?"
        rows.append({"question": question, "answer": a + b - 1, "response": response})
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def stages(out, name):
    return sorted(file.parent for file in out.glob(f"{name}-*/manifest.json"))


def rows_of(out, name):
    [folder] = stages(out, name)
    return read_jsonl(folder / "rows.jsonl")


def summary_of(out, name):
    [folder] = stages(out, name)
    return read_json(folder / "manifest.json")["summary"]


def results_of(out):
    write_results_csv(out)
    return list(csv.DictReader((out / "results.csv").open()))


def assert_same_adapter(first, second, tolerance=1e-4):
    ours, theirs = (load_file(folder / "adapter" / "adapter_model.safetensors") for folder in (first, second))
    assert min(weight.abs().max() for weight in ours.values()) > 5 * tolerance  # it was really trained
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


def wandb_runs(out):
    """Each offline run, read from its log file."""
    runs = []
    for file in sorted(out.glob("wandb/offline-run-*/*.wandb")):
        run = {"values": {}, "history": [], "artifacts": [], "exit": None}
        for record in _records(file.read_bytes()):
            if record.HasField("run"):
                config = _values(record.run.config.update)
                run |= {"id": record.run.run_id, "name": record.run.display_name, "group": record.run.run_group}
                run |= {"config": config}
            elif record.HasField("history"):
                run["history"].append(_values(record.history.item))
                run["values"] |= run["history"][-1]
            elif record.HasField("summary"):
                run["values"] |= _values(record.summary.update)
            elif record.HasField("artifact"):
                run["artifacts"].append(record.artifact.type)
            elif record.HasField("exit"):
                run["exit"] = record.exit.exit_code
        runs.append(run)
    return runs


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(data):
    """LevelDB's log: 32 KiB blocks of chunks, each with a checksum, a length and whether it ends a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    place, pending = 7, b""
    while place + 7 <= len(data):
        if -place % 32768 < 7:
            place += -place % 32768
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pending += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""
