"""The default market: a model that is right overall, too high on video ads and too low on image ads."""

import numpy as np

from clickcal.auction.compare import compare_scores
from clickcal.auction.options import SkewOptions
from clickcal.auction.results import AuctionComparison
from clickcal.calibration.fitting import fit_map
from clickcal.calibration.sample import Coded, Sample
from clickcal.calibration.segments import Floats

FORMATS = ("image", "video")
ADVERTISERS = tuple(f"advertiser-{letter}" for letter in "abcdefghij")
_FORMAT_OF = np.array([0, 1, 0, 1, 0, 0, 1, 0, 1, 0])
_CLICK_VALUES = np.linspace(2.3, 1.7, len(ADVERTISERS))
_HISTORY_REQUESTS = 30_000
_IMAGE_OFFSET = 0.625
"""How far the image ratio falls as the video ratio rises: 1.24 goes with 0.85, and the overall ratio stays near 1."""


def run_skewed(options: SkewOptions, seed: int) -> tuple[AuctionComparison, list[Floats]]:
    """Fit a map on earlier impressions, then auction new requests. Also returns the market's data."""
    history_rng, rng = np.random.default_rng(seed).spawn(2)
    history, _ = _impressions(history_rng, _HISTORY_REQUESTS, options.skew)
    calibrator = fit_map(history, ("format",))
    rows, truth = _impressions(rng, options.requests, options.skew)
    advertiser = rows.segments["advertiser"].codes
    bid = _CLICK_VALUES[advertiser] * rng.lognormal(0, 0.2, len(rows))
    result = compare_scores(
        {"raw": rows.score, "calibrated": calibrator.apply(rows.score, rows.segments)},
        rows.clicked,
        rows.segments,
        truth=truth,
        request=np.arange(len(rows)) // len(ADVERTISERS),
        bid=bid,
        rules=options.rules(),
    )
    image, video = _ratios(options.skew)
    note = f"The raw scores predict {video:.2f} times the clicks of video ads and {image:.2f} of image ads."
    return result.replace(notes=[note, *result.notes]), [rows.score, truth, bid]


def _ratios(skew: float) -> Floats:
    """The raw scores' ratio in each of `FORMATS`."""
    return np.array([1 - _IMAGE_OFFSET * (skew - 1), skew])


def _impressions(rng: np.random.Generator, requests: int, skew: float) -> tuple[Sample, Floats]:
    """Every advertiser's ad on each request, and its true click probability, of which the model sees only a part."""
    shape = (requests, len(ADVERTISERS))
    knowable = (0.026 * rng.lognormal(0, 0.45, (requests, 1)) * rng.lognormal(0, 0.3, shape)).ravel().clip(max=0.4)
    truth = (knowable * rng.lognormal(-(0.15**2) / 2, 0.15, knowable.size)).clip(max=1)
    advertiser = np.tile(np.arange(len(ADVERTISERS)), requests)
    segments = {"format": Coded(_FORMAT_OF[advertiser], FORMATS), "advertiser": Coded(advertiser, ADVERTISERS)}
    clicked = (rng.random(truth.size) < truth).astype(float)
    return Sample(knowable * _ratios(skew)[_FORMAT_OF[advertiser]], clicked, np.ones(truth.size), segments), truth
