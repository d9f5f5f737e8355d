"""BERT, RoBERTa and their like, with sentence embedders. The rest of the project reaches them through `families`."""
