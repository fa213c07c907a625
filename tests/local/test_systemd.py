"""Telling a host that ends processes at logout, with a fake `busctl`."""

import pytest

from batch_backend.engines.local import systemd

SESSION = "0::/user.slice/user-1000.slice/session-4.scope"
DESKTOP = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/terminal.scope"


@pytest.mark.parametrize(
    ("group", "true_of_logind", "fix"),
    [
        (SESSION, "KillUserProcesses", "systemd-run --user --scope"),
        (SESSION, "nothing", None),
        (SESSION.replace("1000", "0"), "KillUserProcesses", None),
        (DESKTOP, "nothing", "loginctl enable-linger"),
        (DESKTOP, "Linger", None),
        ("0::/system.slice/cron.service", "KillUserProcesses", None),
    ],
)
def test_the_fix_is_told_only_where_it_is_needed(tmp_path, monkeypatch, group, true_of_logind, fix):
    busctl = tmp_path / "busctl"
    busctl.write_text(f'#!/bin/sh\n[ "$5" = {true_of_logind} ] && echo b true || echo b false')
    busctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "cgroup").write_text(group)
    warning = systemd.logout_warning(tmp_path / "cgroup")
    if fix:
        assert fix in warning
    else:
        assert warning is None
