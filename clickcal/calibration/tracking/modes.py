"""The tracker's prior: the ways in which an error on the logit scale moves, and how often each sets in."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clickcal.calibration.segments import Floats
from clickcal.calibration.tracking.filters import Modes, Switch
from clickcal.times import DAY


class LevelMode(NamedTuple):
    prior: float
    prior_sd: float
    daily_sd: float
    """Of the random walk."""
    jump_sd: float
    """Of the step on entering the mode."""
    entries_a_day: float
    days: float
    """How long it lasts on average."""


LEVEL_MODES = (
    LevelMode(0.6, 0.0, 0.0, 0.0, 1 / 60, np.inf),  # no error
    LevelMode(0.17, 0.17, 0.002, 0.0, 0.0, np.inf),  # a steady error
    LevelMode(0.01, 0.1, 0.07, 0.0, 1 / 100, 10),  # a slow random walk
    LevelMode(0.01, 0.1, 0.18, 0.0, 1 / 100, 5),  # a fast one
    LevelMode(0.01, 0.3, 0.002, 0.18, 1 / 30, 0.15),  # a jump in the last hours
    LevelMode(0.02, 1.2, 0.002, 0.9, 0.0, 0.005),  # a large one, in a new series or once it is accepted
    LevelMode(1e-6, 0.3, 0.002, 0.0, 0.0, 0.5),  # either, a while ago
    LevelMode(0.18, 0.06, 0.002, 0.0, 0.0, np.inf),  # a small steady error
)
"""The jump modes are short-lived, since a mode that still held old jumps would hide a new one among them."""
NO_ERROR, STEADY, JUMP, LARGE_JUMP, AFTER_JUMP = 0, 1, 4, 5, 6

_PERIODS = DAY, DAY / 2, 7 * DAY, 7 * DAY / 2
_CYCLE_SD = np.repeat([0.1, 0.03, 0.06, 0.04], 2)
"""Of the cosine and the sine of each period."""
_CYCLES = np.array([[0] * 8, [1] * 4 + [0] * 4, [1] * 8], float)
"""The terms that are free: with no cycle, with a daily one, and with a weekly one too."""
_CYCLE_PRIOR = np.array([0.93, 0.06, 0.01])
_CYCLE_RATES = np.array([[0, 1 / 60, 0], [1 / 60, 0, 1 / 60], [0, 1 / 60, 0]])
_CYCLE_DAILY_SD = 0.05
"""How far a cycle's terms wander in a day, as a share of their prior spread."""


def _segment_modes() -> Modes:
    prior, prior_sd, daily_sd, jump_sd, entries, days = np.array(LEVEL_MODES).T
    rates = np.tile(entries, (len(prior), 1))
    modes = np.arange(len(prior))
    rates[modes, np.where(np.isin(modes, (JUMP, LARGE_JUMP)), AFTER_JUMP, STEADY)] = 1 / days
    entry = np.tile(jump_sd**2, (len(prior), 1))[..., None]
    return Modes((prior_sd > 0)[:, None] * 1.0, daily_sd[:, None] ** 2, rates, entry, prior, prior_sd[:, None] ** 2)


def _overall_modes(level: Modes) -> Modes:
    """Each mode of a level, under each kind of cycle. The state is the level, then the Fourier terms."""
    cycles, levels = len(_CYCLES), len(level.prior)

    def states(of_level: Floats, of_cycle: Floats) -> Floats:
        return np.hstack([np.tile(of_level, (cycles, 1)), np.repeat(of_cycle, levels, axis=0)])

    within = np.eye(cycles)
    gained = np.maximum(_CYCLES[None] - _CYCLES[:, None], 0) * _CYCLE_SD**2
    entry = [np.kron(within[..., None], level.entry), np.kron(gained, np.ones((levels, levels, 1)))]
    return Modes(
        states(level.free, _CYCLES),
        states(level.diffusion, _CYCLES * (_CYCLE_DAILY_SD * _CYCLE_SD) ** 2),
        np.kron(within, level.rates) + np.kron(_CYCLE_RATES, np.eye(levels)),
        np.concatenate(entry, axis=2),
        np.kron(_CYCLE_PRIOR, level.prior),
        states(level.prior_variance, _CYCLES * _CYCLE_SD**2),
    )


SEGMENT_MODES = _segment_modes()
OVERALL_MODES = _overall_modes(SEGMENT_MODES)


def to_level_mode(modes: Modes, target: int, sources: slice = slice(None), *, jump: bool = True) -> Switch:
    """The switch from the `sources` among the level modes to `target`, which leaves any cycle as it is."""
    chances = np.zeros((len(LEVEL_MODES), len(LEVEL_MODES)))
    chances[sources, target] = 1
    cycles = np.eye(len(modes.prior) // len(LEVEL_MODES))
    return (modes if jump else replace(modes, entry=0 * modes.entry)).switch(np.kron(cycles, chances).astype(float))


def time_features(time: float, width: float = 0.0) -> Floats:
    """1, then each period's cosine and sine, averaged over `width` seconds around the time."""
    features = [1.0]
    for period in _PERIODS:
        phase, half = math.tau * (time % period) / period, math.pi * width / period
        damping = math.sin(half) / half if half else 1.0
        features += math.cos(phase) * damping, math.sin(phase) * damping
    return np.array(features)
