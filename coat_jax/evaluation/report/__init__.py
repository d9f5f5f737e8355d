"""Evaluations side by side: a `comparison` gives `tables` and `plots`, which become `text` and a `page`."""
