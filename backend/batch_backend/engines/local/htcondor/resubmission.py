"""This module makes a new DAG from an old one."""

from collections.abc import Mapping
from pathlib import Path

from batch_backend.formats.document import read_file
from batch_backend.formats.htcondor.workflow import read_dag
from batch_backend.model.spec import Submission


def read_again(copy: Submission, environment: Mapping[str, str]) -> Submission:
    """Return the copy of a DAG with its file read as it now stands, so that every node runs anew."""
    spec = copy.spec
    assert spec.dag
    fresh = read_dag(read_file(Path(spec.dag.file)), spec.dag.file, spec.folder, environment, force=True)
    kept = {name: getattr(spec, name) for name in ("name", "priority", "after", "labels")}
    found = {name: getattr(fresh, name) for name in ("nodes", "notes", "problems")}
    return copy.model_copy(update={"spec": fresh.spec.model_copy(update=kept), **found})
