version: 1
name: banking77
description: Questions to a bank, in 77 intents (Casanueva et al., 2020).
obtain: Run `coat data fetch banking77`.
splits:
  train: banking77/train.csv
  test: banking77/test.csv
fields:
  input: text
  target: category
concept: label-mapping
