version: 1
name: go_emotions_sentiment
description: The rows of go_emotions, labelled positive, negative, ambiguous or neutral.
obtain: Run `coat data fetch go_emotions`.
splits:
  train: {file: go_emotions/train.tsv, format: go_emotions_sentiment}
  validation: {file: go_emotions/test.tsv, format: go_emotions_sentiment}
concept: label-mapping
