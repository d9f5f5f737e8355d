version: 1
name: ag_news
description: News on four topics (Zhang, Zhao and LeCun, 2015).
obtain: Run `coat data fetch ag_news`.
splits:
  train: {file: ag_news/train.csv, format: ag_news}
  test: {file: ag_news/test.csv, format: ag_news}
concept: label-mapping
