"""These tests check where `config.toml` is found, and how its faults are worded."""

from pathlib import Path

import platformdirs
import pytest

from batch_backend.formats.settings import read_settings
from batch_backend.model.errors import BadInput
from batch_backend.model.settings import Settings


@pytest.fixture(autouse=True)
def config_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    folder = tmp_path / "platform"
    folder.mkdir()
    monkeypatch.setattr(platformdirs, "user_config_path", lambda name: folder)
    return folder


def test_the_home_comes_before_the_platform_folder_and_the_defaults(
    tmp_path: Path, config_folder: Path
) -> None:
    assert read_settings(tmp_path) == Settings()
    (config_folder / "config.toml").write_text("kill_grace = 3\nlog_cap = '1M'")
    assert read_settings(tmp_path).kill_grace == 3
    (tmp_path / "config.toml").write_text("kill_grace = '1m'")
    assert read_settings(tmp_path) == Settings(kill_grace=60)


def test_a_file_saved_on_windows(tmp_path: Path) -> None:
    (tmp_path / "config.toml").write_bytes(b'\xef\xbb\xbfgpus = [0, 1]\r\n[retention]\r\nmax_age = "2d"\r\n')
    settings = read_settings(tmp_path)
    assert settings.gpus == ["0", "1"]
    assert settings.retention.max_age == 172800


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kil_grace = 1", "kil_grace: unknown field. Did you mean 'kill_grace'?"),
        ("kill-grace = 1", "Write it once, as 'kill_grace'."),
        ("max_age = 1", "max_age: unknown field here. It belongs in retention."),
        ("[dashboard]\nkill_grace = 1", "dashboard.kill_grace: unknown field here. It belongs at the top"),
        ("kill_grace = 'soon'", "kill_grace: 'soon' is not a duration; write it like"),
        ("\nkill_grace = 5s", "at line 2"),
        ("\nkill_grace =\xa05", "line 2: retype this line's no-break spaces"),
        ("retention = 3", "retention: should be a mapping with fields such as max_age, max_size"),
        ("on_finish = true", "on_finish: should be text"),
        ("[[severity]]\npattern = '('\nlevel = 'info'", "severity[0].pattern: not a regular expression"),
        ("[[severity]]\npattern = 'x'", "severity[0]: 'level' is missing"),
        ("[dashboard]\ntheme = 'blue'", "dashboard.theme: should be 'dark' or 'light'"),
        ("gpus = [\r\n0,\r\n]\r\n[retention]\r\n# old\r\nmax_age = 'x'\r\n", "line 6: retention.max_age:"),
        ("\nkill_grace = [\n1,\n]\nlog_cap = '1M'", "line 2: kill_grace:"),
        ("[[severity]]\npattern = 'x'\nlevel = 'info'\n[[severity]]\npattern = 'y'", "line 4: severity[1]:"),
        pytest.param("gpus = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_a_fault_names_the_file_the_place_and_the_fix(tmp_path: Path, text: str, message: str) -> None:
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(BadInput) as caught:
        read_settings(tmp_path)
    assert str(caught.value).startswith(str(tmp_path / "config.toml"))
    assert message in str(caught.value)
