import dataclasses
import hashlib
import json

import pydantic
import pytest

from coat_jax.storage.identity import Identity, record, recorded
from coat_jax.storage.migrations import matches, version_1_key


@recorded("Recipe", "rate steps")
@dataclasses.dataclass
class AsReleased:
    rate: float
    steps: tuple = (1,)


@recorded("Recipe", "rate steps")
class RenamedReorderedAndGrown(pydantic.BaseModel):
    rank: int = 0
    steps: tuple = (1,)
    rate: float


def keys_of(value):
    identity = Identity("thing", {"recipe": value})
    return identity.key, version_1_key(identity)


def test_a_key_is_the_hash_of_a_versioned_record():
    text = '{"kind": "thing", "parts": {"recipe": {"rate": 0.5, "steps": [1]}}, "version": 2}'
    assert keys_of(AsReleased(0.5))[0] == hashlib.sha256(text.encode()).hexdigest()


def test_a_class_may_be_renamed_reordered_and_given_a_field():
    assert keys_of(RenamedReorderedAndGrown(rate=0.5)) == keys_of(AsReleased(0.5))


def test_a_new_field_counts_in_keys_of_both_versions_once_it_is_set():
    grown, released = keys_of(RenamedReorderedAndGrown(rate=0.5, rank=8)), keys_of(AsReleased(0.5))
    assert not set(grown) & set(released)


def test_the_kind_and_the_names_count_but_not_their_order():
    key = Identity("a", {"x": 1, "y": 2}).key
    assert Identity("a", {"y": 2, "x": 1}).key == key
    assert Identity("a", {"x": 2, "y": 1}).key != key
    assert Identity("b", {"x": 1, "y": 2}).key != key


def test_the_first_key_is_made_only_when_the_current_one_doesn_t_match():
    identity = Identity("model", {})  # It has no weights to hash again.
    assert matches(identity, identity.key)
    with pytest.raises(AttributeError):
        matches(identity, "another key")


@pytest.mark.parametrize("value", [(), (1,), [("it's", None), {"é": 1e-5}], True, {"a": [(1, 2)]}])
def test_plain_values_were_spelt_as_python_prints_them(value):
    assert version_1_key(Identity("a", {"x": value})) == hashlib.sha256(repr(value).encode()).hexdigest()
    assert record(value) == json.loads(json.dumps(value))


def test_an_undeclared_class_can_t_enter_a_key():
    with pytest.raises(TypeError, match="recorded"):
        Identity("a", {"x": dataclasses.make_dataclass("Other", [])()})
