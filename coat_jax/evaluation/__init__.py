"""Few-shot evaluation: `catalogue` finds tasks, `prompts` fixes their text, `run` answers them, `results` sums up."""
