"""Whether a concept is any good, before hours are spent on training with it: `coat data inspect`."""
