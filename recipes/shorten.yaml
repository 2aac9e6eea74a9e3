# @package _global_
# ttsprune recipe=shorten model=qwen3_4b data.train=problems.csv shorten.tolerance=0.02
# Find the shortest model that keeps your accuracy: race the candidates, test the winner once, and ship it.
task: shorten
data:
  train_size: 200
  validation_size: 300
  test_size: 1300  # enough to resolve 2 points
sft:  # the settings of the study in docs/results.md, with one pass over more rows
  examples: null
  epochs: 1
  batch_size: ${launch.processes}
  learning_rate: 4e-4
  warmup: 0.1
  lora: {rank: 8, alpha: 16}
