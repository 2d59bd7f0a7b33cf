"""Names the argument whose type made a call fail. A call that works pays for no check."""

import dataclasses
import functools
import inspect
import numbers
import os
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin

from betahat_client.errors import invalid

C = TypeVar("C", bound=type)

_FAILURES = (AttributeError, OverflowError, TypeError, ValueError)
_KINDS: dict[Any, tuple[Any, str]] = {
    str: (str, "text"),
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    Path: (os.PathLike, "a path"),
    Mapping: (Mapping, "a mapping"),
    Iterable: (Iterable, "a list or an iterator"),
    Callable: (Callable, "a function"),
    types.NoneType: (types.NoneType, "None"),
}


def naming_wrong_types(cls: C) -> C:
    """For every public method of the class."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, _guarded(method))
    return cls


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except _FAILURES as error:
            _blame(error, method, args, kwargs)

    def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
        try:
            yield from method(*args, **kwargs)
        except _FAILURES as error:
            _blame(error, method, args, kwargs)

    return functools.wraps(method)(stream if inspect.isgeneratorfunction(method) else call)


def _blame(error: Exception, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
    """Where every argument is in order, the error is someone else's, such as a callback's, and goes on as it is."""
    # An argument too many or too few stays Python's own error.
    given = dict(zip(inspect.signature(method).parameters, args, strict=False)) | kwargs
    for name, value in given.items():
        if isinstance(error, UnicodeEncodeError) and isinstance(value, str) and value == error.object:
            raise invalid("INVALID_OPTION", f"`{name}` must be valid Unicode, which {value[:80]!a} is not") from error
        annotation = method.__annotations__.get(name)
        choices = get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)
        kinds = list(map(_kind, choices))
        known = [kind for kind in kinds if kind]
        if len(known) == len(kinds) and not any(isinstance(value, kind) for kind, _ in known):
            wanted = " or ".join(words for _, words in known)
            raise invalid("INVALID_OPTION", f"`{name}` must be {wanted}, not {type(value).__name__}") from error
    raise error


def _kind(annotation: Any) -> tuple[Any, str] | None:
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return annotation, f"a {annotation.__name__}"
    return _KINDS.get(str if get_origin(annotation) is Literal else get_origin(annotation) or annotation)
