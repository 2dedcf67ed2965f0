"""A digest of a user's code, by which a stored sweep notices that a rule has been edited."""

import ast
import hashlib
import inspect
import site
import sysconfig
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import equinox as eqx
import jax.numpy as jnp

INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def digest_of_code(classes: Sequence[type]) -> str:
    """Of the classes' methods, and the user's functions and constants that they lead to. Comments do not count."""
    packages = {kind.__module__.partition(".")[0] for kind in classes}

    def is_users(function: FunctionType) -> bool:
        package, file = str(function.__module__).partition(".")[0], Path(function.__code__.co_filename)
        return package in packages or not (package == "cajax" or any(map(file.is_relative_to, INSTALLED)))

    members = (each for kind in classes for each in vars(kind).items())
    pending = [(name, member) for name, member in members if callable(member) or not name.startswith("__")]
    texts, seen = set(), set()
    while pending:
        name, thing = pending.pop()
        wrapped: Any = thing.fget if isinstance(thing, property) else thing
        function = inspect.unwrap(wrapped)  # as from `jax.jit`
        if _is_constant(thing):
            texts.add(f"{name} = {thing.tolist() if eqx.is_array(thing) else thing!r}")
        elif inspect.isfunction(function) and function not in seen and is_users(function):
            seen.add(function)
            if tree := _syntax_of(function):
                texts.add(ast.unparse(tree))
                pending += _globals_in(tree, function.__globals__)
    return hashlib.sha256("".join(sorted(texts)).encode()).hexdigest()


def _is_constant(thing: Any) -> bool:
    if isinstance(thing, tuple):
        return all(map(_is_constant, thing))
    return isinstance(thing, str | int | float) or (eqx.is_array(thing) and jnp.issubdtype(thing.dtype, jnp.number))


def _syntax_of(function: FunctionType) -> ast.Module | None:
    """Code that was generated, or typed at a plain prompt, has no source."""
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return None


def _globals_in(tree: ast.Module, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """What a function reads of its module's `scope`, and of the modules that are imported there."""
    nodes = list(ast.walk(tree))
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for path in (ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)):
        first, *rest = path.split(".")
        thing = None if first in local else scope.get(first)
        for name in rest:
            thing = vars(thing).get(name) if inspect.ismodule(thing) else None
        yield path, thing
