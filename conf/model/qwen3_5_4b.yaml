# Qwen3.5 in thinking mode: gated delta layers between attention layers. The template opens the think block.
# Its card also advises model.sampling.presence_penalty=1.5, which this preset leaves off.
name: Qwen/Qwen3.5-4B
template_kwargs: {enable_thinking: true}
sampling: {temperature: 1.0, top_p: 0.95, top_k: 20}
lora_targets: [q_proj, k_proj, v_proj, o_proj, in_proj_qkv, in_proj_z, in_proj_a, in_proj_b, out_proj,
               gate_proj, up_proj, down_proj]
