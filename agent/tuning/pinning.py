"""Rewrites `triton.autotune` to the configurations that won, so that the file never tunes again."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sandbox.records import Tuned

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_CHOOSER = '''\
def tuned_by_size(key, winners, hook=None):
    """In place of autotuning: the settings that won at the nearest of the sizes that were measured."""
    known, names = dict(winners), list(next(iter(winners.values())))

    def setting(args, name):
        sizes = tuple(args[name] for name in key)
        if sizes not in known:
            nearest = min(winners, key=lambda at: sum(abs(a - b) / (abs(a) + abs(b) + 1) for a, b in zip(at, sizes)))
            known[sizes] = winners[nearest]
        if hook and name == names[0]:
            hook({**args, **known[sizes]})
        return known[sizes][name]

    return triton.heuristics({name: lambda args, name=name: setting(args, name) for name in names})


'''


class _Site(NamedTuple):
    """The lines of `node` become `before`, the new call and `after`."""

    name: str
    node: ast.expr | ast.stmt
    before: str
    after: str = ""


def pinned(source: str, results: list[Tuned]) -> str:
    """An autotuner stays if its winners are no plain values, or if a pruner may rule them out elsewhere."""
    by_kernel = defaultdict(list)
    for result in results:
        by_kernel[result.kernel].append(result)
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    lines, first_use = source.split("\n"), None
    for site in sorted(_sites(tree, lines), key=lambda site: -site.node.lineno):
        if (call := _replacement(by_kernel[site.name])) is not None:
            is_table = call.startswith("tuned_by_size")
            text = site.before + call + site.after + ("" if is_table else "  # the winner of tuning")
            lines[site.node.lineno - 1 : site.node.end_lineno] = text.split("\n")
            first_use = site.node.lineno if is_table else first_use
    if first_use is not None:
        before = max(start for start in map(_first_line, tree.body) if start <= first_use) - 1
        while before and lines[before - 1].startswith("#"):
            before -= 1
        lines[before:before] = _CHOOSER.split("\n")[:-1]
    return "\n".join(lines)


def _sites(tree: ast.Module, lines: list[str]) -> Iterator[_Site]:
    """Decorators, and statements of the module such as `small = triton.autotune(...)(kernel)`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            for decorator in filter(_is_unpruned_autotune, node.decorator_list):
                yield _Site(node.name, decorator, lines[decorator.lineno - 1].partition("@")[0] + "@")
    starts = {node.lineno for node in tree.body if node.col_offset}  # of statements after a semicolon
    for node in (one for one in tree.body if not starts & {one.lineno, one.end_lineno}):
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(maker, [kernel], [])) if _is_unpruned_autotune(maker):
                yield _Site(name, node, f"{name} = ", f"({ast.unparse(kernel)})")


def _is_unpruned_autotune(node: ast.expr) -> bool:
    if not (isinstance(node, ast.Call) and ast.unparse(node.func) == "triton.autotune"):
        return False
    return len(node.args) < 3 and all(word.arg not in ("prune_configs_by", None) for word in node.keywords)


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _replacement(results: list[Tuned]) -> str | None:
    if not results or not all(result.settings for result in results):
        return None
    first = results[0]
    if all((result.settings, result.hook) == (first.settings, first.hook) for result in results):
        return f"triton.autotune(configs=[{_config(first)}], key=[])"
    if any(result.hook != first.hook or result.settings.keys() != first.settings.keys() for result in results):
        return None
    key = [name for name in first.sizes if len({result.sizes.get(name) for result in results}) > 1]
    winners = {tuple(result.sizes.get(name, 0) for name in key): result.settings for result in results}
    if len(winners) == 1:
        return _replacement(results[-1:])
    rows = [f"    {sizes!r}: {settings!r}," for sizes, settings in winners.items()]
    return "\n".join([f"tuned_by_size({key!r}, {{", *rows, f"}}, {first.hook})" if first.hook else "})"])


def _config(result: Tuned) -> str:
    constants: dict[str, Any] = {name: value for name, value in result.settings.items() if name not in _OPTIONS}
    options = [f"{name}={result.settings[name]!r}" for name in _OPTIONS if name in result.settings]
    hook = [f"pre_hook={result.hook}"] if result.hook and result.hook.isidentifier() else []
    return f"triton.Config({', '.join([repr(constants), *options, *hook])})"
