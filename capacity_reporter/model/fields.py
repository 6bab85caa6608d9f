"""Number types whose bounds are enforced when a message is decoded.

The bounds are far above any real value. They keep out NaN, infinities and negative amounts, and
leave no way for the arithmetic to overflow.
"""

from typing import Annotated

from msgspec import Meta

Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Share = Annotated[float, Meta(gt=0, le=1.001)]
Overhead = Annotated[float, Meta(ge=1, le=1000)]
# Seconds on the sender's monotonic clock, which means nothing on another host without `sent_at`.
Instant = Annotated[float, Meta(ge=0, le=1e11)]
