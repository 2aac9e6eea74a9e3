"""Spare the output head, a model's widest layer, the tokens that have no label."""


def project_labelled_tokens_only() -> None:
    """TRL skips prompts and padding only with Triton, so not on a CPU. That module asks for no other purpose."""
    from trl.trainer import utils

    utils._use_triton = lambda _: True
