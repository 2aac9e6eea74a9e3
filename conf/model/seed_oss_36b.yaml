# Seed-OSS with no thinking budget: the response opens the block.
name: ByteDance-Seed/Seed-OSS-36B-Instruct
markers: ['<seed:think>', '</seed:think>']
sampling: {temperature: 1.1, top_p: 0.95}
lora_targets: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
