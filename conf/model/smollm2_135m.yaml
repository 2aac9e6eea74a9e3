# The smallest real model, for checks. It seldom solves more than a single addition.
name: HuggingFaceTB/SmolLM2-135M-Instruct
instruction: Think step by step.  # asked for a box, it copies the request
sampling: {temperature: 0}
