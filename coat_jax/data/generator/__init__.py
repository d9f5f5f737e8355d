"""Generated multi-step questions in TeaBReaC's schema: the built-in data, which needs no download.

A chain names primitives (`forms`). It is typed and given a program (`planning`, `programs`), which is executed on
drawn facts (`scenes`), and put into words (`wording`, `narration`, `rows`).
"""

from coat_jax.data.generator.rows import VERSION, Generator, generate, part_of, read_chains, sample_chains
from coat_jax.data.generator.settings import Settings
from coat_jax.data.generator.wording import load_wording

__all__ = ["VERSION", "Generator", "Settings", "generate", "load_wording", "part_of", "read_chains", "sample_chains"]
