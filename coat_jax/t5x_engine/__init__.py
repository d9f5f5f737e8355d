"""The adapter to T5X, and the only code that imports it. `train.gin` and `eval.gin` are its entry points."""
