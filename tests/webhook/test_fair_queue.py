import threading
import time

import pytest

from webhook.fair_queue import FairQueue


def test_turns_are_given_in_the_order_of_arrival():
    turns, order = FairQueue(1, 60), []

    def review(number):
        with turns.take():
            order.append(number)

    threads = [threading.Thread(target=review, args=(number,)) for number in range(5)]
    deadline = time.monotonic() + 60
    with turns.take():
        for count, thread in enumerate(threads, start=1):
            thread.start()
            while len(turns._waiting) < count and time.monotonic() < deadline:
                time.sleep(0.001)
        assert order == []
    review("newcomer")
    for thread in threads:
        thread.join()
    assert order == [0, 1, 2, 3, 4, "newcomer"]


def test_a_stuck_review_does_not_hold_up_the_next_for_long():
    turns = FairQueue(1, 0.01)
    with turns.take(), turns.take():
        assert (turns._running, len(turns._waiting)) == (2, 0)
    assert turns._running == 0


def test_a_failed_review_frees_its_slot():
    turns = FairQueue(1, 60)
    with pytest.raises(KeyError), turns.take():
        raise KeyError
    assert turns._running == 0
