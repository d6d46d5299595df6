import threading

import pytest

from mammojax.study.lanes import run_in_lanes


def test_pieces_run_side_by_side():
    meeting, reports = threading.Barrier(2, timeout=60), []
    run_in_lanes([lambda advance: advance(meeting.wait())] * 2, reports.append)
    assert sorted(reports) == [0, 1]


def test_an_error_is_raised_and_ends_the_other_lane():
    running = threading.Event()

    def endless(advance):
        while True:
            running.set()
            advance(0)

    def failing(advance):
        running.wait(60)
        raise OSError("The disk is full")

    with pytest.raises(OSError, match="disk is full"):
        run_in_lanes([endless, failing, endless], lambda amount: None)
