# A plain instruct model that runs on a CPU.
name: HuggingFaceTB/SmolLM2-360M-Instruct
instruction: ''  # it shows its working unasked; asked for steps, it often loops on real problems
sampling: {temperature: 0}
