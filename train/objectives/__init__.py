"""What every trainer shares: its processes, its LoRA targets, and checkpoints that can be trusted."""

import os

import torch

if not torch.cuda.is_available():
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # or importing DeepSpeed warns, even where it goes unused
