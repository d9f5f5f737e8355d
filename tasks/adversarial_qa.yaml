version: 1
name: adversarial_qa
description: Questions written to beat a model (Bartolo et al., 2020), grouped by their first word.
obtain: >-
  Run `coat data fetch adversarial_qa`, or put a JSONL export of Hugging Face's adversarial_qa into its
  adversarial_qa folder.
splits:
  train:
    file: [adversarial_qa/train.jsonl, adversarial_qa/combined/train.json, adversarial_qa/train.json]
    max_context_chars: 2000
  validation:
    file: [adversarial_qa/validation.jsonl, adversarial_qa/combined/dev.json, adversarial_qa/dev.json]
fields:
  input: question
  context: context
  target: answers
concept: first-word
