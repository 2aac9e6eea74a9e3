# Control: thinking switched off.
name: no_think
function: train.decoding.decoders.no_think
