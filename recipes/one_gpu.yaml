# @package _global_
# ttsprune recipe=one_gpu
# The recommended method on the paper's data, with a reasoning model that fits one GPU. method=tts is the paper's own.
defaults:
  - override /model: r1_distill_qwen_1_5b
  - override /data: paper
  - override /method: tts_core
rate: 0.35
data: {train_size: 480, test_size: 200}
sft:  # those of the study in docs/results.md, with one pass over more rows
  epochs: 1
  batch_size: ${launch.processes}
  learning_rate: 4e-4
  warmup: 0.1
  lora: {rank: 8, alpha: 16}
