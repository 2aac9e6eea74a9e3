# Control: ask for brevity.
name: concise
function: train.decoding.decoders.concise
options:
  request: Be concise, in your thinking too.
