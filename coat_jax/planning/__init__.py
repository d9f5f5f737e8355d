"""Estimates of a recipe's memory and time on a device that needn't be at hand."""
