"""One program for each reasoning chain. All the chains are among TeaBReaC's training chains."""

from coat_jax.data.generator.programs import Program, Step

_MEMBERS = Step("select", "member", "place")
_OTHER_MEMBERS = Step("select", "member", "other_place")
_SERIES = Step("select", "series", "x")
_OTHER_SERIES = Step("select", "series", "y")

_TWO_AMOUNTS = (Step("select", "amount", "x"), Step("select", "amount", "y"))
_TWO_DATES = (Step("select", "date", "x"), Step("select", "date", "y"))
_TWO_TRAITS = (Step("boolean", "trait", "x"), Step("boolean", "trait", "y"))
_TWO_TOTALS = (_SERIES, Step("arithmetic_sum_single", 1), _OTHER_SERIES, Step("arithmetic_sum_single", 3))

_AMOUNTS = (_MEMBERS, Step("project", "amount", 1))
_DATES = (_MEMBERS, Step("project", "date", 1))
_WITH_TRAIT = (_MEMBERS, Step("filter", "trait", 1))
_WITH_LABEL = (_MEMBERS, Step("project", "label", 1), Step("filter_a_where_b_is_given_value", 1, 2, "value"))
_PAST_LIMIT = (*_AMOUNTS, Step("filter_a_where_b_is_compared_to", 1, 2, "comparison", "limit"))
_TOP_MEMBER = (*_AMOUNTS, Step("filter_a_where_b_is_max", 1, 2))

_PROGRAMS = (
    Program("member_count", _MEMBERS, Step("count", 1)),
    Program("series_total", _SERIES, Step("arithmetic_sum_single", 1)),
    Program("series_mean", _SERIES, Step("arithmetic_mean_single", 1)),
    Program("series_highest", _SERIES, Step("maximum_number", 1)),
    Program("series_lowest", _SERIES, Step("minimum_number", 1)),
    Program("series_ranked", _SERIES, Step("kth_highest", 1, "rank")),
    Program("latest_event", Step("select", "event", "x"), Step("maximum_date", 1)),
    Program("members_with_trait", *_WITH_TRAIT),
    Program("member_links", _MEMBERS, Step("project", "link", 1)),
    Program("both_have_trait", *_TWO_TRAITS, Step("logical_and", 1, 2)),
    Program("either_has_trait", *_TWO_TRAITS, Step("logical_or", 1, 2)),
    Program("which_has_trait", *_TWO_TRAITS, Step("arg_bool", "x", 1, "y", 2)),
    Program("amount_gap", *_TWO_AMOUNTS, Step("arithmetic_subtraction", 1, 2)),
    Program("amount_sum", *_TWO_AMOUNTS, Step("arithmetic_sum_multiple", 1, 2)),
    Program("which_is_higher", *_TWO_AMOUNTS, Step("arg_maximum_number", "x", 1, "y", 2)),
    Program("which_is_lower", *_TWO_AMOUNTS, Step("arg_minimum_number", "x", 1, "y", 2)),
    Program("amounts_compared", *_TWO_AMOUNTS, Step("compare_numbers", 1, "comparison", 2)),
    Program("which_is_earlier", *_TWO_DATES, Step("arg_minimum_date", "x", 1, "y", 2)),
    Program("days_between", *_TWO_DATES, Step("date_subtraction", 1, 2)),
    Program("same_label", Step("select", "label", "x"), Step("select", "label", "y"), Step("are_items_same", 1, 2)),
    Program("members_of_either", _MEMBERS, _OTHER_MEMBERS, Step("union", 1, 2)),
    Program("count_with_trait", *_WITH_TRAIT, Step("count", 2)),
    Program("members_without_trait", *_WITH_TRAIT, Step("list_subtraction", 1, 2)),
    Program("member_total", *_AMOUNTS, Step("arithmetic_sum_single", 2)),
    Program("top_member", *_TOP_MEMBER),
    Program("bottom_member", *_AMOUNTS, Step("filter_a_where_b_is_min", 1, 2)),
    Program("members_past_limit", *_PAST_LIMIT),
    Program("members_with_label", *_WITH_LABEL),
    Program("latest_member", *_DATES, Step("filter_a_where_b_is_max_date", 1, 2)),
    Program("earliest_date", *_DATES, Step("minimum_date", 2)),
    Program(
        "series_spread",
        _SERIES,
        Step("maximum_number", 1),
        Step("minimum_number", 1),
        Step("arithmetic_subtraction", 2, 3),
    ),
    Program(
        "series_lead",
        _SERIES,
        Step("maximum_number", 1),
        Step("kth_highest", 1, "rank"),
        Step("arithmetic_subtraction", 2, 3),
    ),
    Program("count_past_limit", *_PAST_LIMIT, Step("count", 3)),
    Program("count_in_range", *_AMOUNTS, Step("filter_a_where_b_is_in_range", 1, 2, "low", "high"), Step("count", 3)),
    Program("count_with_label", *_WITH_LABEL, Step("count", 3)),
    Program("link_of_top_member", *_TOP_MEMBER, Step("project", "link", 3)),
    Program("date_of_higher", *_TWO_AMOUNTS, Step("arg_maximum_number", "x", 1, "y", 2), Step("project", "date", 3)),
    Program("total_with_trait", *_WITH_TRAIT, Step("project", "amount", 2), Step("arithmetic_sum_single", 3)),
    Program("top_with_trait", *_WITH_TRAIT, Step("project", "amount", 2), Step("filter_a_where_b_is_max", 2, 3)),
    Program(
        "count_gap", _MEMBERS, Step("count", 1), _OTHER_MEMBERS, Step("count", 3), Step("arithmetic_subtraction", 2, 4)
    ),
    Program("which_total_is_higher", *_TWO_TOTALS, Step("arg_maximum_number", "x", 2, "y", 4)),
    Program("total_gap", *_TWO_TOTALS, Step("arithmetic_subtraction", 2, 4)),
    Program(
        "highest_gap",
        _SERIES,
        Step("maximum_number", 1),
        _OTHER_SERIES,
        Step("maximum_number", 3),
        Step("arithmetic_subtraction", 2, 4),
    ),
    Program(
        "member_spread",
        *_AMOUNTS,
        Step("maximum_number", 2),
        Step("minimum_number", 2),
        Step("arithmetic_subtraction", 3, 4),
    ),
    Program("mean_with_label", *_WITH_LABEL, Step("project", "amount", 3), Step("arithmetic_mean_single", 4)),
)

PROGRAMS: dict[tuple[str, ...], Program] = {program.chain: program for program in _PROGRAMS}
CHAINS: tuple[tuple[str, ...], ...] = tuple(program.chain for program in _PROGRAMS)
