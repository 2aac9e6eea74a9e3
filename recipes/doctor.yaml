# @package _global_
# ttsprune recipe=doctor model=qwen3_8b
# Check this machine with random weights of the model's shape, and estimate a run. For another recipe, add task=doctor to it.
defaults:
  - override /model: smollm2_135m
task: doctor
wandb: {mode: disabled}
