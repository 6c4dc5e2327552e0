"""Simulated input bill over 200 workloads whose every trait is drawn at random."""

from statistics import median

from .figures import Figure
from .traffic import random_outcomes

WORKLOADS = 200


def run(tiny):
    outcomes = list(random_outcomes(2 if tiny else WORKLOADS, tiny=tiny))
    for case, least in (("All", 0), ("With 50 requests or more", 0 if tiny else 50)):
        ratios = sorted(ratio for ratio, requests in outcomes if requests >= least)
        cells = {
            "Workloads": str(len(ratios)),
            "Stock / ours: worst": f"{ratios[0]:.2f}",
            "Median": f"{median(ratios):.2f}",
            "Best": f"{ratios[-1]:.2f}",
            "Below 0.9": str(sum(ratio < 0.9 for ratio in ratios)),
        }
        yield Figure("Both, in turn", case, cells, ratios[0])
