"""Reading a model's text: chat formats, thinking markers, steps, tokens, numbers and their perturbation."""
