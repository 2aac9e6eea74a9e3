"""Reading a model's text: chat formats, thinking markers, steps, tokens, numbers and their perturbation."""

TEXT_VERSION = 1  # raise it whenever steps, numbers or perturbations can change: stored scores depend on them
