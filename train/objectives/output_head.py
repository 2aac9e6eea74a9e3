"""Spare the output head, a model's widest layer, the tokens that have no label."""


def project_labelled_tokens_only() -> None:
    """Make TRL skip prompts and padding on a CPU, as it does on a GPU. It has no public switch for this."""
    from trl.trainer import utils

    utils._use_triton = lambda _: True
