"""These tests check the form behind the submit dialog, with no screen."""

import click
import pytest

from batch_backend.model.limits import MAX_FILE_BYTES
from batch_backend.options import drafts, submissions
from batch_backend.options.table import JOB_OPTIONS, JobOption
from batch_tui.cli.submit import _job_options
from batch_tui.job_form import FIELDS, BadField, JobForm, texts_for_copy


def form(**texts):
    return JobForm(dict.fromkeys(FIELDS, "") | texts, switches={})


def test_a_list_larger_than_a_job_file_may_be_is_read_whole(tmp_path):
    line = "x" * 1023 + "\n"
    count = MAX_FILE_BYTES // len(line) + 10
    (tmp_path / "list").write_text(line * count)
    submission = form(command="echo {}", folder=str(tmp_path), each="list").submission()
    assert submission.spec.task_count == count


def test_a_new_row_of_the_table_reaches_the_flags_the_form_and_a_copy(monkeypatch):
    option = JobOption("--disk", "Disk.", field="disk_gb", parse=float, label="Disk")
    monkeypatch.setitem(JOB_OPTIONS, "disk", option)
    monkeypatch.setitem(FIELDS, "disk", option)  # which is made from the table on import

    @click.command()
    @_job_options(for_files=False)
    def run(**options):
        return submissions.new_submission(drafts.command_fields(shell="true"), drafts.given_values(options))

    assert run.main(["--disk", "2.5"], standalone_mode=False).spec.disk_gb == 2.5
    filled = form(command="true", disk="2.5")
    assert filled.submission().spec.disk_gb == 2.5
    assert filled.shell_equivalent("local") == "batch-tui run --disk 2.5 --shell true"
    assert texts_for_copy(filled.submission().spec)["disk"] == "2.5"


@pytest.mark.parametrize(("text", "count"), [("7", 7), ("1,000", 1000), ("1_000", 1000)])
def test_a_count_may_have_thousands_separators(text, count):
    assert form(command="true", tasks=text).submission().spec.task_count == count


@pytest.mark.parametrize("text", ["1,2", "0", "1.5", "9" * 19])
def test_any_other_count_is_refused(text):
    with pytest.raises(BadField, match="not a whole number"):
        form(command="true", tasks=text).submission()
