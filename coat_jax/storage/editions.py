"""Which edition of the defaults a folder's work began under. It goes on under those, so that it stays one piece.

The first edition differs from today's as follows.

Training: LoRA has the learning rate of whole weights, a table of labels is grouped by first word, the hardest rows are
picked for labels too, a copy must be spelt alike, validation keeps copies of training rows, and the spelling of a
control token in a text is that token. A question is read without its dialogue or its choices.
Evaluation: a table of labels is answered in writing, the model compares labels of any lengths, and the penalties of a
generation config apply.
PET: test rows that are copies of training rows are scored, and a preset's updates don't grow with the labelled rows.
"""

import logging
from collections.abc import Mapping
from typing import Any

logger = logging.getLogger(__name__)

_KEY, _FIRST, _LATEST = "edition_of_defaults", 1, 2


def has_first_defaults(manifest: Mapping[str, Any]) -> bool:
    """Of work that has begun. New work has an empty `manifest`."""
    return bool(manifest) and manifest.get(_KEY, _FIRST) == _FIRST


def edition_entry(first_defaults: bool) -> dict[str, int]:
    """What a manifest says of its edition."""
    if first_defaults:
        logger.info("This folder goes on under the defaults that it began with. A new folder gets today's.")
    return {_KEY: _FIRST if first_defaults else _LATEST}
