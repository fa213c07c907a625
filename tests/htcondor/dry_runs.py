"""This module finds what a submit file queues, by our reader and by `condor_submit -dry-run`."""

import os
import re

from batch_backend.formats.htcondor import words
from batch_backend.formats.htcondor.procs import Cluster
from batch_backend.formats.jobfile import read_job


def procs(submission, folder):
    """Return each task of a submit file's submission."""
    cluster = Cluster(submission.spec.submit_file.queues, 1, str(folder), os.environ)
    items = submission.items or [None] * submission.spec.task_count
    return [cluster.proc(index, item) for index, item in enumerate(items)]


def arguments_by_our_reader(text, folder):
    """Return the arguments of each job, joined by bars."""
    submission = read_job(text.encode(), "x.sub", str(folder))
    assert not submission.problems
    return ["|".join(proc.arguments) for proc in procs(submission, folder)]


def job_ads(pool, text, folder):
    """Return the ad of each job, or None if the file is refused."""
    (folder / "x.sub").write_text(text)
    printed = pool.run("condor_submit", "-dry-run:cluster=1", "-", "x.sub", cwd=folder, check=False)
    if "dry-run to cluster" not in printed:
        return None
    # What the jobs share is printed first, and then how each differs from that.
    shared, *changes = (dict(re.findall(r"(?m)^(\w+)=(.*)", part)) for part in printed.split("\nProcId="))
    return [shared | change for change in changes]


def arguments_by_condor_submit(pool, text, folder):
    """Return the arguments of each job, joined by bars, or None if the file is refused."""

    def arguments(ad):
        if ad.get("Arguments", '""') not in ('""', "undefined"):
            return words.split_quoted(ad["Arguments"][1:-1].replace('\\"', '"'))
        return ad.get("Args", '""')[1:-1].replace('\\"', '"').split()

    ads = job_ads(pool, text, folder)
    return None if ads is None else ["|".join(arguments(ad)) for ad in ads]
