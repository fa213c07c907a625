"""These cases say what HTCondor does with a submit file. Each is run here and on a real pool."""

import textwrap

from tests.htcondor.sites import ran


def _start(site, text):
    site.start("log = log\n" + textwrap.dedent(text), "x.sub")


def max_retries_reruns_under_one_id(site):
    site.write({"try": "#!/bin/sh\n./step A 1\ngrep -c . runs\nexit 1\n"})
    assert site.job("executable = try\nmax_retries = 2\noutput = out\nqueue") == (False, {"A": 3}, {})
    assert site.events() == "000 001 004 001 004 001 005"
    assert site.read("out") == "3\n"


def a_signal_is_retried(site):
    assert site.job("executable = step\narguments = A kill,0\nmax_retries = 2\nqueue") == (True, {"A": 2}, {})


def retry_until_is_a_code_or_an_expression(site):
    assert site.job("executable = step\narguments = A 4\nretry_until = 4\nqueue").runs == {"A": 1}
    text = "executable = step\narguments = B 1,2,9\nmax_retries = 5\nretry_until = ExitCode > 5\nqueue"
    assert site.job(text).runs == {"B": 3}


def success_exit_code_turns_on_two_retries(site):
    assert site.job("executable = step\narguments = A 3\nsuccess_exit_code = 3\nqueue").runs == {"A": 1}
    assert site.job("executable = step\narguments = B 0\nsuccess_exit_code = 3\nqueue").runs == {"B": 3}
    site.observations.clear()  # a pool has no word for whether these succeeded


def a_checkpoint_restarts_in_place(site):
    site.write({"work": "#!/bin/sh\necho x >> state\nn=$(grep -c . state)\necho $n\n[ $n = 3 ] || exit 85\n"})
    assert site.job("""
        executable = work
        checkpoint_exit_code = 85
        should_transfer_files = YES
        output = out
        queue
    """).succeeded
    assert site.events() == "000 001 005"
    assert site.read("out") == "1\n2\n3\n"
    assert site.read("state") == "x\nx\nx\n"


def a_job_submitted_held_waits(site):
    _start(site, "executable = step\narguments = A 0\nhold = true\nqueue")
    assert site.new_runs() == []
    site.release()
    assert site.finish() == (True, ran("A"), {})


def the_environment_is_not_inherited(site):
    assert site.job("""
        executable = /usr/bin/env
        environment = "A=1 B='two words' C=""q"" D="
        request_cpus = 2
        output = out
        queue
    """).succeeded
    variables = dict(line.split("=", 1) for line in (site.folder / "out").read_text().splitlines())
    expected = {
        "A": "1",
        "B": "two words",
        "C": '"q"',
        "D": "",
        "PATH": None,
        "USER": None,
        "OMP_NUM_THREADS": "2",
        "BATCH_SYSTEM": "HTCondor",
    }
    assert {name: variables.get(name) for name in expected} == expected
    assert variables["TMPDIR"].startswith(variables["_CONDOR_SCRATCH_DIR"])


def getenv_takes_names(site):
    site.write({"show": '#!/bin/sh\necho "${HOME:+home}" $A $B ${PATH##*:}\n'})
    site.job("executable = show\ngetenv = HO*\nenvironment = A=1;B=2;PATH=x:y\noutput = out\nqueue")
    assert site.read("out") == "home 1 2 y\n"


def a_program_that_is_not_transferred_is_found_where_the_job_runs(site):
    site.write({"d/show": "#!/bin/sh\necho found\n"})
    site.job("executable = show\ntransfer_executable = false\ninitialdir = d\noutput = out\nqueue")
    assert site.read("d/out") == "found\n"


def a_running_job_is_removed(site):
    _start(site, "executable = step\narguments = A hang\nqueue")
    site.has_run("A")
    site.has_logged("001")
    site.cancel()
    assert site.finish() == (False, ran("A"), {})
    assert site.events() == "000 001 004 009"


def streams_are_in_initialdir_and_the_program_is_not(site):
    site.write({"show": "#!/bin/sh\npwd\ncat\necho oops >&2\n", "d/in": "given\n", "d/out": "old " * 99})
    site.job("executable = show\ninitialdir = d\ninput = in\noutput = out\nerror = err\nqueue")
    assert site.read("d/out") == "./d\ngiven\n"
    assert site.read("d/err") == "oops\n"


def both_syntaxes_of_arguments(site):
    site.write({"show": "#!/bin/sh\nprintf '[%s]' \"$@\"\n"})
    site.job("executable = show\narguments = 'a b' $HOME * \\\"c # d\noutput = old\nqueue")
    site.job("""executable = show\narguments = "'a b' '' 'it''s' ""q"" \\x"\noutput = new\nqueue""")
    assert site.read("old") == """['a][b'][$HOME][*]["c][#][d]"""
    assert site.read("new") == """[a b][][it's]["q"][\\x]"""


def a_shared_file_system_transfers_nothing(site):
    site.write({"work": "#!/bin/sh\npwd\nmkdir made\necho x > made/file\n"})
    assert site.job("executable = work\ntransfer_input_files = absent\noutput = out\nqueue").succeeded
    assert site.read("out") == ".\n"
    assert site.read("made/file") == "x\n"


def new_files_come_back_from_scratch_and_new_folders_do_not(site):
    script = "#!/bin/sh\ncat a b whole/c d > new\nmkdir folder\necho x > folder/f\necho more >> a\nrm b\n"
    site.write({"work": script, "a": "a", "sub/b": "b", "whole/c": "c", "parts/d": "d"})
    (site.folder / "work").chmod(0o644)
    assert site.job("""
        executable = work
        should_transfer_files = YES
        transfer_input_files = a, sub/b, whole, parts/
        queue
    """).succeeded
    expected = {"new": "abcd", "folder/f": None, "a": "amore\n", "sub/b": "b", "d": None}
    assert {name: site.read(name) for name in expected} == expected


def on_exit_or_evict_implies_a_scratch_folder(site):
    site.write({"work": '#!/bin/sh\n[ "$A" = "$PWD/a" ] && [ ! -e runs ]\n'})
    assert site.job("""
        executable = work
        environment = "A=$$(CondorScratchDir)/a"
        when_to_transfer_output = ON_EXIT_OR_EVICT
        queue
    """).succeeded


def named_outputs_and_remaps(site):
    site.write({"work": "#!/bin/sh\nmkdir d e\nfor f in a b c d/f e/g; do echo $f > $f; done\n", "to/x": ""})
    assert site.job("""
        executable = work
        should_transfer_files = YES
        transfer_output_files = a, b, d, e/g
        transfer_output_remaps = "b = to/b.$(Process)"
        queue
    """).succeeded
    expected = {"a": "a\n", "b": None, "to/b.0": "b\n", "c": None, "d/f": "d/f\n", "g": "e/g\n", "e/g": None}
    assert {name: site.read(name) for name in expected} == expected


def relative_paths_can_be_preserved(site):
    site.write({"work": "#!/bin/sh\nmkdir out\ncp in/a out/b\n", "in/a": "a"})
    site.job("""
        executable = work
        should_transfer_files = YES
        preserve_relative_paths = true
        transfer_input_files = in/a
        transfer_output_files = out/b
        queue
    """)
    assert site.read("out/b") == "a"


def an_output_that_is_not_made_holds_the_job(site):
    _start(
        site,
        "executable = step\narguments = A 0\nshould_transfer_files = YES\ntransfer_output_files = x\nqueue",
    )
    assert site.holds("log") == [12]
    site.cancel()
    assert site.finish() == (False, ran("A"), {})
    assert site.events() == "000 001 004 012 009"


def a_program_that_cannot_be_executed_holds_the_job(site):
    site.write({"plain": "echo hello\n", "locked": "#!/bin/sh\n"})
    (site.folder / "plain").chmod(0o755)
    (site.folder / "locked").chmod(0o644)
    for program in ("plain", "locked"):
        (site.folder / "log").unlink(missing_ok=True)
        _start(site, f"executable = {program}\nqueue")
        assert site.holds("log") == [6]
        site.cancel()
        assert not site.finish().succeeded


def each_row_of_a_list_is_a_job(site):
    site.write({"rows": "a, one two\nb three\n"})
    outcome = site.job(
        "executable = step\narguments = $(x) 0 $(y) $(Step) $(Process)\nqueue 2 x, y from rows"
    )
    assert outcome.runs == ran("a one two 0 0", "a one two 1 1", "b three 0 2", "b three 1 3")
