# @package _global_
# ST-ICL's single epoch. It comes with method=st_icl_published, and replaces the recipe's.
sft:
  examples: null
  epochs: 1
  steps: null
