"""The web application: each route passes a validated request to one function."""

import math
import threading
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from splusdist.core.errors import InputError, SplusdistError
from splusdist.explore import download, responses
from splusdist.explore.explorer import Explorer
from splusdist.explore.guards import SameOriginMiddleware
from splusdist.explore.images import ImageKind
from splusdist.explore.requests import (
    PAGE_SIZE,
    DownloadRequest,
    MapRequest,
    PageRequest,
    QueueRequest,
    UndoRequest,
    VoteRequest,
    VoterName,
)
from splusdist.explore.view import MapPlane
from splusdist.explore.votes import Vote, VoteLog, get_default_votes_path
from splusdist.query.run import open_run

STATIC_DIRECTORY = Path(__file__).with_name("page")
# An image's URL includes the run's version, so its content never changes.
IMAGE_CACHE_HEADERS = {"Cache-Control": "private, max-age=86400"}


def create_app(url: str, votes_path: Path | None = None) -> FastAPI:
    """Create the ASGI application for one run.

    Parameters
    ----------
    url
        The run's output directory, on disk or on S3.
    votes_path
        The SQLite database of votes. The default is that of `get_default_votes_path`.
    """
    app = FastAPI(openapi_url=None)
    run = open_run(url)
    app.state.explorer = Explorer(run)
    vote_log = VoteLog(votes_path or get_default_votes_path(run.published.output_directory))
    app.state.vote_log = vote_log
    reopen_lock = threading.Lock()
    CurrentExplorer = Annotated[Explorer, Depends(_provide_explorer)]

    @app.get("/api/run")
    def get_overview() -> dict:
        """Switch to the latest published version, and describe it. Requested on each page load."""
        with reopen_lock:
            if not app.state.explorer.is_current():
                app.state.explorer = Explorer(open_run(url))
        return app.state.explorer.overview

    @app.get("/api/galaxies")
    def list_galaxies(explorer: CurrentExplorer, request: Annotated[PageRequest, Query()]) -> dict:
        selection = explorer.select_galaxies(request.view)
        rows = request.get_rows(selection)
        sort_values = selection.order.values.take(rows).to_pylist()
        return {
            "total": selection.total,
            "pages": math.ceil(selection.total / PAGE_SIZE),
            "order": selection.order.name,
            "candidates": selection.candidate_count,
            "explanation": None if selection.total else explorer.explain_empty_view(request.view),
            "galaxies": responses.build_cards(explorer.columns, rows, sort_values),
        }

    @app.get("/api/maps/{plane}")
    def get_map(
        explorer: CurrentExplorer, plane: MapPlane, request: Annotated[MapRequest, Query()]
    ) -> Response:
        if plane == "map" and not explorer.maps.wait_for_projection():
            return JSONResponse(None)  # the page repeats the request
        selection = explorer.select_galaxies(request.view)
        page_rows = request.get_rows(selection)
        return JSONResponse(explorer.maps.build_map(plane, request.zoom, selection.mask, page_rows))

    @app.get("/api/table")
    def download_table(
        explorer: CurrentExplorer, request: Annotated[DownloadRequest, Query()]
    ) -> Response:
        selection = explorer.select_galaxies(request.view)
        table = download.build_selection_table(
            explorer.columns, request.view, selection, all_columns=request.columns == "all"
        )
        content = download.encode_table(table, request.format)
        return _build_attachment(content, f"galaxies.{request.format}")

    @app.get("/api/galaxy")
    def get_galaxy(explorer: CurrentExplorer, id: str) -> dict:
        return responses.describe_galaxy(explorer.columns, explorer.renderer, id)

    @app.get("/api/neighbours")
    def get_neighbours(explorer: CurrentExplorer, id: str) -> dict:
        return responses.describe_neighbours(explorer.columns, id)

    @app.get("/api/profile")
    def get_profile(explorer: CurrentExplorer, id: str) -> dict:
        return responses.describe_profile(explorer.columns, id)

    @app.get("/api/pictures/{kind}")
    def get_image(explorer: CurrentExplorer, kind: ImageKind, id: str, band: str = "r") -> Response:
        try:
            with explorer.detect_expiry():
                jpeg = explorer.renderer.render_jpeg(kind, id, band)
        except SplusdistError as error:  # status 200: the page shows the message as a placeholder
            return PlainTextResponse(str(error))
        return Response(jpeg, headers=IMAGE_CACHE_HEADERS, media_type="image/jpeg")

    @app.get("/api/votes/queue")
    def get_queue(explorer: CurrentExplorer, request: Annotated[QueueRequest, Query()]) -> dict:
        selection = explorer.select_galaxies(request.view)
        votes = vote_log.read_votes(request.voter)
        queue = explorer.vote_resolver.build_queue(votes, selection, request.length, request.id)
        explanation = None if selection.total else explorer.explain_empty_view(request.view)
        return queue | {"explanation": explanation}

    @app.post("/api/votes")
    def cast_vote(explorer: CurrentExplorer, request: VoteRequest) -> dict:
        version = explorer.overview["version"]
        if request.version not in (None, version):  # the id may now refer to another galaxy
            raise InputError("the run has changed since this page was loaded: reload it")
        id, ra, dec = explorer.columns.get_record(request.id, ["id", "ra", "dec"]).values()
        vote = Vote(request.voter, id, ra, dec, request.jclass, request.merger, version)
        return {"number": vote_log.append_vote(vote)}

    @app.post("/api/votes/undo")
    def undo_vote(request: UndoRequest) -> dict:
        vote_log.undo_vote(request.voter, request.number)
        return {}

    @app.get("/api/votes/own")
    def download_votes(explorer: CurrentExplorer, voter: VoterName) -> Response:
        table = explorer.vote_resolver.build_table(vote_log.read_votes(voter))
        return _build_attachment(download.encode_table(table, "csv"), "votes.csv")

    app.mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))
    for error_type in (SplusdistError, OSError, RequestValidationError):
        app.add_exception_handler(error_type, _build_error_response)
    app.add_middleware(SameOriginMiddleware)
    return app


async def _provide_explorer(request: Request) -> AsyncIterator[Explorer]:
    explorer = request.app.state.explorer
    with explorer.detect_expiry():
        yield explorer


def _build_error_response(_: Request, error: Exception) -> Response:
    message = str(error)
    if isinstance(error, RequestValidationError):
        details = error.errors()[0]
        parameter = details["loc"][1:2]  # empty if the error concerns the whole body
        message = ": ".join([*map(str, parameter), details["msg"]])
    return PlainTextResponse(message.replace("Value error, ", ""), 400)


def _build_attachment(content: bytes, file_name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")
