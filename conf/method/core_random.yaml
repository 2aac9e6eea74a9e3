# @package _global_
# Control for tts_core: the same cut, limits and final part, but the steps that may go are removed in random order.
defaults:
  - tts_core@method
  - _self_
method:
  name: core_random
  function: train.methods.core.core_random
  check: train.methods.core.check_random
  measure:
    options: {longest_skip: 0}  # the cut alone
  options:
    longest_skip: 2  # steps removed in a row
