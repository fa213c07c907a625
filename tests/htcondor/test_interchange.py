"""These tests run HTCondor's own tools on the files that we write, and our engine on DAGMan's."""

import re

from tests.htcondor.dag_cases import BROKEN, DIAMOND, FIRST, FIXED
from tests.htcondor.sites import Here, OnPool, ran


def test_dagman_resumes_from_our_rescue_file(pool, box):
    here = Here(box)
    here.write({"b.sub": BROKEN})
    assert FIRST in here.dag(DIAMOND).rescue
    on_pool = OnPool(pool, box.folder)
    on_pool.write({"b.sub": FIXED})
    outcome = on_pool.dag()
    assert outcome.succeeded
    assert outcome.runs == ran("B", "D")


def test_we_resume_from_the_rescue_file_of_dagman(pool, box):
    on_pool = OnPool(pool, box.folder)
    on_pool.write({"b.sub": BROKEN})
    assert FIRST in on_pool.dag(DIAMOND).rescue
    here = Here(box)
    here.write({"b.sub": FIXED})
    assert here.dag() == (True, ran("B", "D"), {})


def test_its_tools_read_every_kind_of_event_that_we_write(pool, box):
    site = Here(box)
    site.write({"a.sub": "shell = sleep 2\nlog = own.log\nrequest_memory = 64\nqueue\n"})
    site.start("""
        JOB A a.sub
        JOB retried n.sub
        VARS retried codes="1,kill" max_retries="1"
        SCRIPT POST retried step post 0
        JOB held n.sub
        VARS held input="later"
        JOB removed n.sub
        VARS removed codes="hang"
    """)
    site.holds()
    site.has_run("removed")
    log = box.folder / "x.dag.nodes.log"
    assert "Time expired" in pool.run("condor_wait", "-wait", 1, log, check=False)
    site.write({"later": ""})
    box.cli("release", "x.held")
    box.cli("cancel", "x.removed")
    site.finish()
    assert set(site.events(log).split()) == {"000", "001", "004", "005", "009", "012", "013", "016"}

    assert "All jobs done" in pool.run("condor_wait", "-wait", 20, log)
    assert "Log(s) are okay" in pool.run("condor_check_userlogs", log)
    jobs = re.findall(r"(?m)^(\d+)\.0 +(\S+) .*", pool.run("condor_userlog", "-raw", log))
    assert {cluster for cluster, _ in jobs} == {"2", "3", "4", "5"}
    # What HTCondor understood of each event, written back by its own code.
    echoed = pool.run("condor_wait", "-echo:json", "-wait", 20, box.folder / "own.log")
    assert '"RequestMemory": 64' in echoed
    assert re.search(r'"MemoryUsage": [1-9]', echoed)
    assert '"ReturnValue": 0' in echoed
