"""The model under study: how it is identified, loaded and made fast."""
