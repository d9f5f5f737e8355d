"""An inspection's findings, for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

Findings = Mapping[str, Any]

_CONCEPTS_LISTED = 10
_BAR_WIDTH = 30
_LINE_CHARS = 240
_FEWEST_FOR_A_VERDICT = 20
_DOMINANT_SHARE = 0.8
_LEAK_MARGIN = 0.25
_OFTEN = 0.2
_RULES = {
    "one_round": "--strategy coat --one-round",
    "shortlist_3": "--strategy coat --shortlist 3",
    "coat": "--strategy coat",
}


def describe(findings: Findings) -> str:
    sections = (_groups, _left_out, _lengths, _duplicates, _rules, _prompts, _gain)
    return "\n\n".join(filter(None, ("\n".join(section(findings)) for section in sections)))


def _groups(findings: Findings) -> Iterator[str]:
    sizes, examples = list(findings["concepts"].items()), findings["examples"]
    yield f"{findings['data']}: {examples} examples in {len(sizes)} concepts; {findings['alone']} are alone in theirs"
    largest = sizes[0][1]
    for name, size in sizes[:_CONCEPTS_LISTED]:
        bar = "█" * max(1, round(_BAR_WIDTH * size / largest))
        yield f"  {bar:{_BAR_WIDTH}} {size:{len(str(largest))}}  {_cut(name)}"
    if rest := sizes[_CONCEPTS_LISTED:]:
        yield f"  and {len(rest)} more, of {rest[-1][1]} to {rest[0][1]} examples"
    if largest >= _DOMINANT_SHARE * examples:
        yield f"  One concept has {largest / examples:.0%} of the examples: its demonstrations are nearly random."


def _left_out(findings: Findings) -> Iterator[str]:
    if not findings["usable"]:
        yield f"Nothing could be trained on. {findings['unusable']}"
        return
    rules, unit = findings["rules"], findings["unit"]
    reasons = {
        "too_few_of_its_concept": f"fewer than {rules['k_min']} other inputs share their concept",
        "prompt_too_long": f"with {rules['k_min']} demonstrations they exceed {rules['max_prompt_tokens']} {unit}",
        "target_too_long": f"their targets exceed {rules['max_target_tokens']} {unit}",
    }
    yield f"Training would predict {findings['usable']} of the {findings['examples']} examples"
    for reason, found in findings["left_out"].items():
        if found["count"]:
            yield f"  {found['count']} left out: {reasons[reason]} (such as id {', '.join(found['ids'])})"
    yield f"  {findings['cut_short']:.0%} of {findings['samples']} drawn prompts have fewer demonstrations than their k"
    shown = findings["own_target_shown"]
    yield f"  {shown['shared']:.0%} show the sample's own target ({shown['random']:.0%} with random demonstrations)"
    if shown["shared"] - shown["random"] > _LEAK_MARGIN:
        yield "  The concept often gives the target away, so a model may learn just to copy."


def _lengths(findings: Findings) -> Iterator[str]:
    yield f"{'Lengths in ' + findings['unit']:17}{'min':>7}{'median':>7}{'95%':>7}{'max':>7}"
    for part, spread in findings["lengths"].items():
        yield f"  {part:15}" + "".join(f"{value:7}" for value in spread.values())
    if findings["unit"] == "words":
        yield "  A model's tokens are more than words. Count those with --tokenizer or --model."


def _duplicates(findings: Findings) -> Iterator[str]:
    found = findings["duplicates"]
    yield "Duplicates"
    such = f" (such as id {', '.join(found['ids'])})" if found["ids"] else ""
    repeated, conflicting = found["repeated_inputs"], found["conflicting_inputs"]
    yield f"  {repeated} examples repeat an input; {conflicting} inputs have differing targets{such}"
    for split, count in found["also_in"].items():
        if count is not None:
            yield f"  {count} examples of {split} have an input of this split"


def _rules(findings: Findings) -> Iterator[str]:
    """`docs/results.md` has the studies."""
    if not findings["usable"]:
        return
    yield "The rule that our studies support for such data is info: any demonstrations of the concept."
    if findings["near_copy_shown"] > _OFTEN:
        yield (
            f"  {findings['near_copy_shown']:.0%} of the prompts show a near copy of their sample. Picking is meant "
            "to keep those out, but it didn't pay on such data."
        )
    elif findings["own_target_shown"]["shared"] > _OFTEN:
        yield "  Targets recur here. Picking hides the right one, which taught models to avoid what they are shown."
    else:
        yield "  Demonstrations seldom give the answer away here, so picking has little to keep out."
    yield "  An update's arithmetic, counted and not timed, is this multiple of that under info:"
    yield from (f"  {findings['rule_costs'][name]:6.1f}  {flags}" for name, flags in _RULES.items())
    yield "  The studies are of small models. `coat study FILE --model MODEL` compares the rules on yours."


def _cut(line: str) -> str:
    return line if len(line) <= _LINE_CHARS else f"{line[: _LINE_CHARS - 65]} ... {line[-60:]}"


def _prompts(findings: Findings) -> Iterator[str]:
    for record in findings.get("prompts", ()):
        yield f"A prompt for id {record['id']} (concept {record['concept']!r}, target {record['targets']!r})"
        yield from (f"  {_cut(line)}" for line in record["inputs"].splitlines())


def _gain(findings: Findings) -> Iterator[str]:
    if not (gain := findings.get("gain")):
        if findings["usable"]:
            yield "With --model, this measures whether the concept's demonstrations help that model."
        return
    kind = findings["rules"]["likelihood"]
    yield f"The target's likelihood ({kind}) on {findings['samples']} samples, with 95% intervals"
    for key, title in (("shared", "same concept"), ("random", "random"), ("difference", "difference")):
        yield f"  {title:15}" + "{value:8.4f}  [{low:.4f}, {high:.4f}]".format_map(gain[key])
    if findings["samples"] < _FEWEST_FOR_A_VERDICT:
        yield f"  Fewer than {_FEWEST_FOR_A_VERDICT} samples are too few to trust the interval."
    elif gain["difference"]["low"] > 0:
        yield "  Demonstrations of the same concept help this model more than random ones."
    elif gain["difference"]["high"] < 0:
        yield "  Demonstrations of the same concept help this model less than random ones."
    else:
        yield "  No difference shows. The concept may not matter, or this model may not yet learn from demonstrations."
