"""Why a solve ended."""

import re
from enum import Enum
from typing import NamedTuple, Self


class StopReason(Enum):
    """The values are the texts of `Result.stopped`, which reports and resume records store."""

    RUNNING = "it is still running"
    CANCELLED = "the callback stopped it"
    SCHEDULE_COMPLETE = "the schedule is complete"
    MAX_ITERATIONS = "max_iterations was reached"
    DISCREPANCY = "the residual fell to the noise level"
    CONVERGED = "the energy settled"
    CONVERGED_OR_ASCENT = "the energy settled, or the denoiser turned against it"
    NO_DATA = "nothing was measured"


_NO_DATA_WARNING = "a tile with no measured pixel was filled with a constant"


class StopStatus(NamedTuple):
    """The outcome for one image."""

    reason: StopReason
    shortened_steps: tuple[int, int] | None = None  # if the safeguard overruled most proposals: how many, of how many

    @property
    def warning(self) -> str | None:
        """What the user should know about the result, if anything."""
        if self.reason is StopReason.NO_DATA:
            return _NO_DATA_WARNING
        if self.shortened_steps is None:
            return None
        return "the safeguard cut short {} of {} proposals, so the image may be poor".format(*self.shortened_steps)

    @property
    def severity(self) -> tuple[bool, bool, bool]:
        """Orders the statuses of an image's tiles: the most severe one stands for the image."""
        has_no_data, is_truncated = self.reason is StopReason.NO_DATA, self.reason is StopReason.MAX_ITERATIONS
        return self.shortened_steps is not None, has_no_data, is_truncated

    def describe(self) -> str:
        return "; ".join(filter(None, [self.reason.value, self.warning]))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `describe`, for stored records."""
        reason, _, warning = text.partition("; ")
        counts = re.search(r"(\d+) of (\d+)", warning)
        return cls(StopReason(reason), (int(counts[1]), int(counts[2])) if counts else None)
