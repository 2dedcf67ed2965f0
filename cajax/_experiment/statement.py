"""What an experiment has proven, in a sentence."""

from cajax._base.named import behaves_as
from cajax._base.types import NamedAnswer
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, BestArm, CheapestGood, PriceFront, Threshold, TopM, in_words
from cajax._problem.ranges import scores_from_unit, width


def epsilon_of(problem: Problem) -> float | None:
    """On the scale of the rewards."""
    epsilon = getattr(problem.query, "epsilon", None)
    return float(f"{epsilon * width(problem.reward_range):.12g}") if isinstance(epsilon, float) else None


def statement(
    problem: Problem, answer: NamedAnswer, error: float, drifts: bool, ties: list[str], beyond: float | None
) -> str:
    """`error` is its chance of being wrong, and `beyond` that of its being wrong on a population, if that is known."""
    finding = f"{_scope(problem, drifts)}, {_finding(problem, answer)}"
    sentences = [f"Proven, with at most a {100 * error:g}% chance of error: {finding}."]
    if ties:
        sentences.append(f"It is an exact tie with {in_words(ties)}; at a tie, the cheaper arm is named.")
    if beyond is not None:
        sentences.append(f"It also holds for questions like these, with at most a {100 * beyond:g}% chance of error.")
    elif problem.scope == "pool":
        sentences.append(
            "Whether that holds on other questions, or in another pass, is not shown; that takes --scope population."
        )
    return " ".join(sentences)


def no_statement(problem: Problem, drifts: bool, exhausted: bool) -> str:
    epsilon = epsilon_of(problem)
    tolerance = "" if epsilon is None else f", to within {epsilon:g}"
    remedy = " The questions have run out, so a decision needs more of them, or a wider tolerance." * exhausted
    return f"Nothing is proven. The experiment is about the means {_scope(problem, drifts)}{tolerance}.{remedy}"


def _scope(problem: Problem, drifts: bool) -> str:
    if problem.questions is None:
        return "over many trials like these" + ", though all the arms may drift together" * drifts
    if problem.population:
        return "on questions like these, allowing for each arm's own randomness"
    which = "this one question" if len(problem.questions) == 1 else f"these {len(problem.questions):,} questions"
    return f"on {which}{' as weighted' * (problem.weights is not None)}, in this one pass"


def _finding(problem: Problem, answer: NamedAnswer) -> str:
    query, names, epsilon = problem.query, in_words(answer), epsilon_of(problem)
    if not behaves_as(query, BestArm, TopM, CheapestGood, PriceFront, Threshold, BeatsControl):
        return f"the answer to {query.name} is {names}" + ("" if epsilon is None else f", to within {epsilon:g}")
    best, above = ("highest", "above") if query.sign > 0 else ("lowest", "below")
    if isinstance(query, BestArm):
        return (
            f"{names} has the {best} mean"
            if epsilon is None
            else f"{names} is within {epsilon:g} of the {best} mean, and need not have it"
        )
    if isinstance(query, TopM):
        return f"the {query.m} {best} means are those of {names}" + (
            "" if epsilon is None else f", to within {epsilon:g}"
        )
    if isinstance(query, CheapestGood):
        return f"{names} is the cheapest arm, at the listed prices, within {epsilon:g} of the {best} mean"
    if isinstance(query, Threshold):
        condition = f"have a mean {above} {scores_from_unit(float(query.level), problem.reward_range):g}"
    elif isinstance(query, BeatsControl):
        margin = "" if query.margin is None else f" by more than {query.margin * width(problem.reward_range):g}"
        condition = f"beat {problem.item_names[int(query.control)]}{margin}"
    else:
        condition = "beat every cheaper one, at the listed prices,"
    return f"the arms that {condition} are: {names}"
