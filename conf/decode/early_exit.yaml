# Control, after DEER (Yang et al. 2025): try the answer where a new thought begins, and stop once it is confident.
name: early_exit
function: train.decoding.decoders.early_exit
options:
  before: [Wait, Alternatively]
  confidence: 0.95  # the geometric mean of the probabilities of the answer's tokens
  explain: false  # true lets the model write its own final part, in place of keeping the trial answer
