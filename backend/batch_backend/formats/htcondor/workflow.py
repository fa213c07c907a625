"""From a DAG file to a `Submission`: its graph, what a rescue file skips, and a look at each node."""

import os
from collections import deque
from collections.abc import Mapping
from pathlib import PurePath

from batch_backend.formats.document import refusal
from batch_backend.formats.htcondor import rescue, words
from batch_backend.formats.htcondor.dag import ParsedDag, keyword_of, parse_dag
from batch_backend.formats.htcondor.job import read_node
from batch_backend.formats.htcondor.node_commands import Draft, split
from batch_backend.formats.htcondor.source import NotRun, NotYet, Sources, as_text, lines_of, statements
from batch_backend.model.errors import BadInput
from batch_backend.model.htcondor import Dag, Description, Node
from batch_backend.model.spec import JobSpec, Runnable, Submission, name_from
from batch_backend.model.text import clip
from batch_backend.model.units import plural

NODES_CHECKED = 500
"""Past these, only the first node of each submit file is looked at before its turn."""
_MOST_SAID = 20
_NAMES_SHOWN = 12
_AT_FIRST = dict.fromkeys(("retry", "dag_status", "failed_count", "dagmanjobid"), "0") | {
    "dag_parent_names": ""
}
_FOLLOWED = ("DAGMAN_ALWAYS_RUN_POST", "DAGMAN_DEFAULT_APPEND_VARS", "DAGMAN_MAX_JOBS_SUBMITTED")


def read_dag(
    data: bytes, source: str, folder: str, environment: Mapping[str, str], *, force: bool, check: bool = True
) -> Submission:
    """With `check`, each node's file is read now too, so that a slip shows before anything runs."""
    text, path = as_text(data, source), os.path.normpath(os.path.join(folder, source))
    notes = []
    if _lives_beside(text, folder, beside := os.path.dirname(path)):
        folder = beside
        notes.append(f"Its files are not in the folder that you submit from, so it runs in {beside}.")
    graph = parse_dag(text, source, folder, Sources(environment))
    if not graph.nodes:
        raise refusal(source, "there is no node; declare one with `JOB NAME FILE`")
    _refuse_cycle(graph.nodes)
    notes += _resume(graph, path, force)
    nodes = _finished(graph)
    kept = graph.kept | {name: it for name, it in graph.settings.items() if name not in _FOLLOWED}
    if kept:
        notes.append(f"{source}: kept, but only DAGMan acts on them: {clip(', '.join(kept), 1000)}")
    dag = Dag(
        file=path,
        final=next((place for place, it in enumerate(nodes) if it.kind == "final"), None),
        services=[place for place, it in enumerate(nodes) if it.kind == "service"],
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
    submission = Submission(spec=spec, nodes=nodes, notes=notes, problems=graph.problems[:_MOST_SAID])
    if check:
        _check_nodes(submission, graph.nodes, {**environment, **graph.variables})
    return submission


def _lives_beside(text: str, folder: str, beside: str) -> bool:
    """Whether the first file that the DAG names is only to be found from the DAG's own folder."""
    for line in statements(lines_of(text, "")) if folder != beside else ():
        if place := {"JOB": 2, "SPLICE": 2, "SUBDAG": 3, "INCLUDE": 1}.get(keyword_of(line)):
            parts = [*split(line.text), "", "", ""]
            within = parts[place + 2] if parts[place + 1].upper() == "DIR" else ""
            here, there = (os.path.isfile(os.path.join(it, within, parts[place])) for it in (folder, beside))
            if here or there:
                return not here
    return False


def _refuse_cycle(nodes: list[Draft]) -> None:
    children: list[list[int]] = [[] for _ in nodes]
    for node in nodes:
        for parent in node.parents:
            children[parent].append(node.place)
    unmet = [len(node.parents) for node in nodes]
    free = deque(node.place for node in nodes if not node.parents)
    while free:
        for child in children[free.popleft()]:
            unmet[child] -= 1
            if not unmet[child]:
                free.append(child)
    if (place := next((it for it, count in enumerate(unmet) if count), None)) is None:
        return
    walked: dict[int, int] = {}
    while place not in walked:
        walked[place] = next(parent for parent in nodes[place].parents if unmet[parent])
        place = walked[place]
    circle = [place]
    while len(circle) == 1 or circle[-1] != place:
        circle.append(walked[circle[-1]])
    line = max((nodes[it].parents[walked[it]] for it in circle), key=lambda line: line.number)
    names = clip(" -> ".join(nodes[it].fields["name"] for it in reversed(circle)), 500)
    raise line.refusal(f"this closes a cycle, so none of these could ever start: {names}")


def _names(nodes: list[Draft]) -> str:
    shown = ", ".join(clip(node.fields["name"], 60) for node in nodes[:_NAMES_SHOWN])
    return shown + (f" and {len(nodes) - _NAMES_SHOWN:,} more" if len(nodes) > _NAMES_SHOWN else "")


def _resume(graph: ParsedDag, path: str, force: bool) -> list[str]:
    if not (files := rescue.existing(path)):
        return []
    if force:
        return [f"Starting over: {plural(len(files), 'rescue file')} will be renamed .old."]
    done = rescue.read_done(files[-1])
    for node in graph.nodes:
        if done.pop(node.fields["name"], None) and node.fields["kind"] in ("job", "subdag"):
            node.fields["done"] = True
    skipped = [node for node in graph.nodes if node.fields.get("done")]
    left = [node for node in graph.nodes if not node.fields.get("done")]
    return [
        f"Resuming from {os.path.basename(files[-1])}: skipping {plural(len(skipped), 'node')} already done "
        f"({_names(skipped) or 'none'}); running {_names(left) or 'nothing'}, with all retries afresh. "
        "--force starts over.",
        *(line.says("the DAG has no such node any more") for line in list(done.values())[:_MOST_SAID]),
    ]


def _finished(graph: ParsedDag) -> list[Node]:
    appends = words.truth(graph.settings.get("DAGMAN_DEFAULT_APPEND_VARS", ""))
    most = graph.settings.get("DAGMAN_MAX_JOBS_SUBMITTED", "")
    overall = int(most) if most.isascii() and most.isdigit() and len(most) < 9 else 0
    nodes = []
    for draft in graph.nodes:
        fields = draft.fields
        plain, before, after = (fields.pop(it, {}) for it in ("vars", "prepend", "append"))
        if plain or before or after:
            fields["variables"] = before if appends else plain | before
            fields["appended"] = plain | after if appends else after
        if (limit := graph.limits.get(fields.get("category", ""))) is not None:
            fields["category_limit"] = limit
        elif overall:
            fields["category"], fields["category_limit"] = None, overall
        nodes.append(Node(parents=list(draft.parents), **fields))
    return nodes


def _check_nodes(submission: Submission, drafts: list[Draft], environment: Mapping[str, str]) -> None:
    seen: set[tuple[str, str, int]] = set()
    notes: dict[str, None] = {}
    problems: dict[str, str] = {}
    needs = submission.spec.needs
    for place, node in enumerate(submission.nodes or ()):
        key = node.folder, node.file, node.inline_line
        if node.done or node.noop or (place >= NODES_CHECKED and key in seen):
            continue
        seen.add(key)
        try:
            if node.kind == "subdag":
                if not os.path.isfile(path := os.path.join(node.folder, node.file)):
                    raise NotYet(f"{path}: there is no such file")
                continue
            job = read_node(node, _AT_FIRST, environment, run_commands=False)
        except NotRun:
            continue
        except BadInput as error:
            # What comes before a node may well write its files.
            if not isinstance(error, NotYet) or not (node.parents or node.pre or node.kind == "final"):
                problems.setdefault(str(error), drafts[place].line.says(f"node {node.name}: {error}"))
            elif len(notes) < _MOST_SAID:
                notes[f"Node {node.name} is held if, when its turn comes, this still stands: {error}"] = None
            continue
        notes |= dict.fromkeys(job.notes[: max(0, _MOST_SAID - len(notes))])
        for problem in job.problems:
            problems.setdefault(problem, f"node {node.name}: {problem}")
        for name, amount in job.spec.needs.items():
            needs[name] = max(amount, needs.get(name, 0))
    submission.notes += notes
    submission.problems += list(problems.values())[:_MOST_SAID]
