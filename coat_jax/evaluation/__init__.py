"""Scores for answers."""
