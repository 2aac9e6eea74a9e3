name: plain
function: train.decoding.decoders.plain
