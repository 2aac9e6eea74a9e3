# Qwen3 in thinking mode: the response opens the think block.
name: Qwen/Qwen3-4B
template_kwargs: {enable_thinking: true}
sampling: {temperature: 0.6, top_p: 0.95, top_k: 20}
lora_targets: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
