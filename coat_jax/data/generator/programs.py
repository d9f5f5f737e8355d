"""Programs: steps over slots and earlier results, type-checked when built."""

from collections.abc import Mapping, Sequence

from coat_jax.data.generator.primitives import COMPARISON, NAME, NUMBER, PRIMITIVES, Primitive
from coat_jax.data.generator.values import Kind, Shape, Table, Type, Values, only

ROLES: dict[str, Kind] = {
    "member": Kind.NAME,  # A place has several: the players from Boston.
    "series": Kind.NUMBER,  # A subject has several: scores.
    "event": Kind.DATE,  # A subject has several: trips.
    "amount": Kind.NUMBER,  # A subject has one, as with all that follow: age.
    "date": Kind.DATE,
    "link": Kind.NAME,  # No two subjects share one: coach.
    "label": Kind.NAME,  # Subjects often share one: sport.
    "trait": Kind.TRUTH,
}
"""The parts that a relation can play in a question."""

SLOTS: dict[str, Type] = {
    **{role: Type(Shape.TABLE, kind) for role, kind in ROLES.items()},
    **dict.fromkeys(("x", "y", "place", "other_place", "value"), NAME),
    **dict.fromkeys(("limit", "low", "high", "rank"), NUMBER),
    "comparison": COMPARISON,
}
"""What a question can mention, and a scene binds."""


class Step:
    """A primitive and its operands: a slot by name, or an earlier step's result by its number from 1."""

    def __init__(self, primitive: str, *operands: str | int) -> None:
        self.primitive = primitive
        self.operands = operands


class Program:
    """The meaning of a question. Its `name` finds its wording."""

    def __init__(self, name: str, *steps: Step) -> None:
        self.name = name
        self.steps = steps
        self.chain = tuple(step.primitive for step in steps)
        self.slots = frozenset(operand for step in steps for operand in step.operands if isinstance(operand, str))

        types: dict[str | int, Type] = {slot: SLOTS[slot] for slot in self.slots}
        for number, step in enumerate(steps, 1):
            given = [types[operand] for operand in step.operands]
            types[number] = _result_type(PRIMITIVES[step.primitive], given, f"step {number} of {name}")
        self.answer_kind = types[len(steps)].kind

    def execute(self, bindings: Mapping[str, Values | Table]) -> Values:
        """Returns the last step's values, or raises `UnfitFacts`."""
        known: dict[str | int, Values | Table] = {slot: bindings[slot] for slot in self.slots}
        result: Values = ()
        for number, step in enumerate(self.steps, 1):
            known[number] = result = _apply(PRIMITIVES[step.primitive], [known[operand] for operand in step.operands])
        return result


def _result_type(primitive: Primitive, given: Sequence[Type], where: str) -> Type:
    """A list may stand for one value, since only the facts tell its length: `_apply` checks that."""
    pairs = zip(primitive.takes, given, strict=False)
    variable = next((have.kind for want, have in pairs if want.kind is Kind.ANY), Kind.ANY)
    *takes, gives = (
        Type(shape, variable if kind is Kind.ANY else kind) for shape, kind in (*primitive.takes, primitive.gives)
    )
    if [(t.kind, t.shape is Shape.TABLE) for t in takes] != [(t.kind, t.shape is Shape.TABLE) for t in given]:
        raise TypeError(f"{where} takes ({', '.join(map(str, takes))}), not ({', '.join(map(str, given))})")
    return gives


def _apply(primitive: Primitive, operands: Sequence[Values | Table]) -> Values:
    arguments = [
        only(tuple(operand)) if wanted.shape is Shape.ONE else operand
        for wanted, operand in zip(primitive.takes, operands, strict=True)
    ]
    result = primitive.function(*arguments)
    return (result,) if primitive.gives.shape is Shape.ONE else tuple(result)
