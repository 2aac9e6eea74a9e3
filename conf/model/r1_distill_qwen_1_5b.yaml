# R1-Distill: the template opens the think block. Its card advises against a system prompt.
name: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
sampling: {temperature: 0.6, top_p: 0.95}
lora_targets: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
