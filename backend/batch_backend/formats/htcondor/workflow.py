"""This module turns a DAG file into a `Submission`.

It checks the graph, applies the newest rescue file, and checks each node's file.
"""

import os
from collections import deque
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from batch_backend.formats.document import refusal
from batch_backend.formats.htcondor import rescue, words
from batch_backend.formats.htcondor.dag import ParsedDag, keyword_of, parse_dag
from batch_backend.formats.htcondor.job import read_node
from batch_backend.formats.htcondor.node_commands import NodeDraft, split_words
from batch_backend.formats.htcondor.source import (
    CommandNotRun,
    MissingFile,
    SourceLine,
    Sources,
    as_text,
    lines_of,
    statements,
)
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Dag, Description, Node, load_nodes
from batch_backend.model.spec import JobSpec, Runnable, Submission, name_from
from batch_backend.model.text import clip
from batch_backend.model.units import plural

NODES_CHECKED = 500
"""How many nodes are checked at submit. Past these, only the first node of each submit file is."""
_MAX_MESSAGES = 20
_NAMES_SHOWN = 12
_MACROS_OF_FIRST_TRY = {
    "retry": "0",
    "dag_status": "0",
    "failed_count": "0",
    "dagmanjobid": "0",
    "dag_parent_names": "",
}
_FILE_WORD_INDEX = {"JOB": 2, "SPLICE": 2, "SUBDAG": 3, "INCLUDE": 1}
_FOLLOWED_SETTINGS = ("DAGMAN_ALWAYS_RUN_POST", "DAGMAN_DEFAULT_APPEND_VARS", "DAGMAN_MAX_JOBS_SUBMITTED")


def read_dag(
    data: bytes, source: str, folder: str, environment: Mapping[str, str], *, force: bool, check: bool = True
) -> Submission:
    """Return the submission for a DAG file. Raise `BadInput` if it is wrong.

    With `force`, rescue files are ignored. With `check`, each node's file is read now too, so that a slip
    shows before anything runs.
    """
    text = as_text(data, source)
    path = os.path.normpath(os.path.join(folder, source))
    dag_folder = os.path.dirname(path)
    notes = []
    if folder != dag_folder and _runs_in_own_folder(text, folder, dag_folder):
        folder = dag_folder
        notes.append(f"Its files are not in the folder that you submit from, so it runs in {dag_folder}.")
    graph = parse_dag(text, source, folder, Sources(environment))
    if not graph.nodes:
        raise refusal(source, "there is no node; declare one with `JOB NAME FILE`")
    _refuse_cycle(graph.nodes)
    stale_lines = [] if force else _apply_rescue_file(graph, path)
    nodes = _build_nodes(graph)
    notes += rescue_notes(path, nodes, force=force)
    notes += [line.message_at("the DAG has no such node any more") for line in stale_lines[:_MAX_MESSAGES]]
    kept = graph.kept | {
        name: value for name, value in graph.settings.items() if name not in _FOLLOWED_SETTINGS
    }
    if kept:
        notes.append(f"{source}: kept, but only DAGMan acts on them: {clip(', '.join(kept), 1000)}")
    dag = Dag(
        file=path,
        final=next((index for index, node in enumerate(nodes) if node.kind == "final"), None),
        services=[index for index, node in enumerate(nodes) if node.kind == "service"],
        always_run_post=bool(words.truth(graph.settings.get("DAGMAN_ALWAYS_RUN_POST", ""))),
        variables=graph.variables,
        force=force,
    )
    spec = JobSpec(
        name=name_from(PurePath(source).stem),
        folder=folder,
        runnables=[Runnable(htcondor=Description(file=source, summary=f"the nodes of {source}"))],
        task_count=len(nodes),
        dag=dag,
        kept=kept,
    )
    submission = Submission(spec=spec, nodes=nodes, notes=notes, problems=graph.problems[:_MAX_MESSAGES])
    if check:
        _check_nodes(submission, graph.nodes, {**environment, **graph.variables})
    return submission


def _runs_in_own_folder(text: str, folder: str, dag_folder: str) -> bool:
    """Return whether the first file of the DAG's that can be found is found only from the DAG's folder."""
    for line in statements(lines_of(text, "")):
        if index := _FILE_WORD_INDEX.get(keyword_of(line)):
            parts = [*split_words(line.text), "", "", ""]  # padded, as the line may be cut short
            subfolder = parts[index + 2] if parts[index + 1].upper() == "DIR" else ""
            if os.path.isfile(os.path.join(folder, subfolder, parts[index])):
                return False
            if os.path.isfile(os.path.join(dag_folder, subfolder, parts[index])):
                return True
    return False


def _refuse_cycle(nodes: list[NodeDraft]) -> None:
    """Raise `BadInput`, at the last line that makes it, if the dependencies have a cycle."""
    children: list[list[int]] = [[] for _ in nodes]
    for node in nodes:
        for parent in node.parents:
            children[parent].append(node.index)
    parents_left = [len(node.parents) for node in nodes]
    ready = deque(node.index for node in nodes if not node.parents)
    while ready:
        for child in children[ready.popleft()]:
            parents_left[child] -= 1
            if not parents_left[child]:
                ready.append(child)
    stuck = next((index for index, count in enumerate(parents_left) if count), None)
    if stuck is None:
        return
    # Every stuck node has a stuck parent, so going up from one must come round to a node of a cycle.
    parent_of: dict[int, int] = {}
    while stuck not in parent_of:
        parent_of[stuck] = next(parent for parent in nodes[stuck].parents if parents_left[parent])
        stuck = parent_of[stuck]
    cycle = [stuck, parent_of[stuck]]
    while cycle[-1] != stuck:
        cycle.append(parent_of[cycle[-1]])
    line = max((nodes[index].parents[parent_of[index]] for index in cycle), key=lambda line: line.number)
    names = clip(" -> ".join(nodes[index].fields["name"] for index in reversed(cycle)), 500)
    raise line.refusal(f"this closes a cycle, so none of these could ever start: {names}")


def _names(nodes: list[Node]) -> str:
    shown = ", ".join(clip(node.name, 60) for node in nodes[:_NAMES_SHOWN])
    return shown + (f" and {len(nodes) - _NAMES_SHOWN:,} more" if len(nodes) > _NAMES_SHOWN else "")


def _apply_rescue_file(graph: ParsedDag, dag_file: str) -> list[SourceLine]:
    """Mark as done the nodes that the newest rescue file lists. Return its lines that name no node."""
    if not (files := rescue.existing_paths(dag_file)):
        return []
    done = rescue.read_done(files[-1])
    for node in graph.nodes:
        if done.pop(node.fields["name"], None) and node.fields["kind"] in ("job", "subdag"):
            node.fields["done"] = True
    return list(done.values())


def rescue_notes(dag_file: str, nodes: list[Node], *, force: bool) -> list[str]:
    """Return the note that says what becomes of the DAG's rescue files, if it has any.

    `dag_file` is an absolute path, and `nodes` are those that `read_dag` gave with the same `force`.
    """
    if not (files := rescue.existing_paths(dag_file)):
        return []
    if force:
        return [f"Starting over: {plural(len(files), 'rescue file')} will be renamed .old."]
    skipped = [node for node in nodes if node.done]
    left = [node for node in nodes if not node.done]
    return [
        f"Resuming from {os.path.basename(files[-1])}: skipping {plural(len(skipped), 'node')} already done "
        f"({_names(skipped) or 'none'}); running {_names(left) or 'nothing'}, with all retries afresh. "
        "--force starts over."
    ]


def _build_nodes(graph: ParsedDag) -> list[Node]:
    appends_by_default = words.truth(graph.settings.get("DAGMAN_DEFAULT_APPEND_VARS", ""))
    max_jobs = graph.settings.get("DAGMAN_MAX_JOBS_SUBMITTED", "")
    dag_limit = int(max_jobs) if max_jobs.isascii() and max_jobs.isdigit() and len(max_jobs) < 9 else 0

    def stated(draft: NodeDraft) -> dict[str, Any]:
        """Take the node's fields out of its draft, as the drafts of a large DAG take more than its nodes."""
        fields, draft.fields = draft.fields, {}
        fields["parents"] = list(draft.parents)
        draft.parents.clear()
        variables = fields.pop("vars", {})
        fields["appended" if appends_by_default else "variables"] = variables
        if "prepend" in fields:
            fields["variables"] = fields.get("variables", {}) | fields.pop("prepend")
        if "append" in fields:
            fields["appended"] = fields.get("appended", {}) | fields.pop("append")
        if (limit := graph.limits.get(fields.get("category", ""))) is not None:
            fields["category_limit"] = limit
        elif dag_limit:
            fields["category"] = None
            fields["category_limit"] = dag_limit
        return fields

    return load_nodes(map(stated, graph.nodes))


def _check_nodes(submission: Submission, drafts: list[NodeDraft], environment: Mapping[str, str]) -> None:
    """Read the nodes' files, and add their notes, problems and largest needs to the submission."""
    seen: set[tuple[str, str, int]] = set()
    notes: dict[str, None] = {}
    problems: dict[str, str] = {}
    needs = submission.spec.needs
    for index, node in enumerate(submission.nodes or ()):
        key = node.folder, node.file, node.inline_line
        if node.done or node.noop or (index >= NODES_CHECKED and key in seen):
            continue
        seen.add(key)
        try:
            if node.kind == "subdag":
                if not os.path.isfile(path := os.path.join(node.folder, node.file)):
                    raise MissingFile(f"{path}: there is no such file")
                continue
            job = read_node(node, _MACROS_OF_FIRST_TRY, environment, run_commands=False)
        except CommandNotRun:
            continue
        except BadInput as error:
            # What comes before a node may well write its files.
            has_predecessor = node.parents or node.pre or node.kind == "final"
            if not (isinstance(error, MissingFile) and has_predecessor):
                problems.setdefault(str(error), drafts[index].line.message_at(f"node {node.name}: {error}"))
            elif len(notes) < _MAX_MESSAGES:
                notes[f"Node {node.name} is held if this is still so when its turn comes: {error}"] = None
            continue
        notes |= dict.fromkeys(job.notes[: max(0, _MAX_MESSAGES - len(notes))])
        for problem in job.problems:
            problems.setdefault(problem, f"node {node.name}: {problem}")
        for name, amount in job.spec.needs.items():
            needs[name] = max(amount, needs.get(name, 0))
    submission.notes += notes
    submission.problems += list(problems.values())[:_MAX_MESSAGES]
