"""`StopStatus` reads and writes the texts of format 1, which reports and resume files store."""

import pytest

from pnpfast.descent.status import StopReason, StopStatus

FORMAT_1_TEXTS = {
    "it is still running": StopStatus(StopReason.RUNNING),
    "the callback stopped it": StopStatus(StopReason.CANCELLED),
    "the schedule is complete": StopStatus(StopReason.SCHEDULE_COMPLETE),
    "max_iterations was reached": StopStatus(StopReason.MAX_ITERATIONS),
    "the residual fell to the noise level": StopStatus(StopReason.DISCREPANCY),
    "the energy settled": StopStatus(StopReason.CONVERGED),
    "the energy settled, or the denoiser turned against it": StopStatus(StopReason.CONVERGED_OR_ASCENT),
    "nothing was measured; a tile with no measured pixel was filled with a constant": StopStatus(StopReason.NO_DATA),
    "the schedule is complete; the safeguard cut short 7 of 12 proposals, so the image may be poor": StopStatus(
        StopReason.SCHEDULE_COMPLETE, (7, 12)
    ),
}


@pytest.mark.parametrize(("text", "status"), FORMAT_1_TEXTS.items())
def test_format_1_text_round_trips(text, status):
    assert StopStatus.parse(text) == status
    assert status.describe() == text


def test_every_reason_has_a_stored_text():
    assert {status.reason for status in FORMAT_1_TEXTS.values()} == set(StopReason)


def test_unknown_reason_is_refused():
    with pytest.raises(ValueError, match="unknown reason"):
        StopStatus.parse("unknown reason")
