version: 1
name: hwu64
description: Requests to a home robot, in 64 intents (Liu et al., 2019). Its test file serves for validation.
obtain: Run `coat data fetch hwu64`.
splits:
  train: {file: hwu64/train/seq.in, format: hwu64}
  validation: {file: hwu64/test/seq.in, format: hwu64}
concept: label-mapping
