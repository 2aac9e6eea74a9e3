# @package _global_
# ttsprune recipe=smoke model.name=ID_OR_FOLDER
# One training job at the smallest size, to see that a model or a cluster works. Its accuracy means nothing.
defaults:
  - override /model: smollm2_135m
  - override /data: sums
compressor: microsoft/llmlingua-2-bert-base-multilingual-cased-meetingbank
data: {train_size: 8, test_size: 4}
generate: {max_tokens: 512}
sft:
  examples: 8
  steps: 3
  batch_size: 8
  micro_batch_size: 2
  learning_rate: 1e-3
  lora: {rank: 8, alpha: 8, dropout: 0.0}  # no dropout, so that launches can be compared
  checkpoint_steps: 1
evaluate: {max_tokens: 24}
