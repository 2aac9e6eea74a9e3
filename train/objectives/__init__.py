"""An objective is a function `(Job, list[TrainingRow]) -> Trainer`. Its rows are in the order of their batches."""

import os

import torch

if not torch.cuda.is_available():
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # or importing DeepSpeed warns, even where it goes unused
