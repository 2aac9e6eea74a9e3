# DPO on the pruned against the full response to each problem, with the SFT loss beside it.
name: preference
function: train.objectives.preference.trainer
options:
  beta: 0.1
  sft_weight: 1.0  # without it both responses can grow less likely
