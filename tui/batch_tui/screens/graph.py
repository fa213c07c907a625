"""The live graph of what a job comes after, and what comes after it."""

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
from batch_tui.screens.confirm import act
from batch_tui.session import Session
from batch_tui.widgets.bars import key_hints
from batch_tui.widgets.line_widget import Pane, caption
from batch_tui.widgets.lines import ACCENT, CURSOR, MUTED, Line, Piece, fit, joined, restyled, width_of

_WHY_ROWS = 3
_DEEPEST_INDENT = 8
_KEYS = [("open", "go to job"), ("retry", "retry"), ("cancel", "cancel")]


class GraphPane(Pane):
    active = True

    def __init__(self, session: Session, job: JobRow) -> None:
        super().__init__()
        self._session, self._subject = session, job
        self.nodes: dict[str, GraphNode] = {}
        self.key = job.id
        self._drawing: graph_layout.Drawing | None = None
        self._parents: dict[str, list[str]] = {}
        self._depths: dict[str, int] = {}
        self._left_out = self._top = 0

    def show(self, graph: Graph) -> None:
        self.nodes, self._left_out = {node.id: node for node in graph.nodes}, graph.left_out
        parents = {node.id: [it for it in node.after if it in self.nodes] for node in graph.nodes}
        if parents != self._parents:
            self._parents, self._depths = parents, graph_layout.depths(parents)
            self._drawing = graph_layout.lay_out(parents)
        if self.key not in self.nodes and graph.nodes:
            self.key = next((it for it in graph.nodes if it.blocks), graph.nodes[0]).id
        rows = self._rows(self.app.size.width - 4)
        self.styles.width = max(72, max(map(width_of, rows), default=0) + 6)
        self.styles.height = len(rows) + _WHY_ROWS + 4
        self.repaint()

    def _label(self, node: GraphNode) -> Line:
        look, failed = formatting.state_look(node), node.counts.get(State.FAILED, 0)
        line = [
            Piece("›" if node.id == self.key else " ", f"bold {ACCENT}"),
            Piece(f"{look.glyph} ", look.colour),
            Piece(f"{node.id} {clip(node.name, 20)} "),
            *[Piece(f"{failed}✗ ", "red")] * bool(failed and node.task_count > 1),
            *[Piece("! ", "bold yellow")] * node.blocks,
        ]
        line = [piece._replace(click=f"choose {node.id}") for piece in line]
        return restyled(line, f"{CURSOR} bold") if node.id == self.key else line

    def _drawn(self, drawing: graph_layout.Drawing) -> list[Line]:
        spots, junctions = (
            {(spot.column, row): spot for spot, row in drawing.rows.items()},
            drawing.junctions(),
        )
        rows: list[Line] = [[] for _ in range(max(drawing.rows.values(), default=-1) + 1)]
        for column in range(max(self._depths.values(), default=-1) + 1):
            labels = {
                row: self._label(self.nodes[it.job])
                for (at, row), it in spots.items()
                if at == column and not it.to
            }
            width = max(map(width_of, labels.values()))
            for number, row in enumerate(rows):
                junction = junctions.get((column, number), "   ")
                row += [
                    *fit(labels.get(number, []), width, Piece(junction[0], MUTED)),
                    Piece(junction, MUTED),
                ]
        return rows

    def _listed(self) -> list[Line]:
        rows = []
        for job in self._order():
            node, after = self.nodes[job], ", ".join(self._parents[job])
            indent = Piece("  " * min(self._depths[job], _DEEPEST_INDENT))
            remark = Piece(f"after {after}" if after else "", MUTED)
            rows.append(
                [
                    indent,
                    *self._label(node),
                    Piece(f"{node.state.lower()}  ", formatting.state_look(node).colour),
                    remark,
                ]
            )
        return rows

    def _rows(self, width: int) -> list[Line]:
        """A graph that is too wide, or too tangled, becomes an indented list."""
        drawn = self._drawn(self._drawing) if self._drawing else []
        return drawn if drawn and width_of(drawn[0]) - 3 <= width else self._listed()

    def _order(self) -> list[str]:
        rows = (
            {spot.job: row for spot, row in self._drawing.rows.items() if not spot.to}
            if self._drawing
            else {}
        )
        return sorted(self.nodes, key=lambda job: (self._depths[job], rows.get(job, 0)))

    def scroll_rows(self, rows: int) -> None:
        if order := self._order():
            self.key = order[max(0, min(order.index(self.key) + rows, len(order) - 1))]
            self.repaint()

    def do_right(self, by: int = 1) -> None:
        depth = self._depths.get(self.key, 0) + by
        beside = [job for job in self._order() if self._depths[job] == depth]
        linked = [job for job in beside if job in self._parents[self.key] or self.key in self._parents[job]]
        self.do_choose([*linked, *beside, self.key][0])

    def do_left(self) -> None:
        self.do_right(-1)

    def do_choose(self, job: str) -> None:
        self.key = job
        self.repaint()

    def body(self, width: int, height: int) -> list[Line]:
        if not (node := self.nodes.get(self.key)):
            return []
        rows, room = self._rows(width - 2), max(1, height - _WHY_ROWS - 2)
        at = next(number for number, row in enumerate(rows) if any(piece.text == "›" for piece in row))
        self._top = max(0, min(max(self._top, at - room + 1), at, len(rows) - room))
        alone = " It has no dependencies." if len(self.nodes) == 1 else ""
        why = wrap(
            "  ".join(summaries.of_job(node)) + alone,
            max(10, width - 2),
            max_lines=_WHY_ROWS,
            placeholder="…",
        )
        shown = [
            [Piece(" "), *row[: -1 if row[-1].text.isspace() else None]]
            for row in rows[self._top : self._top + room]
        ]
        return [[], *shown, [], *([Piece(f" {row}")] for row in why)]

    def captions(self) -> tuple[Line, Line, Line]:
        status = caption(
            Piece("! holds up the rest", "yellow") if any(it.blocks for it in self.nodes.values()) else None,
            f"{self._left_out:,} more not shown" if self._left_out else None,
        )
        title = [self.heading(f"Graph of {self._subject.id} {clip(self._subject.name, 24)}")]
        return title, status, joined(key_hints(self._session, _KEYS), Piece(" · ", MUTED))


class GraphDialog(Dialog[str]):
    """Closes with a job to go to."""

    def __init__(self, session: Session, job: JobRow) -> None:
        super().__init__(session)
        self._job, self._pane = job.id, GraphPane(session, job)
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

    async def _chosen(self) -> str:
        await self._loader.done()
        if self._pane.key not in self._pane.nodes:
            raise BatchError("No job is selected.")
        return self._pane.key

    def do_open(self) -> None:
        self.dismiss(self._pane.key)

    async def do_retry(self) -> None:
        await act(self, Action.RETRY, [await self._chosen()])

    async def do_cancel(self) -> None:
        await act(self, Action.CANCEL, [await self._chosen()])

    def do_graph(self) -> None:
        self.do_back()
