"""Second-price eCPM auctions and simulated markets."""

from clickcal.auction.compare import compare_scores
from clickcal.auction.engine import Candidates, Rules, Sales, ecpm, run_auctions

__all__ = ["Candidates", "Rules", "Sales", "compare_scores", "ecpm", "run_auctions"]
