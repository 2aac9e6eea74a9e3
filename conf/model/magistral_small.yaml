# Magistral Small 1.2 thinks when its system prompt asks it to. This copy adds the chat template that Mistral's lacks.
name: unsloth/Magistral-Small-2509
system: Work the problem out first, as [THINK]your draft[/THINK]. Then give an answer that stands on its own.
markers: ['[THINK]', '[/THINK]']
sampling: {temperature: 0.7, top_p: 0.95}
lora_targets: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
