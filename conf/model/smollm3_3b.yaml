# `system` stays null: after a short system prompt in place of its template's, the model writes an empty think block.
name: HuggingFaceTB/SmolLM3-3B
template_kwargs: {enable_thinking: true}
sampling: {temperature: 0.6, top_p: 0.95, top_k: null}
