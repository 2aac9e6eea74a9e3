"""Train a LoRA adapter with TRL's GRPOTrainer, on the TTS reward or one of its controls."""

import copy
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from datasets import Dataset
from transformers import TrainerCallback, set_seed
from trl import GRPOConfig, GRPOTrainer

from train.errors import RunError
from train.models.adapters import load_adapter
from train.models.loading import load_weights
from train.models.policy import Policy
from train.objectives.distributed import trainer_options
from train.objectives.loop import schedule
from train.objectives.lora import lora_config
from train.rows import Problem
from train.runtime.own_grader import OwnGrader
from train.runtime.worker import Job
from tts.reward import RolloutReader, TTSReward


class _RequireSignal(TrainerCallback):
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        steps = [entry for entry in state.log_history if "frac_reward_zero_std" in entry]
        if all(entry["frac_reward_zero_std"] == 1 for entry in steps):
            capped = sum(entry["completions/clipped_ratio"] for entry in steps) / len(steps)
            raise RunError(
                f"in every group all rewards were equal, so nothing was learnt; {capped:.0%} of the completions hit "
                "grpo.max_tokens. Raise that or grpo.generations, or choose problems that the model sometimes solves."
            )


def trainer(job: Job) -> Any:
    """Build the trainer for the problems in `job.arguments`."""
    settings, grpo, chat = job.settings, job.settings.grpo, job.policy.chat
    problems = job.arguments["problems"]
    rows = [{"prompt": chat.prompt(problem["question"]), "answer": problem["gold"]} for problem in problems]
    if settings.grader.function:  # which takes the whole problem
        rows = [row | {"answer": json.dumps(problem)} for row, problem in zip(rows, problems, strict=True)]
    lengths, context = [len(chat.encode(row["prompt"])) for row in rows], job.policy.context_length
    if max(lengths) + grpo.max_tokens > context:
        raise RunError(f"a prompt of {max(lengths):,} tokens and grpo.max_tokens exceed the context of {context:,}")
    options = dict(
        trainer_options(job, grpo.prompts * grpo.generations, grpo.micro_batch_size),
        max_steps=grpo.steps,
        num_generations=grpo.generations,
        max_completion_length=grpo.max_tokens,
        temperature=grpo.temperature,
        beta=grpo.beta,
        learning_rate=grpo.learning_rate,
        lr_scheduler_type="constant",
        activation_checkpointing=grpo.activation_checkpointing,
        save_steps=grpo.checkpoint_steps,
        router_aux_loss_coef=grpo.router_loss,
        shuffle_dataset=False,
        **(_vllm_options(job.policy, max(lengths)) if grpo.engine == "vllm" else {}),
    )
    config = GRPOConfig(**options | grpo.trainer)
    tokenizer = copy.deepcopy(chat.tokenizer)
    tokenizer.backend_tokenizer.post_processor = None  # it would add a second start token to our rendered prompts
    model = load_weights(job.policy)
    model.generation_config.eos_token_id = job.policy.stop_ids
    set_seed(settings.seed)  # the trainer draws the adapter's first weights before it seeds anything
    return GRPOTrainer(
        model=load_adapter(model, grpo.adapter, trainable=True) if grpo.adapter else model,
        reward_funcs=_reward(job.policy, model),
        args=config,
        train_dataset=Dataset.from_list(rows).select(schedule(lengths, grpo.steps, grpo.prompts, settings.seed)),
        processing_class=tokenizer,
        peft_config=None if grpo.adapter else lora_config(model, settings.model, grpo.lora),
        callbacks=[_RequireSignal()],
    )


def _vllm_options(policy: Policy, longest_prompt: int) -> dict[str, Any]:
    """Each process runs vLLM on its own GPU, and TRL copies the merged weights into it after every step."""
    grpo = policy.settings.grpo
    if getattr(policy.config, "quantization_config", None):
        raise RunError(
            "vLLM would hold this model quantised, and could not take its trained weights; use a bfloat16 copy"
        )
    return {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": grpo.vllm_memory,
        "vllm_max_model_length": longest_prompt + grpo.max_tokens,
        # The default multiplies the ratios of all tokens, so that long completions would count for less.
        "vllm_importance_sampling_mode": "token_truncate",
        "trust_remote_code": policy.settings.model.trust_remote_code,
    }


def _reward(policy: Policy, model: Any) -> Callable[..., list[float]]:
    grpo, tokenizer = policy.settings.grpo, policy.chat.tokenizer
    reading = policy.settings.model.model_dump(include={"template_kwargs", "markers"})
    if policy.settings.grader.function:
        reading["grade"] = partial(_ask, OwnGrader(policy.settings.grader))
    if grpo.reward == "tts":
        return TTSReward(model, tokenizer, use_adapter=grpo.score_with == "policy", **reading, **policy.scorer_options)
    reader = RolloutReader(model, tokenizer, **reading)

    def control(
        prompts: Any, completions: Any, completion_ids: Any, answer: Any, log_metric: Any, **_: Any
    ) -> list[float]:
        rollouts = reader.read(prompts, completions, completion_ids, answer)
        log_metric(f"{grpo.reward}/correct", sum(rollout.correct for rollout in rollouts) / len(rollouts))
        bonuses = [max(0, 1 - rollout.tokens / grpo.max_tokens) * (grpo.reward == "length") for rollout in rollouts]
        return [rollout.correct * (1.0 + bonus) for rollout, bonus in zip(rollouts, bonuses, strict=True)]

    control.__name__ = grpo.reward  # its name in TRL's logs
    return control


def _ask(grader: OwnGrader, response: str, problem: str) -> bool:
    """A reward has no value for "unknown", so a failure stops the training."""
    if isinstance(verdict := grader.call(response, Problem(**json.loads(problem))), str):
        raise RunError(f"grader.function failed: {verdict}. The same command resumes.")
    return verdict
