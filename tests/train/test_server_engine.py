"""Generation through a server, against one on the loopback address that runs a tiny model by plain passes."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from tests.runs import results_of, run_here, settings_for
from tests.tiny import tiny_model, tiny_tokenizer
from train.decoding import engines, server_engine
from train.decoding.request import Callbacks, Request
from train.errors import RunError
from train.models.policy import Policy
from train.store.files import read_jsonl


class Handler(BaseHTTPRequestHandler):
    """vLLM's protocol. The server's `edit` may change each completion, or return a status to fail with."""

    def do_GET(self):
        self.reply({"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body, models = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.models
        if self.path == "/v1/load_lora_adapter":
            models[body["lora_name"]] = self.server.load(body["lora_path"])
        elif self.path == "/v1/unload_lora_adapter":
            del models[body["lora_name"]]
        self.reply(self.server.edit(self.complete(models[body["model"]], body)) if "prompt" in body else {})

    @torch.no_grad()
    def complete(self, model, body):
        ids, logps, stops = [], [], set(body["stop_token_ids"])
        while len(ids) < body["max_tokens"] and stops.isdisjoint(ids):
            logp, token = model(torch.tensor([body["prompt"] + ids])).logits[0, -1].log_softmax(0).max(0)
            ids.append(int(token))
            logps.append(float(logp))
        choice = {"token_ids": ids, "finish_reason": "stop" if ids[-1] in stops else "length"}
        choice["logprobs"] = {"token_logprobs": logps} if "logprobs" in body else None
        return {"choices": [choice], "usage": {"prompt_tokens": len(body["prompt"]), "completion_tokens": len(ids)}}

    def reply(self, body):
        self.send_response(body if isinstance(body, int) else 200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.models, server.edit = {"tiny": tiny_model()}, lambda reply: reply
        server.load = lambda path: PeftModel.from_pretrained(tiny_model(), path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def options(smoke, server, out):
    out.mkdir()
    own = {"url": f"http://127.0.0.1:{server.server_port}/v1", "model": "tiny", "retries": 1, "concurrency": 3}
    given = [f"generate.server.{key}={value}" for key, value in own.items()]
    return [*smoke, "model.sampling.temperature=0", "generate.engine=server", *given]


def generate(options, requests=None, engine="server", **others):
    policy = Policy(settings_for(*options))
    requests = requests or [Request("a", [20, 21], 6, 0)]
    done = engines.generate(engine, policy, requests, policy.settings.model.sampling, 12, Callbacks(**others))
    return {one.key: (one.ids, one.finished, pytest.approx(one.logps, abs=1e-3)) for one in done}


def editing(**changes):
    return lambda reply: reply | {"choices": [reply["choices"][0] | changes]}


@pytest.fixture
def adapter(tmp_path):
    torch.manual_seed(0)
    config = LoraConfig(lora_alpha=32, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    get_peft_model(tiny_model(), config).save_pretrained(tmp_path / "adapter")
    return ["task=evaluate", f"model.adapter={tmp_path / 'adapter'}", "model.adapter_scale=0.5"]


@pytest.mark.parametrize("tuned", [False, True])
def test_stops_pauses_turns_and_adapters_are_the_transformers_engines(tuned, options, server, adapter, monkeypatch):
    monkeypatch.setattr(server_engine, "_PIECE", 3)
    monkeypatch.setattr(Policy, "stop_ids", list(range(0, 640, 18)))
    requests = {str(n): Request(str(n), [20 + n, 40], 10, 0, pause=frozenset(range(1, 640, 9))) for n in range(30)}
    requests["0"] = replace(requests["0"], begun=(30, 32))

    def transcript(engine):
        firsts = {}

        def follow(done):
            if firsts.setdefault(done.key, done) is done and not done.finished:
                return Request(done.key, requests[done.key].prompt_ids + done.ids, 3, 0, greedy=True)

        lasts = generate(options + adapter * tuned, list(requests.values()), engine, follow=follow)
        return firsts, lasts

    (firsts, ours), (expected, theirs) = map(transcript, ["server", "transformers"])
    assert firsts == expected and ours == {key: (ids, end, logps.expected) for key, (ids, end, logps) in theirs.items()}
    endings = {(done.finished, len(done.ids) < 10) for done in firsts.values()}
    assert {(True, True), (False, True), (False, False)} <= endings
    assert list(server.models) == ["tiny"]


def test_an_adapter_that_the_server_does_not_apply_is_refused(options, server, adapter):
    server.load = lambda _: tiny_model()
    with pytest.raises(RunError, match="does not change the model's logits"):
        generate(options + adapter)


def test_a_server_that_gives_only_text_has_it_encoded_unless_it_hides_the_markers(options, server):
    server.edit = editing(token_ids=None, text="So 2.", finish_reason="stop")
    assert generate(options)["a"][:2] == (tiny_tokenizer().encode("So 2.", add_special_tokens=False), True)
    thinking = [*options, "model.system='Think between <think> and </think>.'", "model.markers=['<think>','</think>']"]
    with pytest.raises(RunError, match="--special"):
        generate(thinking)
    server.edit = editing(token_ids=None, text="</think></s>", finish_reason="stop")
    assert generate(thinking)["a"][:2] == ([tiny_tokenizer().convert_tokens_to_ids("</think>")], True)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda _: 503, "in 2 tries"),
        (lambda _: {"error": "busy"}, "not OpenAI's format"),
        (editing(finish_reason="abort"), "ended a response early"),
        (lambda reply: reply | {"usage": {"prompt_tokens": 2, "completion_tokens": 5}}, "ended a response early"),
        (
            lambda reply: reply | {"usage": {"prompt_tokens": 3, "completion_tokens": 6}},
            "read 3 tokens of a prompt of 2",
        ),
    ],
)
def test_a_reply_that_is_not_the_whole_answer_to_our_prompt_is_an_error(edit, message, options, server):
    server.edit = edit
    with pytest.raises(RunError, match=message):
        generate(options)


def test_a_busy_server_is_asked_again_and_another_model_is_refused(options, server):
    statuses = [429]
    server.edit = lambda reply: statuses.pop() if statuses else reply
    assert len(generate(options)["a"][0]) == 6 and not statuses
    with pytest.raises(RunError, match=r"the server has \['tiny'\]"):
        generate([*options, "generate.server.model=null"])


@pytest.mark.slow
def test_a_whole_run_evaluates_through_the_server_as_it_would_locally(options, smoke, out, tmp_path):
    run_here(*options)
    run_here(*smoke, "model.sampling.temperature=0", f"out={tmp_path / 'local'}")
    ours, theirs = (
        sorted(row["response"] for f in o.glob("evaluate-*/**/*.jsonl") for row in read_jsonl(f))
        for o in (out, tmp_path / "local")
    )
    assert ours == theirs != []
    assert {row["precision"] for row in results_of(out)} == {"the server's"}
