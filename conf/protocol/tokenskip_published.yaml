# @package _global_
# The training that TokenSkip's authors published. It comes with method=tokenskip_published, and replaces the recipe's.
sft:
  examples: null
  epochs: 3
  steps: null
  learning_rate: 5e-5
  schedule: cosine
  warmup: 0.1
  lora: {rank: 8, alpha: 16}
