version: 1
name: clinc150_domains
description: The rows of clinc150, labelled by their eight domains.
obtain: Run `coat data fetch clinc150`.
splits:
  train: {file: clinc150/data_full.json, format: clinc150_domains}
  validation: {file: clinc150/data_full.json, format: clinc150_domains}
  test: {file: clinc150/data_full.json, format: clinc150_domains}
concept: label-mapping
