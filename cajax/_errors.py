"""Refusals and notes. The command line imports this before it knows whether it needs JAX."""

import contextlib
import warnings
from collections.abc import Iterator


class InputError(ValueError):
    """Bad input, with a message that names the field and the cause.

    It is raised before anything is compiled. The command line prints the message and exits with status 2.
    """


class Note(UserWarning):
    """The warning for something that cajax assumed or left out, and that you should know.

    Silence it with `warnings.simplefilter("ignore", cajax.Note)`.
    """


def note(text: str) -> None:
    warnings.warn(text, Note, stacklevel=2)


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    """Say in any refusal which file or problem it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
