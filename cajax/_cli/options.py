"""What the commands share: their options, and how they write results."""

import contextlib
import functools
import inspect
import json
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer import Option

from cajax._base.writing import atomically
from cajax._errors import InputError
from cajax.instances import BY_NAME

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ProblemName = Annotated[
    list[str],
    typer.Argument(metavar="PROBLEM", help=f"A TOML file, a table, evaluation logs, or: {', '.join(BY_NAME)}."),
]
Delta = Annotated[float, typer.Option(help="The error level.")]
LiveRule = Annotated[
    str | None, typer.Option(help="As in simulate. Default: race for scores or coins, else recommended.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, typer.Option(help="With the replicate's number, it decides every draw.")]
ENGINE_HELP = "compiled, for CPUs; cuda, for NVIDIA cards; xla, for any device and as the reference; or auto."
Replicates = Annotated[int, typer.Option(help="Independent runs of each rule.")]
DECIMAL_HELP = "point or comma: the decimal mark, where a number such as 1.200 can be read two ways."
_OPTIONS: dict[str, tuple[type, str]] = {
    "family": (str, "bounded, bernoulli, gaussian, poisson or exponential."),
    "query": (str, "For instance best-arm:epsilon=0.01, top-m:m=3 or threshold:level=0.5,direction=min."),
    "name_column": (str, "The heading of the arms' names."),
    "mean_column": (str, "The heading of the guessed means, with a row for each arm."),
    "reward_column": (str, "The heading of pilot rewards, with a row for each observation."),
    "successes_column": (str, "The heading of the counts of successes, in place of means."),
    "trials_column": (str, "The heading of the counts of trials that they are out of."),
    "cost_column": (str, "The heading of the price of one pull."),
    "variance_column": (str, "The heading of the gaussian variances."),
    "variance": (float, "One gaussian variance for all arms."),
    "estimate_variances": (bool, "The variances are guesses, and the experiment has to estimate them."),
    "percent": (bool, "Means and rewards are percentages. Levels and epsilons are still from 0 to 1."),
    "decimal": (str, DECIMAL_HELP),
    "reward_range": (str, "LOW,HIGH: the range of the scores. Levels, epsilons and margins are on that scale too."),
    "cap": (bool, "Count a reward past an end of --reward-range as that end. The answer is about the capped means."),
    "cost_per": (str, "Each cost is for this many pulls: a number or a heading."),
    "unpriced": (str, "What to do with a zero or blank cost: skip, or a price."),
    "repeats": (str, "number: tell repeated names apart by their rows."),
    "shape": (str, "increasing, decreasing or unimodal: how the means are known to run down the table."),
    "lipschitz": (float, "The most that the mean changes for each unit of the column position."),
    "pool": (bool, "PROBLEM holds arms' scores on shared questions: tables, logs, or folders of them."),
    "prices": (str, "With --pool: a table with the columns name and cost."),
    "questions": (str, "For an experiment on a pool: the number of questions, or a table with a column of them."),
    "question_column": (str, "The heading of the questions."),
    "scope": (str, "What a pool's answer is about: population (the default), for any questions like these; or pool."),
    "metric": (str, "Which of the logs' metrics or scorers is the score."),
    "filter": (str, "Which of a harness's filters to read."),
}
_ONLY_FOR_RECORD = {"period_column": (str, "The heading of the periods, such as days, within which no mean moves.")}
_FOR_RECORD = (
    *_ONLY_FOR_RECORD,
    "name_column",
    "question_column",
    "reward_column",
    "successes_column",
    "trials_column",
    "percent",
    "decimal",
    "metric",
    "filter",
)


def as_json(data: object) -> str:
    return json.dumps(data, allow_nan=False)


@contextlib.contextmanager
def new_figure(path: Path) -> Iterator["Figure"]:
    """A Matplotlib figure, saved once it is drawn."""
    from matplotlib.figure import Figure  # slow, and most commands draw nothing

    figure = Figure(figsize=(8, 5), layout="constrained")
    yield figure
    with atomically(path) as file:
        figure.savefig(file, dpi=130, format=path.suffix[1:] or "png")


def prepare_folder(out: Path) -> None:
    """Find out before a long run, and not after it, that its results cannot be written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder --out {out}: {error.strerror}") from None


def with_table_options(command: Callable[..., None], names: Collection[str] = _OPTIONS) -> Callable[..., None]:
    """The command with those options in place of its parameter `table`, which gets the ones that are given."""
    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "table"]
    for name in names:
        kind, text = (_OPTIONS | _ONLY_FOR_RECORD)[name]
        option = Option(f"--{name.replace('_', '-')}", help=f"[table] {text}")
        annotation = cast(Any, Annotated)[kind | None, option]  # a type that is made while running
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        table = {name: value for name in names if (value := arguments.pop(name)) is not None}
        for name in {"cost_per", "unpriced"} & set(table):
            with contextlib.suppress(ValueError):
                table[name] = float(table[name])
        if table.get("questions", "").isdecimal():
            table["questions"] = int(table["questions"])
        if len(arguments.get("problem", ())) == 1:  # only logs come several at a time
            (arguments["problem"],) = arguments["problem"]
        command(**arguments, table=table)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


with_record_options = functools.partial(with_table_options, names=_FOR_RECORD)
