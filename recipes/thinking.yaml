# @package _global_
# ttsprune recipe=thinking
# A real thinking model learns to answer GSM8K and MATH in fewer tokens, on a CPU. It is `mixed` of docs/results.md.
# The sizes are for a CPU; with more time, raise data.test_size and evaluate.max_tokens first.
defaults:
  - override /model: smollm3_3b
  - override /data: gsm8k_math
  - override /method: tts_core
rate: 0.35
model: {quantize: int8}
data: {train_size: 36, test_size: 40}
generate: {max_tokens: 3072, batch_size: 100}
evaluate: {max_tokens: 4096}
sft:
  examples: null
  steps: 32
  batch_size: 1
  learning_rate: 4e-4
  warmup: 0.1
  lora: {rank: 8, alpha: 16}
  checkpoint_steps: 8
