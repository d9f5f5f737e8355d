version: 1
name: clinc150
description: Requests to an assistant, in 120 intents (Larson et al., 2019). Its two banking domains are left out.
obtain: Run `coat data fetch clinc150`.
splits:
  train: {file: clinc150/data_full.json, format: clinc150}
  validation: {file: clinc150/data_full.json, format: clinc150}
  test: {file: clinc150/data_full.json, format: clinc150}
concept: label-mapping
