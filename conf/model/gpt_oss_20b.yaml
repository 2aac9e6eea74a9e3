# gpt-oss: the reasoning is the analysis channel. It has no shared expert, so the adapter reaches the routed ones.
name: openai/gpt-oss-20b
template_kwargs: {reasoning_effort: medium}
sampling: {temperature: 1.0, top_p: 1.0}
lora_targets: [q_proj, k_proj, v_proj, o_proj]
lora_parameters: [mlp.experts.gate_up_proj, mlp.experts.down_proj]
