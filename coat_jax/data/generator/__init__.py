"""Generated multi-step questions in TeaBReaC's schema: the built-in data, which needs no download.

A program (`catalogue`) is a chain of typed `primitives`. Facts are drawn for it (`scenes`), it is executed over them
(`programs`), and question, facts and answer are put into words (`wording`, `rows`).
"""

from coat_jax.data.generator.catalogue import CHAINS
from coat_jax.data.generator.rows import VERSION, generate

__all__ = ["CHAINS", "VERSION", "generate"]
