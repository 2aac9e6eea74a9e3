# Control: end the thinking after so many tokens, and force the answer.
name: budget
function: train.decoding.decoders.budget
options:
  tokens: 512
  explain: false  # true lets the model write its own final part, in place of answering model.cue
