# Control for tts_core: the same cut, limits and final part, but the steps that may go are removed in random order.
name: core_random
function: train.methods.core_random.core_random
check: train.methods.core_random.check
unfinished: true
measure:
  function: train.methods.core_measure.measure
  options:
    confidence: 0.9
    longest_skip: 0  # the cut alone
options:
  final: 'The answer is $\boxed{ANSWER}$.'
  conclude: true
  longest_skip: 2  # steps removed in a row
