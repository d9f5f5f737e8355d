version: 1
name: customer_reviews
description: Positive and negative sentences of product reviews (Hu and Liu, 2004). Every fourth is a test row.
obtain: Run `coat data fetch customer_reviews`.
splits:
  train: {file: customer_reviews/custrev.all, format: customer_reviews}
  test: {file: customer_reviews/custrev.all, format: customer_reviews}
concept: label-mapping
