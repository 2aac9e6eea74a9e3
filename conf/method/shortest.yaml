# Control: train on the shortest correct of several plain samples.
name: shortest
function: train.methods.st_icl.shortest
uses_rate: false
search:
  few_shot: 0
  zero_shot: 7  # besides the first response
  exemplars: built_in  # unused without few-shot samples
  shots: 1
  sampling: {temperature: 0.7, top_p: 0.95, top_k: 40}  # ST-ICL's; the model's own may be greedy
