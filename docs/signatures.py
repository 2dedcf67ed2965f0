"""A Griffe extension for the reference: the constructors of Equinox modules, which the source does not spell out."""

import inspect

import equinox as eqx
import griffe


class Constructors(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        running = griffe.dynamic_import(cls.path)
        if "__init__" in cls.members or not issubclass(running, eqx.Module):
            return
        parameters = [
            griffe.Parameter(
                name,
                annotation=cls.all_members[name].annotation,
                kind=griffe.ParameterKind[given.kind.name.lower()],
                default=None if given.default is given.empty else repr(given.default),
            )
            for name, given in inspect.signature(running).parameters.items()
        ]
        itself = griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)
        cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(itself, *parameters)))
