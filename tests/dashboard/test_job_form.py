"""These tests check the form behind the submit dialog, with no screen."""

from batch_backend.model.limits import MAX_FILE_BYTES
from batch_tui.job_form import FIELDS, JobForm


def form(switches=(), **texts):
    return JobForm(dict.fromkeys(FIELDS, "") | texts, dict.fromkeys(switches, True))


def test_a_list_larger_than_a_job_file_may_be_is_read_whole(tmp_path):
    line = "x" * 1023 + "\n"
    count = MAX_FILE_BYTES // len(line) + 10
    (tmp_path / "list").write_text(line * count)
    submission = form(command="echo {}", folder=str(tmp_path), each="list").submission()
    assert submission.spec.task_count == count
