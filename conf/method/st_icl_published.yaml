# @package _global_
# ST-ICL's published sampling. Its authors tune all weights; here it is LoRA, at the recipe's rate.
defaults:
  - st_icl@method
  - _self_
method:
  name: st_icl_published
  search: {few_shot: 16, zero_shot: 16}
