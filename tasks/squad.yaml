version: 1
name: squad
description: SQuAD v1.1 (Rajpurkar et al., 2016), grouped by the question's first word.
obtain: Run `coat data fetch squad`.
splits:
  train:
    file: squad/train-v1.1.json
    max_context_chars: 2000
  validation: squad/dev-v1.1.json
concept: first-word
