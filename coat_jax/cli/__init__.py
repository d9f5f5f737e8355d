"""Argument parsing and progress display. Commands import what they need when they run, so `--help` is quick."""
