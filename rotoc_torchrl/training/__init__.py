"""The one training loop, with evaluation, checkpoints and the run folder."""
