"""This module serves the `Engine` interface over HTTP. `client.Client` calls these routes."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from batch_backend.engines.base import Engine
from batch_backend.engines.registry import Registry
from batch_backend.model import logs, queries, results, views
from batch_backend.model.plain import to_json
from batch_backend.model.spec import Submission
from batch_backend.model.usage import Timeline, TimelineQuery, UsageHistory
from batch_backend.server.bodies import RouteInTurns
from batch_backend.server.conventions import ERRORS, refuse_newer_client, use_readers_zone

router = APIRouter(
    prefix="/v1/engines/{name}",
    route_class=RouteInTurns,
    dependencies=[Depends(refuse_newer_client), Depends(use_readers_zone)],
    responses=ERRORS,
)


async def _engine(name: str, request: Request) -> Engine:
    registry: Registry = request.app.state.registry
    return await registry.get(name)


NamedEngine = Annotated[Engine, Depends(_engine)]


def _exact_json(value: object) -> Response:
    """Return a reply that may hold bytes that are not UTF-8, which only our own encoder takes."""
    return Response(to_json(value), media_type="application/json")


def _json_lines(values: AsyncIterator[object]) -> StreamingResponse:
    return StreamingResponse(
        (to_json(value) + "\n" async for value in values), media_type="application/x-ndjson"
    )


@router.get("/overview")
async def overview(engine: NamedEngine) -> views.Overview:
    return await engine.overview()


@router.get("/events")
async def events(
    engine: NamedEngine, heartbeat: Annotated[float, Query(ge=0, le=5)] = 3
) -> StreamingResponse:
    """Stream one `Change` on each line, for as long as the client listens."""
    return _json_lines(engine.changes(heartbeat))


@router.get("/resolve")
async def resolve(engine: NamedEngine, ref: str) -> views.Target:
    return await engine.resolve(ref)


@router.get("/jobs")
async def jobs(engine: NamedEngine, query: Annotated[queries.JobQuery, Query()]) -> views.Page[views.JobRow]:
    return await engine.jobs(query)


@router.post("/jobs")
async def submit(engine: NamedEngine, submission: Submission) -> views.Submitted:
    return await engine.submit(submission)


@router.post("/dry-run")
async def dry_run(engine: NamedEngine, submission: Submission) -> views.DryRun:
    return await engine.dry_run(submission)


@router.post("/actions", response_model=list[views.ActionResult])
async def act(
    engine: NamedEngine,
    request: queries.ActionRequest,
    request_id: Annotated[str | None, Query(max_length=64)] = None,
) -> Response:
    """Act on each target. A cancel or a hold that is sent again with the same `request_id` is done once."""
    return _exact_json(await engine.act(request, request_id))


@router.post("/paused")
async def set_paused(engine: NamedEngine, request: queries.PauseRequest) -> views.ActionResult:
    return await engine.set_paused(request)


@router.post("/prune")
async def prune(engine: NamedEngine, request: queries.PruneRequest) -> views.Pruned:
    return await engine.prune(request)


@router.get("/quotas")
async def quotas(engine: NamedEngine) -> list[views.Quota]:
    return await engine.quotas()


@router.post("/quotas")
async def set_limit(engine: NamedEngine, request: queries.LimitRequest) -> views.Quota:
    return await engine.set_limit(request)


@router.get("/jobs/{job}")
async def job_row(engine: NamedEngine, job: str) -> views.JobRow:
    return await engine.job(job)


@router.get("/jobs/{job}/detail", response_model=views.JobDetail)
async def describe_job(engine: NamedEngine, job: str) -> Response:
    return _exact_json(await engine.describe_job(job))


@router.get("/jobs/{job}/graph")
async def graph(engine: NamedEngine, job: str) -> views.Graph:
    return await engine.graph(job)


@router.get("/jobs/{job}/why")
async def why(engine: NamedEngine, job: str, task: int | None = None) -> views.Why:
    return await engine.why(job, task)


@router.get("/jobs/{job}/usage")
async def usage(engine: NamedEngine, job: str, task: int | None = None) -> views.Usage:
    return await engine.usage(job, task)


@router.get("/jobs/{job}/usage/history")
async def usage_history(
    engine: NamedEngine, job: str, task: int | None = None, attempt: queries.Index | None = None
) -> UsageHistory:
    return await engine.usage_history(job, task, attempt)


@router.get("/jobs/{job}/timeline", response_model=Timeline)
async def timeline(engine: NamedEngine, job: str, query: Annotated[TimelineQuery, Query()]) -> Response:
    return _exact_json(await engine.timeline(job, query))


@router.get("/jobs/{job}/tasks", response_model=views.Page[views.TaskRow])
async def tasks(engine: NamedEngine, job: str, query: Annotated[queries.TaskQuery, Query()]) -> Response:
    return _exact_json(await engine.tasks(job, query))


@router.get("/jobs/{job}/tasks/{task}", response_model=views.TaskDetail)
async def describe_task(engine: NamedEngine, job: str, task: int) -> Response:
    return _exact_json(await engine.describe_task(job, task))


@router.post("/jobs/{job}/results", response_model=results.ResultPage)
async def result_page(engine: NamedEngine, job: str, query: results.ResultQuery) -> Response:
    return _exact_json(await engine.results(job, query))


@router.get("/jobs/{job}/metrics")
async def metric_names(engine: NamedEngine, job: str) -> list[str]:
    return await engine.metric_names(job)


@router.get("/jobs/{job}/tasks/{task}/metric")
async def metric_series(
    engine: NamedEngine, job: str, task: int, metric: Annotated[str, Query(min_length=1, max_length=1000)]
) -> results.MetricSeries:
    return await engine.metric_series(job, task, metric)


@router.post("/grep", response_model=results.GrepPage)
async def grep(engine: NamedEngine, query: results.GrepQuery) -> Response:
    return _exact_json(await engine.grep(query))


@router.post("/jobs/{job}/tasks/{task}/reproduction", response_model=views.Reproduction)
async def reproduce(engine: NamedEngine, job: str, task: int) -> Response:
    return _exact_json(await engine.reproduce(job, task))


@router.get("/jobs/{job}/tasks/{task}/log/raw")
async def log_raw(
    engine: NamedEngine, job: str, task: int, query: Annotated[logs.RawQuery, Query()]
) -> logs.RawChunk:
    return await engine.log_raw(job, task, query)


@router.get("/jobs/{job}/tasks/{task}/log")
async def log_read(
    engine: NamedEngine, job: str, task: int, query: Annotated[logs.ReadQuery, Query()]
) -> logs.LogChunk:
    return await engine.log_read(job, task, query)


@router.get("/jobs/{job}/tasks/{task}/log/window")
async def log_window(
    engine: NamedEngine, job: str, task: int, query: Annotated[logs.WindowQuery, Query()]
) -> logs.LogWindow:
    return await engine.log_window(job, task, query)


@router.get("/jobs/{job}/tasks/{task}/log/search")
async def log_search(
    engine: NamedEngine, job: str, task: int, query: Annotated[logs.SearchQuery, Query()]
) -> logs.Found:
    return await engine.log_search(job, task, query)


@router.get("/jobs/{job}/tasks/{task}/log/summary")
async def log_summary(
    engine: NamedEngine, job: str, task: int, query: Annotated[logs.LogQuery, Query()]
) -> logs.LogSummary:
    return await engine.log_summary(job, task, query)


@router.get("/jobs/{job}/tasks/{task}/log/growth")
async def log_growth(engine: NamedEngine, job: str, task: int, attempt: int) -> StreamingResponse:
    """Stream the size of the output, one number on each line, whenever it grows."""
    return _json_lines(engine.log_growth(job, task, attempt))
