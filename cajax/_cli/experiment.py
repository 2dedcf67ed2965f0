from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cajax._base.parts import configure
from cajax._base.writing import as_csv, atomically
from cajax._cli.options import (
    DECIMAL_HELP,
    AsJson,
    Delta,
    LiveRule,
    ProblemName,
    as_json,
    with_record_options,
    with_table_options,
)
from cajax._errors import InputError, note
from cajax._experiment.experiment import Experiment
from cajax._experiment.intake.results import FAILURES, detail_columns, reward_columns
from cajax._learning.rules import RULES
from cajax._learning.stops import STOPS
from cajax._types import Record

experiment = Typer(no_args_is_help=True, rich_markup_mode=None)

File = Annotated[Path, Argument(metavar="FILE", help="The experiment's SQLite file.")]
Cost = Annotated[float | None, Option(help="What the trial actually cost, if not its price.")]
FAILURES_HELP = "How to take a failed trial: unknown, so at its worst; random, so left out; or the reward to give it."


@experiment.command()
@with_table_options
def new(
    file: File,
    problem: ProblemName,
    table: Record,
    budget: Annotated[float, Option(help="The most that may be committed.")],
    delta: Delta = 0.01,
    rule: LiveRule = None,
    stop: Annotated[str, Option(help="mixture, glr, glr-heuristic or none.")] = "mixture",
    seed: Annotated[int | None, Option(help="It decides every draw. A race gets a fresh one by default.")] = None,
    failures: Annotated[str, Option(help=FAILURES_HELP)] = "unknown",
    json: AsJson = False,
) -> None:
    """Start an experiment. The problem's means, if it has any, are not used."""
    parts: Record = {
        "rule": rule and configure("rule", RULES, rule, delta=delta),
        "stop": configure("stop", STOPS, stop, delta=delta),
    }
    with Experiment(
        problem, budget, file, delta=delta, seed=seed, failures=_as_failures(failures), **parts, **table
    ) as created:
        names = created.problem.names
    print(as_json({"names": names}) if json else f"{file} holds a new experiment on {len(names):,} arms.")


@experiment.command()
def ask(
    file: File,
    n: Annotated[int, Argument(help="The most trials to hand out.")] = 1,
    pending: Annotated[bool, Option("--pending", help="List the trials that await a result instead.")] = False,
    json: AsJson = False,
) -> None:
    """Reserve the next trials, and print them as CSV to fill in."""
    with Experiment.open(file) as opened:
        trials = opened.pending() if pending else opened.ask(n)
        rows = [{"trial": t.number, "name": t.name, "arm": t.arm, "price": t.cost} | t.details for t in trials]
        shown = ["trial", "name", *detail_columns(opened.problem), "price"]
        # The reward is last, so that a decimal comma in it spills past the header and is noticed.
        blanks = ["cost", *reward_columns(opened.problem)]
        sheet = as_csv([*shown, *blanks], [[row.get(column, "") for column in (*shown, *blanks)] for row in rows])
        print(as_json({"trials": rows}) if json else sheet, end="\n" * json, flush=True)
        if not pending and len(trials) < n:
            status = opened.status()
            reasons = ["the budget does not cover the next trial", *status.warnings]
            reasons[0] += "" if opened.problem.questions is None else ", or the pool has none that is needed"
            note("the experiment is decided" if status.verdict == "decided" else "; or ".join(reasons))


@experiment.command(context_settings={"ignore_unknown_options": True})  # so that a reward may be negative
def tell(
    file: File,
    trial: Annotated[str, Argument(help="A trial's number; or a CSV file with trial, reward and optionally cost.")],
    reward: Annotated[list[str] | None, Argument(help="The reward, one for each objective; or failed.")] = None,
    cost: Cost = None,
    decimal: Annotated[str | None, Option(help=DECIMAL_HELP)] = None,
    json: AsJson = False,
) -> None:
    """Record results. Repeats are ignored, and a conflict is refused."""
    with Experiment.open(file) as opened:
        if not trial.isdecimal() and (reward or cost is not None):
            raise InputError(f"{trial!r} is not a trial's number; a CSV file holds its own rewards and costs")
        if trial.isdecimal():
            told = _as_reward(reward or [])
            count = int(
                opened.cancel(int(trial), cost) if reward and told is None else opened.tell(int(trial), told, cost)
            )
        else:
            count = opened.tell_table(trial, decimal)
        _acknowledge(opened, count, json)


@experiment.command()
def cancel(file: File, trial: int, cost: Cost = None, json: AsJson = False) -> None:
    """Give up a trial that failed. It is charged its price, unless --cost says otherwise."""
    with Experiment.open(file) as opened:
        _acknowledge(opened, int(opened.cancel(trial, cost)), json)


@experiment.command()
def withdraw(file: File, trial: int, json: AsJson = False) -> None:
    """Take back a trial that was never made. It costs nothing and is no evidence."""
    with Experiment.open(file) as opened:
        _acknowledge(opened, int(opened.withdraw(trial)), json)


@experiment.command(context_settings={"ignore_unknown_options": True})
def amend(
    file: File,
    trial: int,
    reward: Annotated[list[str], Argument(help="The right reward, one for each objective; or failed.")],
    cost: Annotated[float | None, Option(help="The right cost, if that was wrong too.")] = None,
    json: AsJson = False,
) -> None:
    """Correct a result, and decide again. The old value stays on record."""
    with Experiment.open(file) as opened:
        opened.amend(trial, _as_reward(reward), cost)
        _report(opened, {"amended": trial}, f"trial {trial} is amended", json)


@experiment.command()
@with_record_options
def record(
    file: File,
    results: Annotated[
        list[Path], Argument(help="A table with name and reward, or with counts; for a pool, also logs.")
    ],
    table: Record,
    new: Annotated[bool, Option("--new", help="Count every row, though they look like earlier ones.")] = False,
    json: AsJson = False,
) -> None:
    """Count results that were paid for elsewhere. The budget is not charged."""
    with Experiment.open(file) as opened:
        _acknowledge(opened, opened.record(results if len(results) > 1 else results[0], new=new, **table), json)


@experiment.command()
def add(
    file: File,
    name: str,
    cost: Annotated[float | None, Option(help="The price of one trial, unless all arms have the same.")] = None,
    variance: Annotated[float | None, Option(help="That of its gaussian rewards; likewise.")] = None,
    price: Annotated[float | None, Option(help="Its price, for a query that has prices of its own.")] = None,
    json: AsJson = False,
) -> None:
    """Bring in another arm. All results are kept, and the decision is made again."""
    with Experiment.open(file) as opened:
        opened.add(name, cost, variance=variance, price=price)
        _report(opened, {"added": name}, f"{name} is added", json)


@experiment.command()
def retire(file: File, name: str, json: AsJson = False) -> None:
    """Leave an arm out from now on, and decide among the others."""
    with Experiment.open(file) as opened:
        opened.retire(name)
        _report(opened, {"retired": name}, f"{name} is retired", json)


@experiment.command()
def set_budget(file: File, budget: float, json: AsJson = False) -> None:
    """Change the most that may be committed."""
    with Experiment.open(file) as opened:
        opened.set_budget(budget)
        _report(opened, {"budget": budget}, f"the budget is {budget:,g}", json)


@experiment.command(context_settings={"ignore_unknown_options": True})
def set_failures(file: File, failures: Annotated[str, Argument(help=FAILURES_HELP)], json: AsJson = False) -> None:
    """Say how to take the trials that fail, and decide again."""
    with Experiment.open(file) as opened:
        opened.set_failures(how := _as_failures(failures))
        _report(opened, {"failures": how}, f"failures are taken as {failures}", json)


@experiment.command()
def status(file: File, json: AsJson = False) -> None:
    """Show the verdict, the answer so far, each arm's interval and the spend."""
    with Experiment.open(file) as opened:
        print(as_json(opened.status().to_dict()) if json else opened.status())


@experiment.command()
def report(
    file: File, out: Annotated[Path, Option(help="The page's file.")] = Path("report.html"), json: AsJson = False
) -> None:
    """Write one web page to send, with the decision and its scope, plots, the spend and any warnings."""
    with Experiment.open(file) as opened:
        opened.report(out)
        _report(opened, {"report": str(out)}, f"the report is {out}", json)


@experiment.command()
def export(file: File, out: Annotated[Path | None, Option(help="A file, in place of standard output.")] = None) -> None:
    """Write every trial as CSV."""
    with Experiment.open(file) as opened:
        trials = opened.export()
    text = as_csv(list(trials), trials.itertuples(index=False))
    if out is None:
        print(text, end="")
        return
    if out.exists() and out.samefile(file):
        raise InputError(f"--out {out} is the experiment itself; choose another file")
    with atomically(out) as written:
        written.write(text.encode("utf-8-sig"))  # the mark makes spreadsheets read it as UTF-8


def _as_failures(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _as_reward(words: list[str]) -> float | list[float] | None:
    try:
        numbers = [] if " ".join(words).lower() in FAILURES else list(map(float, words))
    except ValueError:
        raise InputError(f"the reward must be a number such as 0.5, or failed; got {' '.join(words)!r}") from None
    return numbers[0] if len(numbers) == 1 else numbers or None


def _acknowledge(opened: Experiment, count: int, json: bool) -> None:
    _report(opened, {"recorded": count}, f"{count:,} new recorded", json)


def _report(opened: Experiment, facts: Record, words: str, json: bool) -> None:
    print(as_json(facts | {"verdict": opened.verdict}) if json else f"{words}; {opened.verdict}")
