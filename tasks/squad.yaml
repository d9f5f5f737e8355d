version: 1
name: squad
description: SQuAD v1.1 (Rajpurkar et al., 2016), grouped by the question's first word.
obtain: Download train-v1.1.json and dev-v1.1.json from https://rajpurkar.github.io/SQuAD-explorer/ into its squad folder.
splits:
  train:
    file: squad/train-v1.1.json
    max_context_chars: 2000
  validation: squad/dev-v1.1.json
concept: first-word
