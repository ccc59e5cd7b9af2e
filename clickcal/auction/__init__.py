"""Second-price eCPM auctions and simulated markets."""
