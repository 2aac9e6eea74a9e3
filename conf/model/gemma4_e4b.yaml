# Gemma 4 in thinking mode, which its template leaves off: the response opens the thought channel.
name: google/gemma-4-E4B-it
template_kwargs: {enable_thinking: true}
sampling: {temperature: 1.0, top_p: 0.95, top_k: 64}
lora_targets: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
