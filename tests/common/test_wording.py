"""These tests cover the words that every engine uses for an exit."""

import pytest

from batch_backend.engines.common.wording import exit_note, exit_words
from batch_backend.model.states import Outcome


@pytest.mark.parametrize(
    ("outcome", "code", "signal", "words", "note"),
    [
        (Outcome.FAILED, 1, None, "exit 1", "exit 1"),
        (Outcome.FAILED, 127, None, "exit 127", "no such command"),
        (Outcome.FAILED, 139, 11, "exit 139 (SIGSEGV, segmentation fault)", "SIGSEGV"),
        (Outcome.FAILED, 143, None, "exit 143 (SIGTERM)", "SIGTERM"),
        (Outcome.FAILED, 168, 40, "exit 168 (signal 40)", "signal 40"),
        (Outcome.FAILED, 50005, 15, "exit 50005 (time limit)", "time limit"),
        (Outcome.CANCELLED, 143, 15, "stopped", "stopped"),
        (Outcome.HELD, None, None, "not started", "not started"),
        (Outcome.LOST, None, None, "lost", "lost"),
    ],
)
def test_an_exit_in_a_sentence_and_in_a_cell(outcome, code, signal, words, note):
    assert exit_words(outcome, code, signal) == words
    assert exit_note(outcome, code, signal) == note
