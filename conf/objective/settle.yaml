# Train only the decision to stop thinking (Brown, Fu and Russell 2026). It needs no gold answers.
name: settle
function: train.objectives.settle.trainer
options:
  stop_weight: 0.1  # of a missed stop, against 1 for one that comes too early; higher is shorter
  kl_weight: 0.2  # holds the rest of the response to the model that training starts from
method:  # it labels whole responses, so `method` and `rate` do not apply
  name: settle
  function: train.methods.settle.label
  check: train.methods.settle.check
  uses_rate: false
  unfinished: true
  measure: {function: train.methods.settle.read_out}
