"""These tests are the part of every engine's contract that is about inputs, outputs, stages and causes."""

import csv
import io
import sys

from batch_backend.model.states import Action
from tests.sandbox import until


def test_outputs_decide_what_runs_and_a_half_written_one_is_set_aside(on):
    (on.folder / "there").mkdir()
    (on.folder / "there" / "out").write_text("old\n")
    line = f"[ {{v}} = forgets ] && exit; echo {{v}} > out; [ {{v}} != hangs ] || {{ {on.gate()}; }}"
    options = ["--param", "v=there,a 'b',forgets,hangs", "--folder", "{v}", "--creates", "out"]
    job = on.start_if_able("creates", *options, "--shell", line)
    until(lambda: on.lines("hangs/out"))
    on.become(job, "SUCCEEDED", "SUCCEEDED", "FAILED", "RUNNING")
    on.cli("cancel", job, "--where", "v=hangs")
    on.become(job, "SUCCEEDED", "SUCCEEDED", "FAILED", "CANCELLED")
    assert on.task(job, 0).attempts == []
    assert on.lines("there/out") == ["old"]
    on.says(job, "did not create", task=2)
    left = {str(path.relative_to(on.folder)) for path in on.folder.glob("*/*")}
    assert left == {"there/out", "a 'b'/out", "hangs/out.incomplete"}

    (result,) = on.client.act(Action.RETRY, f"{job}.0", force=True)
    assert result.applied
    until(lambda: on.lines("there/out") == ["there"])


def test_a_line_that_matches_stops_the_attempt_and_is_its_cause(on):
    line = f"echo 'loss: {{v}}'; [ {{v}} = 1 ] || {on.gate()}"
    job = on.start_if_able("failOn", "--param", "v=1,NaN", "--fail-on", r"(?i)loss:\s*nan", "--shell", line)
    on.become(job, "SUCCEEDED", "FAILED")
    on.says(job, "loss: NaN", task=1)


def test_a_failed_task_skips_only_its_follower_and_a_retry_revives_that(on):
    line = f"case {{v}} in bad) [ -e fixed ];; slow) {on.gate()};; esac"
    first = on.start("--param", "v=good,bad,slow", "--shell", line)
    second = on.start_if_able("afterEach", "--after-each", first, "--shell", "echo {v} >> second")
    third = on.run("echo {v} >> third", "third", after_each=second, parallelism=2)
    on.become(second, "SUCCEEDED", "SKIPPED", "PENDING")
    on.become(third, "SUCCEEDED", "SKIPPED", "PENDING")
    assert on.says(second, first, task=1).reason == "SKIPPED"
    assert on.says(second, first, task=2).reason == "DEPENDENCY"
    on.open("fixed")
    (result,) = on.client.act(Action.RETRY, first)
    assert result.applied
    on.become(third, "SUCCEEDED", "SUCCEEDED", "PENDING")
    on.open()
    on.ends(third)
    assert on.lines("second") == ["good", "bad", "slow"]
    assert on.lines("third") == ["good", "bad", "slow"]


def test_causes_results_and_logs_as_the_commands_show_them(on):
    line = """case {sample} in
        liver|lung) echo 'Error: sample {sample} has no reads' >&2; exit 2;;
        heart) printf ' 50%%|#####     | 5/10 [00:01<00:01]\\r' >&2; exit 3;;
        skin) echo reads=7;;
    esac"""
    job = on.start("--param", "sample=liver,lung,heart,skin", "--shell", line)
    on.ends(job, "FAILED")
    until(lambda: [group.tasks for group in on.client.describe_job(job).failures] == [[0, 1], [2]])
    on.says(job, "exit 3, no error printed", task=2)

    rows = csv.DictReader(io.StringIO(on.cli("results", job, "--metric", "reads", "--csv").stdout))
    assert [(row["sample"], row["reads"]) for row in rows][2:] == [("heart", ""), ("skin", "7")]
    found = on.cli("logs", job, "--grep", "no reads").stdout.splitlines()
    assert ["liver has" in match for match in found] == [True, False]
    tagged = on.cli("logs", job, "--where", "sample=skin", "--tag").stdout
    assert "sample=skin" in tagged
    assert tagged.endswith("reads=7\n")
    assert on.cli("logs", f"{job}.3", "--raw").stdout == "reads=7\n"


def test_a_kill_is_put_down_to_memory_only_where_the_figures_allow_it(on):
    job = on.start("--memory", "1500M", "--", sys.executable, "-Sc", "import os; os.kill(os.getpid(), 9)")
    row = on.ends(job, "FAILED")
    assert row.reason == "FAILED"
    assert "exit 137 (SIGKILL" in row.why
    if on.task(job).attempts[-1].peak_memory_mib:
        assert "out of memory" not in row.why


def test_a_task_is_reproduced_here_with_its_parameters_folder_and_variables(on):
    line = 'read -r typed; echo "{v} $typed $SECRET $BATCH_TASK_INDEX ${PWD##*/}"; exit 7'
    options = ["--param", "v=a,b 'c'", "--folder", f"{on.folder}/in{{v}}", "--env", "SECRET=hunter2"]
    job = on.start(*options, "--shell", line)
    done = on.cli("reproduce", f"{job}.1", input="typed\n", status=None)
    if on.engine == "gcp":
        assert done.returncode == 2
        assert "reproduce cannot be honoured" in done.stderr
        return
    assert done.returncode == 7
    assert done.stdout == "b 'c' typed hunter2 1 inb 'c'\n"
    assert "hunter2" not in done.stderr
