name: sft
function: train.objectives.sft.trainer
