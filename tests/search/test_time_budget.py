from hypothesis import given
from hypothesis import strategies as st

from edgecnn.runs.records import Epoch, History
from edgecnn.search.time_budget import Pacer, train_on_time

TRACING_SECONDS = 8


class Trainer:
    """Trains on a simulated clock, and resumes where it was paused."""

    def __init__(self, seconds, epoch_seconds):
        self.left, self.epoch_seconds = seconds, epoch_seconds
        self.done, self.starts, self.schedule = 0, 0, None

    def train(self, epochs, may_start):
        self.starts += 1
        self.schedule = epochs
        self.left -= TRACING_SECONDS
        while self.done < epochs and may_start(self.done + 1):
            self.done += 1
            self.left -= self.epoch_seconds(self.left)
        return None, History((Epoch(self.done, "fine-tune", {}, 0),), self.done)

    def run(self, guess, most, fraction=1):
        pacer = Pacer(min(guess, most), most, lambda: self.left)
        train_on_time(self.train, pacer, lambda: None, fraction)
        return self


@given(st.floats(300, 7000), st.floats(1, 15), st.floats(0.4, 3))
def test_a_schedule_fills_the_time_and_is_completed_however_wrong_the_guess(seconds, each, error):
    trainer = Trainer(seconds, lambda _: each).run(round(error * seconds / each), most=10**6)
    assert trainer.done == trainer.schedule
    assert -each - TRACING_SECONDS <= trainer.left <= 0.25 * seconds
    assert trainer.starts <= 3


def test_a_machine_that_slows_down_halfway_still_ends_on_time():
    trainer = Trainer(1200, lambda left: 5 if left > 600 else 12).run(230, most=900)
    assert trainer.done == trainer.schedule < 175
    assert 0 <= trainer.left < 60


def test_the_epochs_that_the_user_gave_are_never_exceeded_and_a_round_is_a_share_of_them():
    assert Trainer(1200, lambda _: 1).run(5, most=24).done == 24
    assert Trainer(1200, lambda _: 1).run(24, most=24, fraction=1 / 12).done == 2


def test_with_no_time_left_nothing_more_is_trained():
    assert Trainer(-5, lambda _: 1).run(10, most=10).done == 0
