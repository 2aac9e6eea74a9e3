import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.conftest import SMALL_MODEL
from tests.runs import rows_of, run_here, stages, traces, write_rows
from train.errors import RunError
from train.store.files import read_jsonl


def completion(text):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})


def rewrite(step):
    return completion({"Okay, let me think.": "Okay, let me guess.", "Hmm, what next?": ""}.get(step, step))


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.keys.append(self.headers["Authorization"])
            status, text = server.answer(body["messages"][-1]["content"].rpartition("\n")[2])
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.answer = [], rewrite
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def options(smoke, server):
    own = {"model": "writer", "url": f"http://127.0.0.1:{server.server_port}/v1", "retries": 1, "concurrency": 1}
    return [*smoke, "recipe=score", *(f"score.perturber.{key}={value}" for key, value in own.items())]


def verdicts(out):
    return Counter(rewriting["verdict"] for row in rows_of(out, "distort") for rewriting in row["rewritings"])


def test_rewritings_are_used_counted_and_cached(options, server, out, monkeypatch):
    monkeypatch.setenv("WRITER_KEY", "SECRET")
    run_here(*options, "score.perturber.api_key_env=WRITER_KEY", "wandb.mode=offline")
    assert verdicts(out) == {"usable": 8, "unchanged": 8, "empty": 5}
    steps = {step["text"].strip(): step["perturbed"] for step in read_jsonl(out / "scores.jsonl")[1]["steps"]}
    assert (steps["Okay, let me think."], steps["Hmm, what next?"]) == ("Okay, let me guess.\n\n", "")
    run_here(*options, "seed=1")
    assert server.keys == ["Bearer SECRET"] * 21
    assert not any(b"SECRET" in file.read_bytes() for file in out.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [((503, ""), "in 2 tries"), ((401, ""), "status 401"), ((200, "<html>"), "not a chat completion")],
)
def test_a_failing_server_gives_a_clear_error_and_loses_nothing(fault, cause, options, server, out):
    server.answer = lambda step: rewrite(step) if len(server.keys) <= 9 else fault
    with pytest.raises(RunError, match=cause):
        run_here(*options)
    server.answer = rewrite
    assert sum(len(read_jsonl(file)) for file in out.glob("distort-*/parts/rows-*")) == 3
    run_here(*options)
    assert sum(verdicts(out).values()) == 21


def test_a_server_that_hangs_is_given_up_on(options, server):
    release = threading.Event()
    server.answer = lambda step: release.wait(30) and rewrite(step)
    with pytest.raises(RunError, match=r"2 tries of up to 0\.1 s"):
        run_here(*options, "score.perturber.timeout=0.1")
    release.set()


def test_nonsense_is_not_cached_as_a_result(options, server, out):
    server.answer = lambda _: completion("Lorem ipsum dolor sit amet")
    with pytest.raises(RunError, match="no usable rewriting"):
        run_here(*options)
    assert not stages(out, "distort")
    server.answer = rewrite
    run_here(*options)
    assert verdicts(out)["usable"] == 8


def test_a_local_model_rewrites_too(smoke, out, tmp_path):
    reasoning = "Birds live in nests.\nA kitchen is a warm place where people cook.\n"
    reasoning += "Cows eat grass, so a field is the best choice.\n"
    file = write_rows(tmp_path / "t.jsonl", [traces(1)[0] | {"response": reasoning + "The answer is 12."}])
    run_here(
        *smoke,
        "recipe=score",
        f"traces={file}",
        f"score.perturber.model={SMALL_MODEL}",
        "score.perturber.max_tokens=24",
    )
    usable = [r["text"] for r in rows_of(out, "distort")[0]["rewritings"] if r["verdict"] == "usable"]
    assert usable == [step["perturbed"].strip() for step in rows_of(out, "score")[0]["steps"] if step["perturbed"]]
    assert usable
