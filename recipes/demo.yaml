# @package _global_
# ttsprune recipe=demo task=shorten
# A small real model learns to reason in fewer tokens, on a CPU, with no account and no data download.
# With task=shorten, as in `make demo`, the candidates race; without it, one method is trained.
defaults:
  - override /model: smollm2_360m
  - override /data: word_problems
  - override /method: st_icl
model:
  instruction: Think step by step.  # for a reasoning model's wordiness on problems this easy
  quantize: int8
data: {train_size: 40, validation_size: 32, test_size: 60}
generate: {max_tokens: 256, batch_size: 64}
shorten:
  max_tokens: 256  # this model's capped responses are loops, which no cap ends
  candidates:
    - decode=concise
    - method=tts rate=0.5
    - method=tts_core rate=0.35
    - method=st_icl
sft:
  examples: 20
  batch_size: 4
  micro_batch_size: 4
  learning_rate: 5e-4
  activation_checkpointing: false
  checkpoint_steps: 5
