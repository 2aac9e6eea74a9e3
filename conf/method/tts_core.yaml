# End the thinking where the answer settles, then remove the share `rate` of its tokens that the rest misses least.
name: tts_core
function: train.methods.core.tts_core
check: train.methods.core.check
unfinished: true  # a response that hit the cap is used if its answer had settled
measure:
  function: train.methods.core_measure.measure
  options:
    confidence: 0.9  # of an early exit, at a step that states the answer
    longest_skip: 2  # steps removed in a row; 0 measures the cut alone, for rate=0
options:
  final: 'The answer is $\boxed{ANSWER}$.'  # null keeps the response's own final part
  conclude: true  # end with the sentence that says what was found, and a blank line; false ends at the cut itself
