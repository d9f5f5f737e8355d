version: 1
name: sst5
description: Sentences of film reviews, in five grades (Socher et al., 2013).
obtain: Run `coat data fetch sst5`.
splits:
  train: {file: sst5/stsa.fine.train, format: sst5}
  test: {file: sst5/stsa.fine.test, format: sst5}
concept: label-mapping
