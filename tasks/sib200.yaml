version: 1
name: sib200
description: English sentences on seven topics (Adelani et al., 2024). Its test file serves for validation.
obtain: Run `coat data fetch sib200`.
splits:
  train: sib200/eng_Latn/train.tsv
  validation: sib200/eng_Latn/test.tsv
fields:
  input: text
  target: category
concept: label-mapping
