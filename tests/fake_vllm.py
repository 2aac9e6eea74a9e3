"""A stand-in for `vllm.LLM`, which needs a GPU."""

from pathlib import Path
from types import SimpleNamespace

import torch
from peft import PeftModel

from tests.tiny import tiny_model
from train.models.adapters import Adapter


class FakeLLM:
    """vLLM's step loop on plain passes: outputs are cumulative, keep their stop token, and have logprobs if asked."""

    def __init__(self, **options):
        print("vLLM starts", flush=True)
        FakeLLM.options = options
        self.llm_engine, self.running = self, {}

    def model(self, adapter):
        return PeftModel.from_pretrained(tiny_model(), adapter) if adapter else tiny_model()

    def add_request(self, name, prompt, params, lora_request):
        assert name not in self.running and params.max_tokens > 0 and params.temperature == 0
        assert len(params.stop_token_ids) <= 128
        own = SimpleNamespace(token_ids=[], logprobs=None if params.logprobs is None else [], finish_reason=None)
        self.running[name] = prompt["prompt_token_ids"], params, own, self.model(lora_request)

    def abort_request(self, names):
        for name in names:
            self.running.pop(name, None)

    def has_unfinished_requests(self):
        return bool(self.running)

    @torch.no_grad()
    def step(self):
        outputs = []
        for name, (prompt, params, own, model) in list(self.running.items()):
            logp, token = model(torch.tensor([prompt + own.token_ids])).logits[0, -1].log_softmax(0).max(0)
            own.token_ids.append(int(token))
            if own.logprobs is not None:
                own.logprobs.append({int(token): SimpleNamespace(logprob=float(logp))})
            full = (
                len(own.token_ids) == params.max_tokens or len(prompt + own.token_ids) == self.options["max_model_len"]
            )
            own.finish_reason = "stop" if int(token) in params.stop_token_ids else "length" if full else None
            outputs.append(SimpleNamespace(request_id=name, outputs=[own], finished=bool(own.finish_reason)))
            if own.finish_reason:
                del self.running[name]
        return outputs

    def generate(self, prompt, params, lora_request, use_tqdm):
        """An adapter acts only under the names that its layers have in the checkpoint's own class."""
        layers = "model.language_model.layers." if "language_model_only" in self.options else "model.model.layers."
        acts = bool(lora_request) and any(layers in name for name in Adapter(Path(lora_request)).weight_names)
        return [SimpleNamespace(outputs=[SimpleNamespace(logprobs=[{0: SimpleNamespace(logprob=-1.0 - acts)}])])]


MODULES = {
    "vllm": SimpleNamespace(LLM=FakeLLM, SamplingParams=SimpleNamespace),
    "vllm.lora.request": SimpleNamespace(LoRARequest=lambda _, __, path: path),
}
