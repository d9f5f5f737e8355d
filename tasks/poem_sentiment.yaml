version: 1
name: poem_sentiment
description: Lines of verse by their tone (Sheng and Uthus, 2020). Its test file serves for validation.
obtain: Run `coat data fetch poem_sentiment`.
splits:
  train: {file: poem_sentiment/train.tsv, format: poem_sentiment}
  validation: {file: poem_sentiment/test.tsv, format: poem_sentiment}
concept: label-mapping
