# @package _global_
# TokenSkip as published: one adapter learns mixed ratios, and `rate` is what the prompt asks for at evaluation.
method:
  name: tokenskip_published
  function: train.methods.tokenskip.compress
  needs: [compressor]
  prompt_suffix: <|eot_id|>KEPT<|eot_id|>  # KEPT becomes 1 - rate; the whole is left out at rate 0
  options:
    ratios: [0.5, 0.6, 0.7, 0.8, 0.9, 1.0]  # shares kept
    keep_digits: false  # its authors set this for Llama only
