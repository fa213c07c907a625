"""These tests cover cleaning a line of control sequences, and reading progress from it."""

import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batch_backend.logs.terminal import Cleaned, clean, percent

SGR = re.compile(r"\x1b\[[0-9;]*m")
PIECES = [*"ab 1;:[]mKGCDAP\\\r\b\t\0\a\x1b\x7f\x9b\x9d\u202eé", "\x1b[", "\x1b[31m", "\x1b[38;5;", "\x1b]"]


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("", ""),
        ("plain\t[bold]字[/bold] \ufffd", "plain\t[bold]字[/bold] \ufffd"),
        ("from Windows\r", "from Windows"),
        ("\r 10%\r 20%", " 20%"),
        ("a long line\rshort", "shortg line"),
        ("a long line\rshort\x1b[K", "short"),
        ("a long line\r\x1b[Kshort", "short"),
        ("a long line\x1b[2K\x1b[1Gshort", "short"),
        ("abcdef\x1b[3G\x1b[1K", "   def"),
        ("10%\b\b\b20%", "20%"),
        ("\b\bab\b", "ab"),
        ("a\x1b[2Cb", "a  b"),
        ("abc\x1b[2DX", "aXc"),
        ("\rbatch: 50%\x1b[A", "batch: 50%"),
        ("\rbatch: 100% of many\x1b[A\repoch: 1%", "epoch: 1%"),
        ("a\x1b]0;title\ab", "ab"),
        ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("a\x1bPdata\x1b\\b\x90data\x9cc", "abc"),
        ("a\x1b]52;never ended", "a"),
        ("a\x1b[12", "a"),
        ("a\x1b", "a"),
        ("\x1b[?25l\x1b[2J\x1b(B\x1bca\x9b6n", "a"),
        ("a\0\a\x7f\x85b\u202e\u2066c", "abc"),
    ],
)
def test_text_is_what_a_terminal_would_show(raw: str, text: str) -> None:
    assert clean(raw) == Cleaned(text, None)


@pytest.mark.parametrize(
    ("raw", "styled"),
    [
        ("\x1b[31mred", "<31>red<0>"),
        ("a\x1b[01;32mb\x1b[mc", "a<1;32>b<0>c<0>"),
        ("\x1b[2;94ma\x1b[22mb\x1b[39mc", "<2;94>a<0><94>b<0>c<0>"),
        ("\x1b[38;5;208;48;5;1ma", "<38;5;208>a<0>"),
        ("\x1b[48;2;1;2;31;38;2;4;5;6ma", "<38;2;4;5;6>a<0>"),
        ("\x1b[38:2::4:5:6ma", "<38;2;4;5;6>a<0>"),
        ("\x1b[31mabc\r\x1b[32mX", "<32>X<0><31>bc<0>"),
        ("\x1b[47;5;7;8;4ma", None),
        ("\x1b[38;5;999ma\x1b[38mb\x1b[>4;1mc", None),
        ("\x1b[31mold\x1b[0m\rnew", None),
    ],
)
def test_only_colour_and_weight_survive(raw: str, styled: str | None) -> None:
    if styled is not None:
        styled = styled.replace("<", "\x1b[").replace(">", "m")
    assert clean(raw).styled == styled


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text())
def test_nothing_is_left_that_could_act_on_a_terminal(raw: str) -> None:
    text, styled = clean(raw)
    controls = {character for character in text if unicodedata.category(character) == "Cc"}
    assert controls <= {"\t"}
    assert "\u202e" not in text
    assert clean(text) == (text, None)
    if styled is not None:
        assert SGR.sub("", styled) == text
        assert styled.endswith("\x1b[0m")
        assert clean(styled) == (text, styled)


def test_fifty_thousand_redraws_leave_the_last() -> None:
    raw = "".join(f"\rprogress {n // 500:3}% {n:5}" for n in range(50_001))
    assert clean(raw).text == "progress 100% 50000"
    assert percent(raw) == 100


def test_a_cursor_jump_cannot_ask_for_unlimited_padding() -> None:
    assert clean("\x1b[9999C" * 1000 + "a").text == " " * 200 + "a"


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("aligning  62%|████████▋     | 3.1M/5.0M [01:08<00:42]", 62),
        ("\r  0%|          | 0/2\r 50%|#####     | 1/2 [acc=99%]\x1b[A", 50),
        ("\rReceiving objects:  33% (1/3)\rReceiving objects:  66% (2/3)", 66),
        ("\r############                    41.7%", 41),
        ("[=====>     ] 45%", 45),
        ("a.bin   12%[=>        ]  1.2M", 12),
        ("\x1b[32m━━━━━━━━━━\x1b[0m  80% 0:00:02", 80),
        ("12/48 [======>.......] - accuracy: 98%", 25),
        ("\racc 98% step 3/4", 75),
        ("INFO progress: 40%", 40),
        ("Progress: 3/4", 75),
        ("40% complete", 40),
        ("[ 50%] Building C object a.o", 50),
        ("test_a.py ....      [ 25%]", 25),
        ("  50K .......... .......... 37%  451K 2s", 37),
        ("\r 45 90000   45 40500    0     0  27.4M      0  0:00:02  0:00:01  0:00:01 28.6M", 45),
        ("chunk 1  1,000,000 reads  98.2% mapped, 0 errors", None),
        ("disk 91% full\r", None),
        ("done: 98% mapped", None),
        ("\rcpu 45%", None),
        ("\r250%", None),
        ("\r0/0", None),
        ("50%\r\x1b[Kfinished", None),
        ("", None),
    ],
)
def test_percent_comes_only_from_progress_displays(raw: str, expected: int | None) -> None:
    assert percent(raw) == expected
