"""The model that a run studies: the one source of its prompts, stop tokens, context length and weights.

Everything loads on first use, so that a command which only reuses finished stages never imports torch.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from train.config.settings import Settings
from train.errors import RunError, first_line
from train.models.adapters import Adapter
from train.store.files import Row
from tts import ChatFormat

if TYPE_CHECKING:
    from tts.scoring.probes import Distort
    from tts.scoring.scorer import Scorer

_ROUND_TRIP = "So x = 12.\nThen \\frac{1}{2} of it"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Policy:
    settings: Settings

    @property
    def hub_options(self) -> Row:
        return self.settings.model.model_dump(include={"revision", "trust_remote_code"})

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        try:
            return AutoConfig.from_pretrained(self.settings.model.name, **self.hub_options)
        except (OSError, ValueError) as error:
            raise RunError(f"cannot load {self.settings.model.name}: {first_line(error)}") from error

    @cached_property
    def chat(self) -> ChatFormat:
        from transformers import AutoTokenizer, PreTrainedTokenizerFast

        model = self.settings.model
        # AutoTokenizer is reported to rebuild R1-Distill-Llama's tokenizer wrongly, dropping every space.
        # With mistral-common installed, it would also take that in place of the checkpoint's template.
        for loader, own in ((AutoTokenizer, {"mistral_format": False}), (PreTrainedTokenizerFast, {})):
            try:
                tokenizer = loader.from_pretrained(model.name, **self.hub_options, **own)
            except (OSError, ValueError) as error:
                raise RunError(f"cannot load the tokenizer of {model.name}: {first_line(error)}") from error
            chat = ChatFormat(tokenizer, model.system, model.instruction, model.template_kwargs, model.markers)
            if chat.decode(chat.encode(_ROUND_TRIP)).strip() == _ROUND_TRIP:
                return chat
        raise RunError(f"the tokenizer of {model.name} does not give back the text that it encodes")

    @cached_property
    def stop_ids(self) -> list[int]:
        """Every token that the template, the tokenizer or the model's configs call an end."""
        from transformers import GenerationConfig

        model, configs = self.settings.model, [self.config.get_text_config()]
        declared = [self.chat.end_token_id, self.chat.tokenizer.eos_token_id]
        with suppress(OSError):  # the file is optional
            configs.append(GenerationConfig.from_pretrained(model.name, revision=model.revision))
        for config in configs:
            ids = getattr(config, "eos_token_id", None)
            declared += ids if isinstance(ids, list) else [ids]
        return sorted({token for token in declared if token is not None})

    @property
    def context_length(self) -> int:
        return getattr(self.config.get_text_config(), "max_position_embeddings", None) or 2**31

    @cached_property
    def dtype(self) -> str:
        from train.models.device import device_name, fastest_dtype, set_up_device

        set_up_device()
        model = self.settings.model
        width = self.config.get_text_config().hidden_size
        dtype = fastest_dtype(width) if model.dtype == "auto" else model.dtype
        log.info(
            "  on %s in %s%s", device_name(), dtype, f", with {model.quantize} linear layers" if model.quantize else ""
        )
        return dtype

    @property
    def precision(self) -> str:
        """The arithmetic that really runs here, as results record it."""
        from train.models.int8 import weight_bits

        quantize = self.settings.model.quantize
        weights = f"{weight_bits()}-bit" if quantize == "int8" else quantize
        return f"{self.dtype}, {weights} weights" if quantize else self.dtype

    @property
    def adapter(self) -> Adapter | None:
        model = self.settings.model
        return Adapter(model.adapter, model.adapter_scale) if model.adapter else None

    @cached_property
    def network(self) -> Any:
        """The weights for inference, with `model.adapter` applied."""
        from train.models.loading import load_for_inference

        return load_for_inference(self)

    @property
    def scorer_options(self) -> Row:
        own = self.settings.score.model_dump(exclude={"perturber"})
        return {**self.settings.model.model_dump(include={"cue", "merged_brace"}), "seed": self.settings.seed, **own}

    def scorer(self, distort: "Distort | None" = None) -> "Scorer":
        from tts.scoring.scorer import Scorer

        return Scorer(self.network, self.chat.tokenizer, chat=self.chat, distort=distort, **self.scorer_options)
