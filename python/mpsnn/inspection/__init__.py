"""Ways to see inside a graph. Graph's methods and `mpsnn.compare` load this on first use."""

from .comparison import Comparison, Difference, compare
from .drawing import notebook_svg, picture
from .reports import NodeSummary, Profile, Summary, profile, summary

__all__ = [
    "Comparison",
    "Difference",
    "NodeSummary",
    "Profile",
    "Summary",
    "compare",
    "notebook_svg",
    "picture",
    "profile",
    "summary",
]
