defaults: [gemma4_e4b, _self_]
name: google/gemma-4-31B-it
