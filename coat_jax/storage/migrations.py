"""All that is known of what earlier releases stored: their keys, and the defaults that their work began under.

Work goes on under its own edition of the defaults, so that it stays one piece. The first edition differs as follows.

Training: LoRA has the learning rate of whole weights, a table of labels is grouped by first word, the hardest rows are
picked for labels too, a copy must be spelt alike, validation keeps copies of training rows, and the spelling of a
control token in a text is that token. A question is read without its dialogue or its choices.
Evaluation: a table of labels is answered in writing, the model compares labels of any lengths, and the penalties of a
generation config apply.
PET: test rows that are copies of training rows are scored, and a preset's updates don't grow with the labelled rows.
"""

import dataclasses
import hashlib
import logging
from collections.abc import Collection, Mapping
from typing import Any

from coat_jax.storage.identity import Identity, declared

logger = logging.getLogger(__name__)

_KEY, _FIRST, _LATEST = "edition_of_defaults", 1, 2
_T5_TOKENIZER_FILES = ("spiece.model", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


def has_first_defaults(manifest: Mapping[str, Any]) -> bool:
    """Of work that has begun. New work has an empty `manifest`."""
    return bool(manifest) and manifest.get(_KEY, _FIRST) == _FIRST


def edition_entry(first_defaults: bool) -> dict[str, int]:
    """What a manifest says of its edition."""
    if first_defaults:
        logger.info("This folder goes on under the defaults that it began with. A new folder gets today's.")
    return {_KEY: _FIRST if first_defaults else _LATEST}


def _spelling(value: Any, without: Collection[str] = ()) -> str:
    """The text that keys of version 1 were made of: Python's `repr`, with the names that `recorded` has fixed."""
    if found := declared(value):
        fields = (f"{name}={_spelling(item)}" for name, item in found[1].items() if name not in without)
        return f"{found[0]}({', '.join(fields)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {_spelling(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_spelling, value))
        return f"[{items}]" if isinstance(value, list) else f"({items},)" if len(value) == 1 else f"({items})"
    return repr(version_1_key(value) if isinstance(value, Identity) else value)


def _model_description(config: Any, tokenizer: Any) -> bytes:
    """What a key of version 1 hashed beside the weights. Only PET's tokenizers have a mask."""
    if not hasattr(tokenizer, "mask"):
        return _spelling((config.architecture(), tokenizer.fingerprint)).encode()
    spelt = _spelling(config, without=["execution"])
    if not tokenizer.sentinels:
        return f"RobertaNetwork(config={spelt})".encode() + bytes(tokenizer.files.get("tokenizer.json", b""))
    spelt = spelt.removesuffix(")") + ", remat=False, attention='whole', ragged_decoding=False)"
    network = f"T5Network(config={spelt}, mask={tokenizer.mask}, head_dropout=0.0)"
    return network.encode() + b"".join(tokenizer.files_as_found.get(name, b"") for name in _T5_TOKENIZER_FILES)


def version_1_key(identity: Identity) -> str:
    values = list(identity.parts.values())
    if identity.kind == "model":
        return str(identity.of.weights_digest(_model_description(identity.of.config, identity.of.tokenizer)))
    if identity.kind == "PET model":
        return version_1_key(identity.parts["model"])
    hashed = {"PET task": values[:1], "PET run": [1, *values], "constructed prompts": [tuple(values)]}
    parts = hashed.get(identity.kind, values)
    return hashlib.sha256(
        b"".join(one if isinstance(one, bytes) else _spelling(one).encode() for one in parts)
    ).hexdigest()


def _as_first_merged(identity: Identity) -> Identity:
    """With any adapter in it merged as it was before: under the machine's own rounding."""
    if identity.kind == "model" and (model := identity.of).first_merge:
        earlier: Identity = dataclasses.replace(model, params=model.first_merge()).identity()
        return earlier
    parts = {name: _as_first_merged(one) if isinstance(one, Identity) else one for name, one in identity.parts.items()}
    return Identity(identity.kind, parts, identity.of)


def matches(identity: Identity, stored: object) -> bool:
    """Whether a stored key of any version is this thing's."""

    def is_key_of(one: Identity) -> bool:
        return stored == one.key or stored == version_1_key(one)

    return is_key_of(identity) or is_key_of(_as_first_merged(identity))
