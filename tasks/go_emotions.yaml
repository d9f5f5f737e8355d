version: 1
name: go_emotions
description: Reddit comments with one of 28 emotions (Demszky et al., 2020). Its test file serves for validation.
obtain: Run `coat data fetch go_emotions`.
splits:
  train: {file: go_emotions/train.tsv, format: go_emotions}
  validation: {file: go_emotions/test.tsv, format: go_emotions}
concept: label-mapping
