"""Whether an optical switch would pay for a trace, and what to buy.

`trace` picks the periods to replay, and `entrants` what to replay them under. `findings` holds the
measurements, from which `verdict` and `purchase` draw their conclusions. `report` gathers all that
once, so that the terminal, the JSON and the `page` cannot disagree.
"""
