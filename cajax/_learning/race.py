"""The race, as users name it. Its workings are in `procedures/races`."""

from cajax._base.named import Named


class Race(Named):
    """Draw each trial's arm at known odds, and drop an arm once bets on the results prove where it stands.

    It both chooses and decides, so it is given in place of a rule, and takes only the delta from the stop. It stays
    right under drift, late results and failures. The arms are independent, with Bernoulli or bounded rewards, or
    Gaussian ones of known variance. See [The race](../race.md).

    Examples:
        >>> import cajax as cx
        >>> offers = cx.make_instance("bernoulli", means=[0.1, 0.3, 0.6], costs=[1, 2, 5])
        >>> int(cx.simulate(offers, Race(), cx.Mixture(0.001), replicates=20).correct.sum())
        20
    """

    name = "race"
