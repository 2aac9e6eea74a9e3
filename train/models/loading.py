"""Load a model, its chat format and its adapter, the same way in every worker."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast
from transformers.utils import logging as transformers_logging

from train.errors import RunError
from train.runtime.identity import first_line
from train.runtime.store import read_json, write_json
from train.settings import Model, Settings
from tts import ChatFormat
from tts.scoring.probes import Distort
from tts.scoring.scorer import Scorer

_ROUND_TRIP = "So x = 12.\nThen \\frac{1}{2} of it"

transformers_logging.disable_progress_bar()


def hub_options(model: Model) -> dict[str, Any]:
    return {"revision": model.revision, "trust_remote_code": model.trust_remote_code}


def load_config(model: Model) -> Any:
    try:
        return AutoConfig.from_pretrained(model.name, **hub_options(model))
    except (OSError, ValueError) as error:
        raise RunError(f"cannot load {model.name}: {first_line(error)}") from error


def load_chat(model: Model) -> ChatFormat:
    # AutoTokenizer is reported to rebuild R1-Distill-Llama's tokenizer wrongly, dropping every space.
    for loader in (AutoTokenizer, PreTrainedTokenizerFast):
        try:
            tokenizer = loader.from_pretrained(model.name, **hub_options(model))
        except (OSError, ValueError) as error:
            raise RunError(f"cannot load the tokenizer of {model.name}: {first_line(error)}") from error
        chat = ChatFormat(tokenizer, model.system, model.instruction, model.template_kwargs)
        if chat.decode(chat.encode(_ROUND_TRIP)).strip() == _ROUND_TRIP:
            return chat
    raise RunError(f"the tokenizer of {model.name} does not give back the text that it encodes")


def stop_ids(model: Model, chat: ChatFormat) -> list[int]:
    """Every token that the template, the tokenizer or the model's configs call an end."""
    declared = [chat.end_token_id, chat.tokenizer.eos_token_id]
    configs = [load_config(model).get_text_config()]
    with suppress(OSError):  # the file is optional
        configs.append(GenerationConfig.from_pretrained(model.name, revision=model.revision))
    for config in configs:
        ids = getattr(config, "eos_token_id", None)
        declared += ids if isinstance(ids, list) else [ids]
    return sorted({token for token in declared if token is not None})


def context_length(model: Model) -> int:
    return getattr(load_config(model).get_text_config(), "max_position_embeddings", None) or 2**31


def dtype_name(model: Model) -> str:
    if model.dtype != "auto":
        return model.dtype
    return "bfloat16" if torch.cuda.is_available() and torch.cuda.is_bf16_supported(False) else "float32"


def check_auto_dtype(settings: Settings) -> None:
    """Stages are named without asking for a GPU, so "auto" must mean one thing in a folder."""
    note, dtype = settings.out / "auto_dtype.json", dtype_name(settings.model)
    if not note.exists():
        write_json(note, {"dtype": dtype})
    if (stored := read_json(note)["dtype"]) != dtype:
        raise RunError(f"model.dtype=auto was {stored} in {settings.out}, and is {dtype} here; set it, or change out")


def load_weights(model: Model, **options: Any) -> Any:
    quantization = getattr(load_config(model), "quantization_config", None) or {}
    if quantization.get("quant_method") == "mxfp4":  # gpt-oss: its kernels have no backward pass
        from transformers import Mxfp4Config

        options["quantization_config"] = Mxfp4Config(dequantize=True)
    try:
        network, report = AutoModelForCausalLM.from_pretrained(
            model.name, dtype=dtype_name(model), output_loading_info=True, **hub_options(model), **options
        )
    except (OSError, ValueError) as error:
        raise RunError(f"cannot load {model.name}: {first_line(error)}") from error
    if missing := sorted(report["missing_keys"]):
        raise RunError(f"{model.name} lacks {len(missing)} weights, such as {missing[0]}; they would be random")
    return network


def load_for_inference(model: Model, adapter: Path | None) -> Any:
    """On this process's GPUs, spread over them if it has several."""
    network = load_weights(model, device_map="auto" if torch.cuda.is_available() else None)
    if torch.cuda.is_available() and {"cpu", "disk"} & set(getattr(network, "hf_device_map", {}).values()):
        raise RunError(f"{model.name} does not fit in this process's GPUs; raise launch.gpus_per_model")
    if adapter is None:
        return network
    tuned = load_adapter(network, adapter)
    # Merging is faster, but in half precision it rounds a small update away.
    return tuned.merge_and_unload() if network.dtype == torch.float32 else tuned


def scorer_options(settings: Settings) -> dict[str, Any]:
    own = settings.score.model_dump(exclude={"perturber"})
    return {"cue": settings.model.cue, "merged_brace": settings.model.merged_brace, "seed": settings.seed, **own}


def load_scorer(settings: Settings, distort: Distort | None = None) -> Scorer:
    chat, network = load_chat(settings.model), load_for_inference(settings.model, settings.model.adapter)
    return Scorer(network, chat.tokenizer, chat=chat, distort=distort, **scorer_options(settings))


@torch.no_grad()
def load_adapter(network: Any, adapter: Path, trainable: bool = False) -> Any:
    """Apply an adapter, and prove that all of it was loaded and that it does something."""
    from peft import PeftModel, get_peft_model_state_dict
    from safetensors import safe_open

    ids = torch.arange(8, device=network.device)[None]
    before = network(input_ids=ids).logits
    try:
        tuned = PeftModel.from_pretrained(network, adapter, is_trainable=trainable).eval()
    except (ValueError, RuntimeError) as error:
        raise RunError(f"the adapter {adapter} does not fit this model: {first_line(error)}") from error
    with safe_open(adapter / "adapter_model.safetensors", "pt") as stored:
        unmatched = set(stored.keys()) ^ set(get_peft_model_state_dict(tuned))
    if unmatched:
        raise RunError(f"the adapter {adapter} does not fit this model: {min(unmatched)} is on one side only")
    if torch.equal(before, tuned(input_ids=ids).logits):
        raise RunError(f"the adapter {adapter} does not change the model's logits")
    return tuned
