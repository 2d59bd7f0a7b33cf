"""From a formula and training rows to a frozen recipe."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.design import response
from betahat.design.encoding import Encoder, pair_codes
from betahat.design.formula import Call, Node, label, literal, parse
from betahat.design.frame import Frame, Layout
from betahat.design.levels import check_is_categorical, derive_key, group_digest, keyed_digests, used_levels
from betahat.design.recipe import GroupTerm, Inputs, Outcome, Recipe, SmoothTerm
from betahat.design.sample import Gathered, Sample
from betahat.design.terms import Expander, Expansion, invalid
from betahat.design.variables import Design, Variables, category_column
from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal, quoted
from betahat.numerics.arrays import Codes, Indices
from betahat.plugin import Estimator, Params, Response, Rows
from betahat.plugin.catalogue import RESERVED, Catalogue


@dataclass(frozen=True)
class Learned:
    recipe: Recipe
    sample: Sample
    inputs: Gathered
    codes: list[Codes]
    rows: Rows
    design: Design
    intercept: bool
    response: NDArray[Any]
    transforms: set[str]


def learn(
    formula: str,
    frame: Frame,
    weights: str | None,
    labels: Sequence[str],
    estimator: Estimator[Any],
    params: Params,
    catalogue: Catalogue,
    reserve: Callable[[int], None],
) -> Learned:
    """`labels` are the columns of folds and groups: a row needs them, but they are no predictors."""
    left, right = parse(formula)
    layout = Layout(frame.names, frame.widths)
    for column in labels:
        layout.require(column)
    expander = Expander(layout)
    response_columns = [] if left is None else expander.columns(left)
    expansion = expander.expand(right, [*response_columns, *labels, *filter(None, [weights])])
    _check_supported(estimator, params, left, expansion)

    def sort_columns(nodes: Iterable[Node]) -> tuple[list[str], list[str]]:
        numeric: dict[str, None] = {}
        categorical = []
        for node in dict.fromkeys(nodes):
            if isinstance(node, str) and layout.width.get(node):
                numeric[node] = None
            elif category_column(node, layout) is not None:
                categorical += expander.columns(node)
            else:
                if isinstance(node, Call) and node.function not in RESERVED:
                    catalogue.transform(node.function)  # a better complaint than one about its arguments
                numeric |= dict.fromkeys(expander.columns(node))
        return list(numeric), categorical

    predictors, categorical = sort_columns(_predictors(expansion))
    names = list(dict.fromkeys([*predictors, *(name for node in expansion.offsets for name in expander.columns(node))]))
    used = [*names, *categorical, *(name for group, _ in expansion.groupings for name in group)]
    if both := set(response_columns).intersection(used):
        raise invalid(f"the response {quoted(min(both))} is on both sides of the formula")
    sample = Sample(frame, layout, [*response_columns, *used, *labels], weights)
    if not estimator.traits.weights and np.any(sample.weights != 1):
        raise _unsupported(estimator, "weights other than 0 and 1")

    def variables_of(columns: list[str]) -> Variables:
        return Variables(sample, layout, columns, expander, catalogue, reserve)

    outcome, values = Outcome("", [], None), np.empty(0)
    if left is not None:
        accepts, event = estimator.response(params), getattr(params, "event", None)
        if (name := category_column(left, layout)) is None:
            own = variables_of(response_columns)
            outcome, values = response.from_numbers(label(left), own.values(own.single(left))[:, 0], accepts, event)
            if any(catalogue.transform(one).learns for one in own.transforms):
                raise invalid(f"{quoted(label(left))} depends on the training rows, so it cannot be the response")
        else:
            classes, codes = sample.levels(name)
            if left == name:
                check_is_categorical(name, classes, codes, sample.row_numbers)
            outcome, values = response.from_classes(label(left), classes, codes, accepts, event)

    variables = variables_of(names)
    design = variables.design(expansion, one_hot=estimator.traits.coding == "one_hot")
    if expansion.groupings:
        request = [formula, estimator.name, params.model_dump_json()]
        _key_groups(expansion, variables, request, [values, sample.weights])
    recipe = Recipe(
        Inputs(
            names,
            [layout.width[name] for name in names],
            sum(layout.width[name] for name in predictors),
            variables.categories,
            {name: list(frame.axes[name]) for name in frame.axes if name in names},
        ),
        design.products,
        [variables.single(node) for node in expansion.offsets],
        [_smooth(call, variables) for call in expansion.smooths],
        [_grouping(group, effects, variables) for group, effects in expansion.groupings],
        outcome,
    )
    verdicts = Verdicts(len(sample))
    rows = Encoder(recipe, catalogue).encode(variables.gathered.values, variables.codes, verdicts)
    verdicts.raise_refusal(sample.row_numbers.__getitem__)
    return Learned(
        recipe,
        sample,
        variables.gathered,
        variables.codes,
        rows,
        design,
        expansion.intercept,
        values,
        variables.transforms,
    )


def _predictors(expansion: Expansion) -> list[Node]:
    nodes = [node for term in expansion.terms for node in term]
    for call in expansion.smooths:
        nodes += [*call.arguments, *(value for name, value in call.keywords if name == "by")]
    return nodes + [node for _, effects in expansion.groupings for node in _predictors(effects)]


def _unsupported(estimator: Estimator[Any], what: str) -> Refusal:
    return Refusal("UNSUPPORTED", f"{quoted(estimator.name)} does not take {what}")


def _check_supported(estimator: Estimator[Any], params: Params, left: Node | None, expansion: Expansion) -> None:
    traits, accepts = estimator.traits, estimator.response(params)
    if left is None and Response.NONE not in accepts:
        raise invalid(f"{quoted(estimator.name)} needs a response before the `~`")
    for asked, supported, what in (
        (left is not None, accepts != Response.NONE, "a response; start the formula with `~`"),
        (expansion.offsets, traits.offset, "offset()"),
        (expansion.smooths, traits.smooths, "s() or te(); for a curve, use ns(a, 4)"),
        (expansion.groupings, traits.groupings, "random effects, such as (1 | g)"),
        (not expansion.intercept, traits.no_intercept, "`- 1` or `+ 0`"),
    ):
        if asked and not supported:
            raise _unsupported(estimator, what)
    if not (expansion.intercept or expansion.terms or expansion.smooths or expansion.groupings):
        raise invalid("the formula has no terms and no intercept, so there is nothing to fit")


def _smooth(call: Call, variables: Variables) -> SmoothTerm:
    options = dict(call.keywords)
    by, size = options.pop("by", None), options.pop("k", None)
    k = None if size is None else literal(size)
    count = len(call.arguments)
    if options or not (k is None or isinstance(k, int)) or not (count == 1 if call.function == "s" else count > 1):
        raise invalid(f"{quoted(label(call))} is not of the form s(a, k=10, by=g) or te(a, b, k=5, by=g)")
    names = list(map(label, call.arguments))
    return SmoothTerm(
        f"{call.function}({', '.join(names)})",
        "s" if call.function == "s" else "te",
        names,
        [variables.single(node) for node in call.arguments],
        k,
        None if by is None else label(by),
        None if by is None else variables.indicators(by, first=0) or variables.single(by),
    )


def _key_groups(expansion: Expansion, variables: Variables, request: list[str], arrays: list[NDArray[Any]]) -> None:
    """Replaces the groups by their keyed digests, in the order of those, which tells nothing of them either."""
    places = {variables.category(name, is_group=True) for group, _ in expansion.groupings for name in group}
    levels = [level for category in variables.categories for level in category.levels]
    key = derive_key([*request, *levels], [*arrays, variables.gathered.values, *variables.codes])
    for place in places:
        category = variables.categories[place]
        digests = keyed_digests(key, (group_digest(category.name, level) for level in category.levels))
        digests, variables.codes[place] = used_levels(digests, variables.codes[place], keep_order=False)
        variables.categories[place] = replace(category, levels=digests, key=key)


def _grouping(group: tuple[str, ...], effects: Expansion, variables: Variables) -> GroupTerm:
    categories = [variables.category(name, is_group=True) for name in group]
    codes: Codes | Indices = variables.codes[categories[0]]
    pairs = []
    for category in categories[1:]:
        paired = pair_codes(codes, variables.codes[category], len(variables.categories[category].levels))
        distinct, codes = np.unique(paired, return_inverse=True)
        pairs.append(distinct)
    design = variables.design(effects)
    names = ["(Intercept)"] * effects.intercept + design.column_names
    return GroupTerm(":".join(group), names, effects.intercept, design.products, categories, pairs)
