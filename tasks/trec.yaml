version: 1
name: trec
description: Questions by the six kinds of their answers (Li and Roth, 2002).
obtain: Run `coat data fetch trec`.
splits:
  train: {file: trec/TREC.train, format: trec}
  test: {file: trec/TREC.test, format: trec}
concept: label-mapping
