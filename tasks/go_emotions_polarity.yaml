version: 1
name: go_emotions_polarity
description: The positive and the negative rows of go_emotions_sentiment.
obtain: Run `coat data fetch go_emotions`.
splits:
  train: {file: go_emotions/train.tsv, format: go_emotions_polarity}
  validation: {file: go_emotions/test.tsv, format: go_emotions_polarity}
concept: label-mapping
