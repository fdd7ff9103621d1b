"""Rewrites `triton.autotune` to the configurations that won, so that the file need not tune again."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeGuard

from sandbox.records import Tuned

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_NEAREST = """\
def nearest_winners(winners, sizes):
    order = sorted(winners, key=lambda at: sum(abs(a - b) / (abs(a) + abs(b) + 1) for a, b in zip(at, sizes)))
    return [winners[at] for at in order]


"""
_BY_SIZE = '''\
def tuned_by_size(key, winners, hook=None):
    """In place of autotuning: the settings that won at the nearest of the sizes that were measured."""
    known, names = dict(winners), list(next(iter(winners.values())))

    def setting(args, name):
        sizes = tuple(args[name] for name in key)
        if sizes not in known:
            known[sizes] = nearest_winners(winners, sizes)[0]
        if hook and name == names[0]:
            hook({**args, **known[sizes]})
        return known[sizes][name]

    return triton.heuristics({name: lambda args, name=name: setting(args, name) for name in names})


'''
_IF_ALLOWED = '''\
def tuned_if_allowed(autotune, key, winners):
    """Takes the winner at the nearest size that the pruner allows, and autotunes only where it allows none."""

    def choose(tuner, kwargs):
        allowed, sizes = tuner.prune_configs(kwargs), [{**tuner.nargs, **kwargs}[name] for name in key]
        nearest = nearest_winners(winners, sizes)
        return next((config for winner in nearest for config in allowed if config.all_kwargs() == winner), None)

    def decorate(kernel):
        tuner, known = autotune(kernel), {}

        def run(*args, **kwargs):
            tuner.nargs = dict(zip(tuner.arg_names, args))
            named = {**tuner.nargs, **kwargs}
            case = (*map(named.get, tuner.keys), *(getattr(one, "dtype", None) for one in named.values()))
            if case not in known:
                known[case] = choose(tuner, kwargs)
            tuner.nargs, config = None, known[case]
            if config is None:
                return type(tuner).run(tuner, *args, **kwargs)
            tuner.best_config = config
            if config.pre_hook:
                config.pre_hook({**named, **config.all_kwargs()})
            return kernel.run(*args, **kwargs, **config.all_kwargs())

        tuner.run = run
        return tuner

    return decorate


'''
_CHOOSERS = {"tuned_by_size": _BY_SIZE, "tuned_if_allowed": _IF_ALLOWED}


class _Site(NamedTuple):
    """The lines of `node` become `before`, what replaces the call `autotune`, and `after`."""

    name: str
    node: ast.expr | ast.stmt
    autotune: ast.Call
    before: str
    after: str = ""


def pinned(source: str, results: list[Tuned]) -> str:
    """An autotuner stays if its winners are no plain values."""
    by_kernel = defaultdict(list)
    for result in results:
        by_kernel[result.kernel].append(result)
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    lines, used, first_use = source.split("\n"), set[str](), 0
    for site in sorted(_sites(tree, lines), key=lambda site: -site.node.lineno):
        pruning = ast.get_source_segment(source, site.autotune) if _may_prune(site.autotune) else None
        if (call := _replacement(by_kernel[site.name], pruning)) is not None:
            function = call.partition("(")[0]
            text = site.before + call + site.after + ("" if function in _CHOOSERS else "  # the winner of tuning")
            lines[site.node.lineno - 1 : site.node.end_lineno] = text.split("\n")
            if function in _CHOOSERS:
                used, first_use = used | {function}, site.node.lineno
    if used:
        before = max(start for start in map(_first_line, tree.body) if start <= first_use) - 1
        while before and lines[before - 1].startswith("#"):
            before -= 1
        lines[before:before] = "".join([_NEAREST, *(_CHOOSERS[name] for name in sorted(used))]).split("\n")[:-1]
    return "\n".join(lines)


def _sites(tree: ast.Module, lines: list[str]) -> Iterator[_Site]:
    """Decorators, and statements of the module such as `small = triton.autotune(...)(kernel)`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            for call in filter(_is_autotune, node.decorator_list):
                yield _Site(node.name, call, call, lines[call.lineno - 1].partition("@")[0] + "@")
    starts = {node.lineno for node in tree.body if node.col_offset}  # of statements after a semicolon
    for node in (one for one in tree.body if not starts & {one.lineno, one.end_lineno}):
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(maker, [kernel], [])) if _is_autotune(maker):
                yield _Site(name, node, maker, f"{name} = ", f"({ast.unparse(kernel)})")


def _is_autotune(node: ast.expr) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "triton.autotune"


def _may_prune(call: ast.Call) -> bool:
    is_spread = any(isinstance(one, ast.Starred) for one in call.args)
    return is_spread or len(call.args) > 2 or any(word.arg in ("prune_configs_by", None) for word in call.keywords)


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _replacement(results: list[Tuned], pruning: str | None = None) -> str | None:
    """`pruning` is the call as written, if its pruner may rule a winner out at other sizes."""
    if not results or not all(result.settings for result in results):
        return None
    first = results[0]
    key = [name for name in first.sizes if len({result.sizes.get(name) for result in results}) > 1]
    winners = {tuple(result.sizes.get(name, 0) for name in key): result.settings for result in results}
    table = "\n".join([f"{key!r}, {{", *(f"    {sizes!r}: {settings!r}," for sizes, settings in winners.items()), "}"])
    if pruning:
        return f"tuned_if_allowed({pruning}, {table})"
    if all((result.settings, result.hook) == (first.settings, first.hook) for result in results):
        return f"triton.autotune(configs=[{_config(first)}], key=[])"
    if any(result.hook != first.hook or result.settings.keys() != first.settings.keys() for result in results):
        return None
    if len(winners) == 1:
        return _replacement(results[-1:])
    return f"tuned_by_size({table}, {first.hook})" if first.hook else f"tuned_by_size({table})"


def _config(result: Tuned) -> str:
    constants: dict[str, Any] = {name: value for name, value in result.settings.items() if name not in _OPTIONS}
    options = [f"{name}={result.settings[name]!r}" for name in _OPTIONS if name in result.settings]
    hook = [f"pre_hook={result.hook}"] if result.hook and result.hook.isidentifier() else []
    return f"triton.Config({', '.join([repr(constants), *options, *hook])})"
