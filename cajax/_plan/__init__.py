"""Planning a real experiment by simulating it."""

from cajax._plan.forecast import plan
from cajax._plan.report import Plan
from cajax._plan.shortfall import Shortfall
