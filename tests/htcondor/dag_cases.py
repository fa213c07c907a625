"""These cases say what DAGMan does. Each is run here and on a real pool, and must hold on both.

A result is an `Outcome`: whether the DAG succeeded, how often each step ran, and the nodes that each new
rescue file marks DONE.
"""

import shutil

from tests.htcondor.sites import ran

DIAMOND = """
    JOB A n.sub
    JOB B b.sub
    JOB C n.sub
    JOB D n.sub
    PARENT A CHILD B C
    PARENT B C CHILD D
    RETRY B 3
"""
BROKEN = "executable = step\narguments = B 127\nqueue\n"
FIXED = "executable = step\narguments = B 0\nqueue\n"
FIRST = "x.dag.rescue001"
SECOND = "x.dag.rescue002"


def the_diamond_fails_resumes_and_starts_over(site):
    site.write({"b.sub": BROKEN})
    assert site.dag(DIAMOND) == (False, {"A": 1, "B": 4, "C": 1}, {FIRST: {"A", "C"}})
    assert site.dag() == (False, {"B": 4}, {SECOND: {"A", "C"}})
    assert site.dag(force=True) == (False, {"A": 1, "B": 4, "C": 1}, {FIRST: {"A", "C"}})
    assert (site.folder / f"{SECOND}.old").exists()
    site.write({"b.sub": FIXED})
    assert site.dag() == (True, ran("B", "D"), {})
    assert site.events("x.dag.nodes.log") == "000 001 005 000 001 005"


def a_retry_repeats_both_scripts(site):
    outcome = site.dag("""
        JOB A n.sub
        VARS A codes="1" words="$(RETRY) $(JOB)"
        SCRIPT PRE A step pre 0 $RETRY $MAX_RETRIES
        SCRIPT POST A step post 1,1,0 $RETRY $RETURN
        RETRY A 5
    """)
    lines = []
    for retry in range(3):
        lines += [f"pre {retry} 5", f"A {retry} A", f"post {retry} 1"]
    assert outcome == (True, ran(*lines), {})
    assert site.order == lines
    assert site.events("x.dag.nodes.log") == " ".join(["000 001 005 016"] * 3)


def unless_exit_tests_the_result_of_the_node(site):
    assert site.dag("""
        JOB A n.sub
        VARS A codes="1,7"
        RETRY A 5 UNLESS-EXIT 7
        JOB B n.sub
        VARS B codes="7"
        SCRIPT POST B step b-post 1,1,7
        RETRY B 5 UNLESS-EXIT 7
        JOB C n.sub
        SCRIPT PRE C step c-pre 1,7
        RETRY C 5 UNLESS-EXIT 7
    """) == (False, {"A": 2, "B": 3, "b-post": 3, "c-pre": 2}, {FIRST: set()})


def a_failed_pre_script_runs_nothing_more(site):
    assert site.dag("""
        JOB A n.sub
        SCRIPT PRE A step a-pre 3
        SCRIPT POST A step a-post 0
        RETRY A 1
        JOB B n.sub
        SCRIPT PRE B step b-pre 3
        SCRIPT POST B step b-post 0
        PRE_SKIP B 3
        JOB C n.sub
        PARENT B CHILD C
    """) == (False, {"a-pre": 2, "b-pre": 1, "C": 1}, {FIRST: {"B", "C"}})


def always_run_post(site):
    site.write({"config": "DAGMAN_ALWAYS_RUN_POST = true\n"})
    assert site.dag("""
        CONFIG config
        JOB A n.sub
        SCRIPT PRE A step pre 3
        SCRIPT POST A step post 0 $RETURN $PRE_SCRIPT_RETURN
    """) == (True, ran("pre", "post -1004 3"), {})


def the_post_script_alone_decides(site):
    assert site.dag("""
        JOB A n.sub
        VARS A codes="5"
        SCRIPT POST A step a-post 0 $RETURN
        JOB B n.sub
        SCRIPT POST B step b-post 4 $RETURN
    """) == (False, ran("A", "B", "a-post 5", "b-post 0"), {FIRST: {"A"}})


def script_macros_are_whole_arguments_in_any_case(site):
    assert site.dag("""
        JOB A n.sub
        VARS A codes="kill"
        SCRIPT POST A step post 0 $job $Return rc=$RETURN $PRE_SCRIPT_RETURN $DAG_STATUS $FAILED_COUNT
        JOB B n.sub
        SCRIPT PRE B step pre 0 $JOB $RETRY $MAX_RETRIES
        SCRIPT POST B step b-post 0 $PRE_SCRIPT_RETURN
    """) == (True, ran("A", "B", "post A -9 rc=$RETURN -1 0 0", "pre B 0 0", "b-post 0"), {})


def a_deferred_script_runs_again(site):
    assert site.dag("""
        JOB A n.sub
        SCRIPT DEFER 4 1 PRE A step pre 4,4,0
    """) == (True, {"pre": 3, "A": 1}, {})


def the_first_failed_proc_removes_the_others(site):
    site.write({"a.sub": "executable = step\narguments = $(it)\nqueue it from (\nslow hang\nbad 6@slow\n)\n"})
    assert site.dag("""
        JOB A a.sub
        SCRIPT POST A step post 1 $RETURN
    """) == (False, ran("slow", "bad", "post 6"), {FIRST: set()})


def noop_runs_its_scripts_and_done_runs_nothing(site):
    assert site.dag("""
        JOB A absent.sub NOOP
        SCRIPT PRE A step a-pre 0
        SCRIPT POST A step a-post 0 $RETURN
        JOB B n.sub DONE
        SCRIPT POST B step b-post 0
        JOB C n.sub
        VARS C codes="1"
        PARENT A B CHILD C
    """) == (False, ran("a-pre", "a-post 0", "C"), {FIRST: {"A", "B"}})


def the_submit_file_wins_over_vars_unless_they_append(site):
    site.write({"v.sub": "words = file\nexecutable = step\narguments = $(JOB) 0 $(words) $(other)\nqueue\n"})
    assert site.dag("""
        JOB A v.sub
        VARS A words="dag" other="first"
        VARS A other="second"
        JOB B v.sub
        VARS B APPEND words="dag"
        JOB C v.sub
        VARS C PREPEND words="dag" other="$(words)"
    """).runs == ran("A file second", "B dag", "C file file")


def a_failure_blocks_only_descendants(site):
    assert site.dag("""
        job A n.sub
        Job a n.sub
        JOB B n.sub
        JOB C n.sub
        JOB D n.sub
        vars A codes="1"
        parent A child B
        PARENT a CHILD C
        PARENT B C CHILD D
    """) == (False, ran("A", "a", "C"), {FIRST: {"a", "C"}})


def an_abort_overrides_retries_and_stops_the_rest(site):
    assert site.dag("""
        JOB first n.sub
        JOB A n.sub
        VARS A codes="2@B"
        RETRY A 3
        ABORT-DAG-ON A 2
        JOB B n.sub
        VARS B codes="hang"
        SCRIPT POST B step b-post 0
        JOB C n.sub
        PARENT first CHILD A B
        PARENT B CHILD C
    """) == (False, ran("first", "A", "B"), {FIRST: {"first"}})


def an_abort_tests_the_post_script(site):
    assert site.dag("""
        JOB A n.sub
        VARS A codes="2"
        SCRIPT POST A step a-post 0
        ABORT-DAG-ON A 2
        JOB B n.sub
        SCRIPT POST B step b-post 2
        ABORT-DAG-ON B 2 RETURN 1
        RETRY B 2
        PARENT A CHILD B
    """) == (False, ran("A", "a-post", "B", "b-post"), {FIRST: {"A"}})


def an_abort_may_return_success(site):
    assert site.dag("""
        JOB A n.sub
        VARS A codes="2"
        ABORT-DAG-ON A 2 RETURN 0
        JOB B n.sub
        PARENT A CHILD B
    """) == (True, ran("A"), {})


def an_abort_on_success_ends_the_dag_early(site):
    assert site.dag("""
        JOB A n.sub
        ABORT-DAG-ON A 0
        JOB B n.sub
        PARENT A CHILD B
    """) == (True, ran("A"), {})


def the_final_node_decides_after_a_failure(site):
    assert site.dag("""
        JOB A n.sub
        JOB B n.sub
        VARS B codes="1"
        FINAL F n.sub
        VARS F words="$(DAG_STATUS) $(FAILED_COUNT)"
        SCRIPT PRE F step pre 0 $DAG_STATUS $FAILED_COUNT
    """) == (True, ran("A", "B", "pre 2 1", "F 2 1"), {FIRST: {"A"}})


def the_final_node_runs_after_an_abort(site):
    assert site.dag("""
        JOB A n.sub
        VARS A codes="2"
        ABORT-DAG-ON A 2
        FINAL F n.sub
        VARS F words="$(DAG_STATUS)"
    """) == (True, ran("A", "F 3"), {FIRST: set()})


def a_failed_final_node_fails_the_dag(site):
    assert site.dag("""
        JOB A n.sub
        FINAL F n.sub
        VARS F codes="1,0" words="$(DAG_STATUS)"
    """) == (False, ran("A", "F 0"), {FIRST: {"A"}})
    assert site.dag() == (True, ran("F 0"), {})


def a_node_that_cannot_start_is_held_and_spends_no_retry(site):
    site.write(
        {
            "program.sub": "executable = later\narguments = A 0\ntransfer_executable = false\nqueue\n",
            "input.sub": "executable = step\narguments = B 0\nshould_transfer_files = YES\n"
            "transfer_input_files = data\nqueue\n",
            "output.sub": "executable = step\narguments = C 0\noutput = results/out\nqueue\n",
        }
    )
    site.start("""
        JOB A program.sub
        JOB B input.sub
        JOB C output.sub
        RETRY ALL_NODES 1
        SCRIPT POST ALL_NODES step post 0 $JOB $RETRY
    """)
    assert site.holds(count=3) == [6, 7, 13]
    assert site.new_runs() == []
    shutil.copy(site.folder / "step", site.folder / "later")
    site.write({"data": "", "results/here": ""})
    site.release()
    assert site.finish() == (True, ran("A", "B", "C", "post A 0", "post B 0", "post C 0"), {})


def removing_a_held_job_runs_post_and_spends_a_retry(site):
    site.write({"a.sub": "executable = step\narguments = A 0\noutput = $CHOICE(RETRY, no/out, out)\nqueue\n"})
    site.start("""
        JOB A a.sub
        RETRY A 1
        SCRIPT POST A step post 1,0 $RETRY $RETURN
    """)
    site.holds()
    site.remove_held()
    assert site.finish() == (True, ran("post 0 -1002", "A", "post 1 0"), {})


def a_cancelled_dag_writes_a_rescue_file(site):
    site.start("""
        JOB A n.sub
        JOB B n.sub
        VARS B codes="hang,0"
        PARENT A CHILD B
    """)
    site.has_run("B")
    site.cancel()
    assert site.finish() == (False, ran("A", "B"), {FIRST: {"A"}})
    assert site.dag() == (True, ran("B"), {})


def maxjobs_admits_by_priority(site):
    site.dag("""
        JOB A n.sub
        JOB B n.sub
        JOB C n.sub
        PRIORITY B 5
        PRIORITY C 9
        CATEGORY ALL_NODES one
        MAXJOBS one 1
    """)
    assert site.order == ["C", "B", "A"]


def all_nodes_and_a_named_node_apply_in_order(site):
    site.write({"more.inc": 'JOB C n.sub\nVARS C codes="1"\n'})
    assert site.dag("""
        JOB A n.sub
        JOB B n.sub
        INCLUDE more.inc
        RETRY A 3
        RETRY ALL_NODES 1
        RETRY B 2
        VARS ALL_NODES codes="1"
        FINAL F n.sub
    """) == (True, {"A": 2, "B": 3, "C": 2, "F": 1}, {FIRST: set()})


def a_splice_stands_for_its_first_and_last_nodes(site):
    site.write(
        {
            "part/part.dag": 'JOB X p.sub\nJOB Y p.sub\nJOB Z p.sub\nPARENT X CHILD Y Z\nVARS Z codes="0"\n',
            "part/p.sub": "executable = ../step\narguments = $(JOB) $(codes:0)\noutput = $(JOB).out\nqueue\n",
        }
    )
    outcome = site.dag("""
        JOB A n.sub
        SPLICE S part.dag DIR part
        JOB B n.sub
        VARS B codes="1"
        PARENT A CHILD S
        PARENT S CHILD B
    """)
    assert outcome == (False, ran("A", "S+X", "S+Y", "S+Z", "B"), {FIRST: {"A", "S+X", "S+Y", "S+Z"}})
    assert site.order[:2] == ["A", "S+X"]
    assert site.order[-1] == "B"
    assert site.read("part/S+X.out") == ""


def a_retried_subdag_resumes(site):
    site.write({"in/inner.dag": 'JOB X i.sub\nJOB Y i.sub\nVARS Y codes="1,1,0"\nPARENT X CHILD Y\n'})
    site.write({"in/i.sub": "executable = ../step\narguments = $(JOB) $(codes:0)\nqueue\n"})
    assert site.dag("""
        SUBDAG EXTERNAL S inner.dag DIR in
        RETRY S 1
        JOB B n.sub
        PARENT S CHILD B
    """) == (
        False,
        {"X": 1, "Y": 2},
        {FIRST: set(), "inner.dag.rescue001": {"X"}, "inner.dag.rescue002": {"X"}},
    )
    assert site.dag() == (True, ran("Y", "B"), {})


def earlier_nodes_may_write_the_files_of_later_ones(site):
    site.write({"make": "#!/bin/sh\ncp n.sub late.sub\necho 'JOB X n.sub' > late.dag\n"})
    assert site.dag("""
        JOB A n.sub
        SCRIPT POST A make
        JOB B late.sub
        SUBDAG EXTERNAL S late.dag
        PARENT A CHILD B S
    """) == (True, ran("A", "B", "X"), {})


def descriptions_may_stand_in_the_dag(site):
    assert site.dag("""
        SUBMIT-DESCRIPTION shared {
            executable = step
            arguments = $(JOB) 0 $(words)
        }
        JOB A {
            executable = step
            arguments = inline 0
        }
        JOB B shared
        VARS B words="b"
        PARENT A CHILD B
    """) == (True, ran("inline", "B b"), {})


def dir_is_the_folder_of_job_and_scripts(site):
    site.write({"d/where": "#!/bin/sh\npwd >> seen\n", "d/w.sub": "executable = where\nqueue\n"})
    assert site.dag("JOB A w.sub DIR d\nSCRIPT PRE A where\nSCRIPT POST A ./where\n").succeeded
    assert site.read("d/seen") == "./d\n" * 3


def the_retries_of_job_and_node_multiply(site):
    site.write({"a.sub": "executable = step\narguments = A 1\nmax_retries = 1\nqueue\n"})
    assert site.dag("JOB A a.sub\nRETRY A 1\n") == (False, {"A": 4}, {FIRST: set()})


def only_exit_0_is_a_success_for_a_node(site):
    site.write({"a.sub": "executable = step\narguments = A 3\nsuccess_exit_code = 3\nqueue\n"})
    assert site.dag("JOB A a.sub\n") == (False, {"A": 1}, {FIRST: set()})


def a_job_can_ask_for_the_names_of_its_node_and_parents(site):
    site.write(
        {"b.sub": "executable = step\narguments = $$([DAGNodeName]) 0 $$([DAGParentNodeNames])\nqueue\n"}
    )
    assert site.dag("JOB A n.sub\nJOB B b.sub\nPARENT A CHILD B\n") == (True, ran("A", "B A"), {})


def a_node_marked_done_frees_its_children_whatever_its_parents_do(site):
    """C is made to end after A. In the other order, DAGMan forgets that C is done."""
    wait = f"until grep -q ^005 {site.folder}/x.dag.nodes.log; do sleep 0.1; done"
    site.write({"late": f"#!/bin/sh\n{site.folder}/step C 0\n{wait}", "c.sub": "executable = late\nqueue\n"})
    assert site.dag("""
        JOB A n.sub
        JOB B n.sub DONE
        JOB C c.sub
        VARS A codes="1"
        PARENT A CHILD B
        PARENT B CHILD C
    """) == (False, ran("A", "C"), {FIRST: {"B", "C"}})


def a_signal_is_a_negative_result(site):
    assert site.dag('JOB A n.sub\nVARS A codes="kill"\nRETRY A 2 UNLESS-EXIT -9\n').runs == {"A": 1}


def a_service_node_ends_with_the_dag(site):
    assert site.dag("""
        SERVICE S n.sub
        VARS S codes="hang"
        JOB A n.sub
        VARS A codes="0@S"
    """) == (True, ran("S", "A"), {})


def a_script_that_is_missing_fails_its_node(site):
    assert site.dag("JOB A n.sub\nSCRIPT PRE A absent\n") == (False, {}, {FIRST: set()})
