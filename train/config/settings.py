"""The validated, frozen form of conf/config.yaml, which documents every key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from train.config.secrets import refuse_secrets_in
from train.errors import RunError
from tts.text.markers import as_markers

Checked = TypeVar("Checked", bound=BaseModel)
Function = Annotated[str, Field(pattern=r"^[\w.]+\.\w+$")]  # a dotted path
Name = Annotated[str, Field(pattern=r"^[A-Za-z][\w.-]*$")]
Repository = Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")]  # OWNER/NAME on the Hub
RACE_TAKES_NO_ARM = (
    "a race chooses among shorten.candidates on validation problems, and then tests; so write method, rate, decode, "
    "name and the adapter in a candidate, and leave data.evaluate_on at test"
)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or []


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Strict(BaseModel):
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Sampling(Strict):
    temperature: float = Field(ge=0)
    top_p: float = Field(gt=0, le=1)
    top_k: PositiveInt | None
    presence_penalty: float = Field(0.0, ge=-2, le=2)


class Model(Strict):
    name: str
    revision: str | None
    adapter: Path | None
    dtype: Literal["auto", "float32", "bfloat16"]
    trust_remote_code: bool
    system: str | None
    instruction: str
    template_kwargs: dict[str, Any]
    sampling: Sampling
    cue: str
    merged_brace: bool
    lora_targets: Names
    lora_parameters: Names
    adapter_scale: PositiveFloat = 1.0
    quantize: Literal["int8", "nf4"] | None = None
    markers: tuple[str, str] | None = None
    attn_implementation: str | None = None

    @field_validator("markers")
    @classmethod
    def _are_two_tags(cls, markers: tuple[str, str] | None) -> tuple[str, str] | None:
        as_markers(markers)
        return markers

    @field_validator("cue")
    @classmethod
    def _opens_a_brace(cls, cue: str) -> str:
        if not cue.endswith("{"):
            raise ValueError("the cue must end with an opening brace")
        return cue


class Columns(Strict):
    question: Names
    answer: Names
    response: Names
    reasoning: Names
    choices: Names = ()
    context: Names = ()
    group: Names = ()


class Data(Strict):
    train: str | Annotated[tuple[str, ...], Field(min_length=1)]
    test: Names
    train_size: PositiveInt | None
    test_size: PositiveInt | None
    validation_size: NonNegativeInt
    evaluate_on: Literal["test", "validation"]
    seed: NonNegativeInt
    columns: Columns

    @property
    def train_sources(self) -> tuple[str, ...]:
        return (self.train,) if isinstance(self.train, str) else self.train


class Server(Strict):
    """An OpenAI-compatible endpoint."""

    model: str | None
    url: str | None
    api_key_env: str | None
    timeout: PositiveFloat
    retries: NonNegativeInt
    concurrency: PositiveInt

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        # Checked here and not on the field, whose errors would quote the value.
        if self.url and not re.fullmatch(r"https?://[^@?#\s]+", self.url):
            raise ValueError("the url must be http(s)://HOST/PATH with no user or query; name the key in api_key_env")
        return self


class Generate(Strict):
    max_tokens: PositiveInt
    engine: Literal["auto", "transformers", "vllm", "server"]
    batch_size: PositiveInt
    vllm: dict[str, Any]
    server: Server

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.engine == "server") != bool(self.server.url):
            raise ValueError("generate.engine=server and generate.server.url go together")
        return self


class Perturber(Server):
    max_tokens: PositiveInt
    request: dict[str, Any]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.url and not self.model:
            raise ValueError("with a url, also set score.perturber.model to the server's name for the model")
        return self


class Score(Strict):
    draws: PositiveInt
    pass_tokens: PositiveInt | None
    attention: Literal["auto", "flex", "blocked"]
    perturber: Perturber


class Search(Strict):
    """Extra samples of each training problem, for a method to choose from."""

    few_shot: NonNegativeInt
    zero_shot: NonNegativeInt
    exemplars: str
    shots: PositiveInt
    sampling: Sampling


class Plugin(Strict):
    """A function of ours or of the user's, and its own settings."""

    function: Function
    options: dict[str, Any] = {}


class NamedPlugin(Plugin):
    name: Name


class Method(NamedPlugin):
    needs: tuple[Literal["scores", "uncertainty", "compressor"], ...] = ()
    uses_rate: bool = True
    prompt_suffix: str | None = None
    search: Search | None = None
    measure: Plugin | None = None  # runs once for each example with the model, whatever the rate
    unfinished: bool = False  # it can use responses that hit the cap
    check: Function | None = None  # given the settings before any work, to refuse bad options

    @field_validator("name")
    @classmethod
    def _is_not_base(cls, name: str) -> str:
        if name == "base":
            raise ValueError("'base' is the untuned model's name in the results")
        return name

    def suffix(self, rate: float) -> str:
        """What follows the question, for a method that is told its rate in the prompt."""
        return suffix_for(self.prompt_suffix, rate)


def suffix_for(template: str | None, rate: float) -> str:
    """A `method.prompt_suffix` with its share filled in. At rate 0 there is none."""
    return template.replace("KEPT", f"{1 - rate:g}") if template and rate else ""


class Lora(Strict):
    """Further keys go to PEFT's `LoraConfig`."""

    model_config = ConfigDict(extra="allow")

    rank: PositiveInt
    alpha: PositiveInt
    dropout: float = Field(ge=0, lt=1)


class Training(Strict):
    learning_rate: PositiveFloat
    lora: Lora
    micro_batch_size: PositiveInt
    activation_checkpointing: bool
    checkpoint_steps: PositiveInt
    router_loss: float = Field(0.0, ge=0)
    trainer: dict[str, Any] = {}  # further arguments for TRL's config

    @field_validator("lora", mode="before")
    @classmethod
    def _is_given(cls, lora: Any) -> Any:
        if lora is None:
            raise ValueError(
                "only LoRA adapters are trained, so give its rank and alpha; export=true saves a whole model"
            )
        return lora

    def recipe(self) -> dict[str, Any]:
        """The settings that change the adapter, as opposed to how fast it is made."""
        speed = {"micro_batch_size", "activation_checkpointing", "checkpoint_steps", "share_prefix"}
        return self.model_dump(exclude={*speed, "vllm_memory", "adapter"})


class Sft(Training):
    examples: PositiveInt | None
    epochs: PositiveFloat
    steps: PositiveInt | None
    batch_size: PositiveInt
    schedule: Literal["cosine", "linear", "constant_with_warmup"]
    warmup: float = Field(ge=0, lt=1)
    max_length: PositiveInt
    share_prefix: bool = False


class Grpo(Training):
    reward: Literal["tts", "correctness", "length"]
    score_with: Literal["policy", "base"]
    adapter: Path | None
    steps: PositiveInt
    prompts: PositiveInt
    generations: int = Field(ge=2)
    max_tokens: PositiveInt
    temperature: PositiveFloat
    beta: float = Field(ge=0)
    engine: Literal["transformers", "vllm"] = "transformers"
    vllm_memory: float = Field(0.3, gt=0, lt=1)


class Reprompt(Strict):
    rates: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(min_length=1)
    hide_answer: bool
    baselines: tuple[Literal["concise", "word_limit", "llmlingua"], ...]


class Steer(Strict):
    alpha: float = Field(gt=0, le=1)
    beta: float = Field(ge=0)
    tolerance: float = Field(ge=0)
    quantile: Annotated[float, Field(gt=0, le=0.5)] | None
    min_steps: PositiveInt
    bands: tuple[float, ...]
    directions: Path | None
    strength: float
    cases_per_trace: PositiveInt
    layer_stride: PositiveInt

    @model_validator(mode="after")
    def _sides_are_apart(self) -> Self:
        if self.beta + self.tolerance >= self.alpha:
            raise ValueError("steer.alpha must be above steer.beta plus steer.tolerance")
        return self


class Evaluate(Strict):
    max_tokens: PositiveInt
    samples: PositiveInt
    checkpoint: str | None = None
    base: bool = True


class Launch(Strict):
    strategy: Literal["single", "ddp", "zero2", "zero3"]
    processes: PositiveInt
    gpus_per_model: PositiveInt
    offload: bool
    nodes: PositiveInt
    spawn: str | None
    address: str | None
    port: int = Field(gt=0, lt=65536)

    @property
    def world_size(self) -> int:
        return self.processes * self.nodes

    @property
    def uses_deepspeed(self) -> bool:
        return self.strategy in ("zero2", "zero3")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.strategy == "single" and self.world_size > 1:
            raise ValueError("launch=single is one process; choose launch=ddp, zero2 or zero3 for more")
        if self.offload and not self.uses_deepspeed:
            raise ValueError("launch.offload needs launch=zero2 or zero3")
        if self.nodes > 1 and not (self.spawn and self.address):
            raise ValueError("several nodes need launch.spawn and launch.address; see scripts/slurm.sbatch")
        if self.strategy != "single" and self.processes % self.gpus_per_model:
            raise ValueError("launch.processes must be a multiple of launch.gpus_per_model")
        return self


class Grader(Strict):
    function: Function | None = None
    timeout: PositiveFloat = 60


class Shorten(Strict):
    tolerance: float = Field(default=0.02, ge=0, lt=1)
    candidates: Annotated[tuple[str, ...], Field(min_length=1)] = ("decode=no_think",)
    max_tokens: PositiveInt | None = None


class Reporting(Strict):
    against: Names = ()


class Push(Strict):
    adapter: Repository | None = None
    model: Repository | None = None
    rows: Repository | None = None
    private: bool = True


class Wandb(Strict):
    mode: Literal["online", "offline", "disabled"] | None
    project: str
    entity: str | None
    group: str | None
    upload: Annotated[tuple[Literal["problems", "rows", "adapter"], ...], BeforeValidator(_listed)] = ()


class Settings(Strict):
    task: Literal[
        "shorten",
        "train",
        "prune",
        "grpo",
        "evaluate",
        "score",
        "reprompt",
        "steer",
        "compare",
        "doctor",
        "status",
        "clean",
    ]
    out: Path
    seed: int = Field(ge=0, lt=2**32)
    rate: float
    traces: str | None
    max_traces: PositiveInt | None
    compressor: str
    export: bool
    model: Model
    data: Data
    generate: Generate
    score: Score
    method: Method
    sft: Sft
    grpo: Grpo
    reprompt: Reprompt
    steer: Steer
    evaluate: Evaluate
    launch: Launch
    wandb: Wandb
    report: Reporting = Reporting()
    decode: NamedPlugin = NamedPlugin(name="plain", function="train.decoding.decoders.plain")
    objective: NamedPlugin = NamedPlugin(name="sft", function="train.objectives.sft.trainer")
    rounds: PositiveInt = 1
    rate_unit: Literal["steps", "tokens"] = "steps"
    dry_run: bool = False
    export_rows: bool = False
    push: Push = Push()
    grader: Grader = Grader()
    shorten: Shorten = Shorten()
    name: str | None = Field(None, min_length=1, max_length=60)
    match: str | None = None

    @field_validator("rate")
    @classmethod
    def _is_a_share(cls, rate: float) -> float:
        if not 0 <= rate < 1:
            raise ValueError("it is the share removed, from 0 up to but not including 1")
        return rate

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.evaluates and self.evaluate.samples > 1 and self.model.sampling.temperature == 0:
            raise ValueError("evaluate.samples above 1 needs model.sampling.temperature above 0")
        if self.model.quantize and (self.generate.engine == "vllm" or self.launch.uses_deepspeed):
            raise ValueError(
                f"model.quantize={self.model.quantize} works with neither vLLM nor DeepSpeed; unset one of them"
            )
        if self.evaluate.checkpoint and (self.task != "evaluate" or self.model.adapter):
            raise ValueError("evaluate.checkpoint is for recipe=evaluate, in place of model.adapter")
        if self.evaluate.checkpoint and self.generate.server.model:
            raise ValueError("generate.server.model would answer for both models; serve each under its own name")
        one_arm = self.decode.name != "plain" or self.model.adapter or self.model.adapter_scale != 1 or self.name
        if self.task == "shorten" and (one_arm or self.data.evaluate_on != "test"):
            raise ValueError(RACE_TAKES_NO_ARM)
        if self.name == "base":
            raise ValueError("name=base is the untuned model's; choose another")
        if self.match and not (self.task == "train" and self.method.uses_rate and not self.method.prompt_suffix):
            raise ValueError("match solves for the rate of a method that trains on rows pruned at one; this has none")
        if not self.trains:
            return self
        if self.rounds > 1 and (self.traces or self.task == "grpo"):
            raise ValueError("rounds above 1 generate for data.train, so they go with neither traces nor GRPO")
        key, batch = "sft.batch_size", self.sft.batch_size
        if self.task == "grpo":
            key, batch = "grpo.prompts x grpo.generations", self.grpo.prompts * self.grpo.generations
            if self.launch.strategy == "zero3":
                raise ValueError("GRPO is refused under ZeRO-3, where ranks with unequal work hang; use launch=zero2")
            if self.model.quantize:
                raise ValueError("GRPO cannot use model.quantize; set it to null")
            if self.score.perturber.model:
                raise ValueError("the reward cannot use score.perturber; unset it")
        if batch % self.launch.world_size:
            raise ValueError(
                f"{key}={batch} is the global batch; make it a multiple of {self.launch.world_size} processes"
            )
        if self.model.lora_parameters and self.sft.lora.dropout:
            raise ValueError("PEFT cannot apply sft.lora.dropout to model.lora_parameters; set it to 0")
        return self

    @property
    def trains(self) -> bool:
        return self.task in ("train", "grpo")

    @property
    def evaluates(self) -> bool:
        return self.trains or self.task in ("evaluate", "shorten")

    @property
    def reads_answers(self) -> bool:
        """Whether it measures the probability of each trace's answer, which must then be short."""
        if self.task in ("train", "prune"):
            return "scores" in self.method.needs or bool(self.method.measure)
        return self.task in ("score", "reprompt", "steer") or (self.task == "grpo" and self.grpo.reward == "tts")

    @property
    def training_sources(self) -> tuple[str, ...]:
        return (self.traces,) if self.traces else self.data.train_sources

    @property
    def validation_size(self) -> int | None:
        """A race needs validation problems, so unless told it takes as many as for the test. None is all."""
        return self.data.validation_size or (self.data.test_size if self.task == "shorten" else 0)

    @property
    def tuned_folders(self) -> list[Path]:
        """Where the weights of this job may be the result of earlier training."""
        named = [self.model.name, self.model.adapter, self.grpo.adapter, self.evaluate.checkpoint]
        return [Path(name) for name in named if name]

    def with_model(self, **changes: Any) -> Self:
        return self.model_copy(update={"model": self.model.model_copy(update=changes)})

    @property
    def arm(self) -> str:
        """The job's name in results and in W&B."""
        untuned = "base" if self.decode.name == "plain" else self.decode.name
        evaluated = "adapter" if self.model.adapter else "checkpoint" if self.evaluate.checkpoint else untuned
        names = dict.fromkeys(("train", "prune"), self.method.name)
        names |= {"grpo": f"grpo_{self.grpo.reward}", "evaluate": evaluated}
        return names.get(self.task, self.task)

    @property
    def effective_rate(self) -> float:
        """0 for a method that ignores the rate, so that a sweep trains and lists it once."""
        return self.rate if self.task in ("train", "prune") and self.method.uses_rate else 0.0


def checked(kind: type[Checked], values: Any, *under: str) -> Checked:
    """The values as `kind`, or an error that names each bad key, which is `under` another if given."""
    try:
        return kind.model_validate(values)
    except ValidationError as invalid:
        lines = []
        for error in invalid.errors():
            key = ".".join(map(str, [*under, *error["loc"]]))
            cause = "there is no such setting" if error["type"] == "extra_forbidden" else error["msg"]
            shown = "" if isinstance(error["input"], dict) else f"{key}={error['input']!r}: "
            lines.append((shown or (key and f"{key}: ")) + cause.removeprefix("Value error, "))
        raise RunError("\n".join(lines)) from None


def validate(config: Any) -> Settings:
    """A composed configuration as settings, or an error that names each bad key."""
    refuse_secrets_in(config)
    settings = checked(Settings, config)
    if settings.trains and settings.model.adapter:  # checked here, because a later round sets it for its workers
        raise RunError("model.adapter is for scoring or evaluating; to train on, set grpo.adapter or export it")
    return settings
