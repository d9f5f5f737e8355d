"""T5 and mT5 in Flax, with their tokenizers, decoding, import and export."""
