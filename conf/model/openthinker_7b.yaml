# The first OpenThinker: Qwen2.5 tuned on OpenThoughts-114k, whose markers are plain text in its vocabulary.
name: open-thoughts/OpenThinker-7B
system: >-
  Reason at length between <|begin_of_thought|> and <|end_of_thought|>.
  Then write the solution between <|begin_of_solution|> and <|end_of_solution|>.
markers: ['<|begin_of_thought|>', '<|end_of_thought|>']
sampling: {temperature: 0.7, top_p: 0.95}
lora_targets: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
