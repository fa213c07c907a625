"""This module holds the graph dialog, which shows what a job waits for and what waits for it."""

from collections.abc import Sequence
from textwrap import wrap

from textual.app import ComposeResult

from batch_backend.model.errors import BatchError
from batch_backend.model.states import Action, State
from batch_backend.model.text import clip
from batch_backend.model.views import Graph, GraphNode, JobRow
from batch_tui import formatting, graph_layout, summaries
from batch_tui.background import Loader, off_thread
from batch_tui.screens.base import Dialog
from batch_tui.screens.confirm import confirm_and_act
from batch_tui.session import Session
from batch_tui.widgets.bars import key_hints
from batch_tui.widgets.line_widget import Captions, Pane, caption
from batch_tui.widgets.lines import ACCENT, CURSOR, DOT, MUTED, Line, Piece, fit, joined, restyled, width_of

_WHY_ROWS = 3
_MAX_INDENT = 8
_NO_JUNCTION = "   "
_CURSOR_MARK = Piece("›", f"bold {ACCENT}")
_HINTS = {"open": "go to job", "retry": "retry", "cancel": "cancel"}


class GraphPane(Pane):
    """A `GraphPane` draws a graph with a cursor on the job `key`, and below it why that job is as it is.

    A graph that is too wide, or whose lines would cross, is shown as an indented list.
    """

    active = True

    def __init__(self, session: Session, job: JobRow) -> None:
        super().__init__()
        self._session = session
        self._subject = job
        self.nodes: dict[str, GraphNode] = {}
        self.key = job.id
        self._drawing: graph_layout.Drawing | None = None
        self._parents: dict[str, list[str]] = {}
        self._depths: dict[str, int] = {}
        self._left_out = 0
        self._top = 0

    def show(self, graph: Graph) -> None:
        """Show the graph, and take the size that it needs."""
        self.nodes = {node.id: node for node in graph.nodes}
        self._left_out = graph.left_out
        parents = {node.id: [job for job in node.after if job in self.nodes] for node in graph.nodes}
        if parents != self._parents:
            self._parents = parents
            self._depths = graph_layout.depths(parents)
            self._drawing = graph_layout.lay_out(parents)
        if self.key not in self.nodes and graph.nodes:
            self.key = next((node for node in graph.nodes if node.blocks), graph.nodes[0]).id
        rows = self._rows(self.app.size.width - 4)
        self.styles.width = max(72, max(map(width_of, rows), default=0) + 6)
        self.styles.height = len(rows) + _WHY_ROWS + 4
        self.repaint()

    def _label(self, node: GraphNode) -> Line:
        glyph, colour = formatting.state_symbol(node)
        line = [
            _CURSOR_MARK if node.id == self.key else Piece(" "),
            Piece(f"{glyph} ", colour),
            Piece(f"{node.id} {clip(node.name, 20)} "),
        ]
        failed = node.counts.get(State.FAILED, 0)
        if failed and node.task_count > 1:
            line.append(Piece(f"{failed}✗ ", "red"))
        if node.blocks:
            line.append(Piece("! ", "bold yellow"))
        line = [piece._replace(click=f"choose {node.id}") for piece in line]
        return restyled(line, f"{CURSOR} bold") if node.id == self.key else line

    def _row_numbers(self) -> dict[str, int]:
        """Return the row of each job in the drawing. It is empty if there is no drawing."""
        if not self._drawing:
            return {}
        return {spot.job: row for spot, row in self._drawing.rows.items() if not spot.to}

    def _as_drawing(self, drawing: graph_layout.Drawing) -> list[Line]:
        junctions = drawing.junctions()
        row_numbers = self._row_numbers()
        rows: list[Line] = [[] for _ in range(max(drawing.rows.values(), default=-1) + 1)]
        for column in sorted(set(self._depths.values())):
            jobs = [job for job, depth in self._depths.items() if depth == column]
            labels = {row_numbers[job]: self._label(self.nodes[job]) for job in jobs}
            width = max(map(width_of, labels.values()))
            for number, row in enumerate(rows):
                junction = junctions.get((column, number), _NO_JUNCTION)
                # Where a line leaves this row, it also fills the rest of the column.
                row += fit(labels.get(number, []), width, fill=Piece(junction[0], MUTED))
                row.append(Piece(junction, MUTED))
        return rows

    def _as_list(self) -> list[Line]:
        rows = []
        for job in self._jobs_in_order():
            node = self.nodes[job]
            row = [Piece("  " * min(self._depths[job], _MAX_INDENT)), *self._label(node)]
            row.append(Piece(f"{node.state.lower()}  ", formatting.state_symbol(node).colour))
            parents = ", ".join(self._parents[job])
            row.append(Piece(f"after {parents}" if parents else "", MUTED))
            rows.append(row)
        return rows

    def _rows(self, width: int) -> list[Line]:
        rows = self._as_drawing(self._drawing) if self._drawing else []
        if rows and width_of(rows[0]) - len(_NO_JUNCTION) <= width:
            return rows
        return self._as_list()

    def _jobs_in_order(self) -> list[str]:
        """Return the jobs column by column, each column from the top."""
        row_numbers = self._row_numbers()
        return sorted(self.nodes, key=lambda job: (self._depths[job], row_numbers.get(job, 0)))

    def scroll_rows(self, rows: int) -> None:
        if jobs := self._jobs_in_order():
            self.do_choose(jobs[max(0, min(jobs.index(self.key) + rows, len(jobs) - 1))])

    def _move_sideways(self, columns: int) -> None:
        """Move the cursor to a neighbouring column, and there to a job that is linked to this one if any."""
        depth = self._depths.get(self.key, 0) + columns
        beside = [job for job in self._jobs_in_order() if self._depths[job] == depth]
        linked = [job for job in beside if job in self._parents[self.key] or self.key in self._parents[job]]
        if beside:
            self.do_choose(linked[0] if linked else beside[0])

    def do_right(self) -> None:
        self._move_sideways(1)

    def do_left(self) -> None:
        self._move_sideways(-1)

    def do_choose(self, job: str) -> None:
        self.key = job
        self.repaint()

    def body(self, width: int, height: int) -> list[Line]:
        if self.key not in self.nodes:
            return []
        rows = self._rows(width - 2)
        room = max(1, height - _WHY_ROWS - 2)
        has_cursor = [any(piece.text == _CURSOR_MARK.text for piece in row) for row in rows]
        cursor = has_cursor.index(True)
        self._top = max(self._top, cursor - room + 1)
        self._top = max(0, min(self._top, cursor, len(rows) - room))
        lines: list[Line] = [[]]
        for row in rows[self._top : self._top + room]:
            if row[-1].text == _NO_JUNCTION:
                row.pop()  # or it would be cut with an ellipsis where the graph only just fits
            lines.append([Piece(" "), *row])
        lines.append([])
        summary = summaries.of_job(self.nodes[self.key])
        why = f"{summary.subject}  {summary.text}"
        if len(self.nodes) == 1:
            why += " It has no dependencies."
        wrapped = wrap(why, max(10, width - 2), max_lines=_WHY_ROWS, placeholder="…")
        return lines + [[Piece(f" {text}")] for text in wrapped]

    def captions(self) -> Captions:
        any_blocks = any(node.blocks for node in self.nodes.values())
        status = caption(
            Piece("! holds up the rest", "yellow") if any_blocks else None,
            f"{self._left_out:,} more not shown" if self._left_out else None,
        )
        title = [self.heading(f"Graph of {formatting.job_label(self._subject)}")]
        return Captions(title, status, joined(key_hints(self._session, _HINTS), DOT))


class GraphDialog(Dialog[str]):
    """This dialog keeps a job's graph up to date. It closes with the id of a job to go to."""

    def __init__(self, session: Session, job: JobRow) -> None:
        super().__init__(session)
        self._job = job.id
        self._pane = GraphPane(session, job)
        self._loader = Loader(self, self._load, min_pause=0.25)

    def compose(self) -> ComposeResult:
        yield self._pane

    def on_mount(self) -> None:
        self._loader.now()

    def on_resize(self) -> None:
        self._loader.now()

    def handlers(self) -> Sequence[object]:
        return [self, self._pane]

    def reload(self) -> None:
        self._loader.soon()

    async def _load(self) -> None:
        self._pane.show(await off_thread(self.session.client.graph, self._job))

    async def _act(self, action: Action) -> None:
        await self._loader.done()
        if self._pane.key not in self._pane.nodes:
            raise BatchError("No job is selected.")
        await confirm_and_act(self, action, [self._pane.key])

    def do_open(self) -> None:
        self.dismiss(self._pane.key)

    async def do_retry(self) -> None:
        await self._act(Action.RETRY)

    async def do_cancel(self) -> None:
        await self._act(Action.CANCEL)

    def do_graph(self) -> None:
        self.do_back()
