"""The recipe and the training run that both engines share, and the embedded engine."""
