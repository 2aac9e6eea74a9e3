# The paper's training model: Mamba-2, attention and expert layers. The template opens the think block.
# The adapter reaches them by in_proj, the attention projections and the shared experts.
name: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16
template_kwargs: {enable_thinking: true}
sampling: {temperature: 1.0, top_p: 1.0}
lora_targets: [in_proj, q_proj, k_proj, v_proj, o_proj, up_proj, down_proj]
