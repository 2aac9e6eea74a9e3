"""Text generation, by transformers or vLLM, from the same prompt ids and settings."""
