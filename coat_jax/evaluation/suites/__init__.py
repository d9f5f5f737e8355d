"""Readers that make a `Task` of each dataset."""
