"""The HTTP routes. Each translates and delegates."""

import uuid

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, HTTPException, Request, Response

from app.answering.reply import answer, to_json
from app.card import card
from app.problems import declared
from app.registry import Registry
from app.schemas.faults import parse
from app.schemas.request import ComparisonRequest, ForecastRequest
from app.schemas.response import Card, Cards, Comparison, Forecast
from model.checkpoint import Checkpoint


def routes(registry: Registry) -> APIRouter:
    router, inference = APIRouter(), CapacityLimiter(1)

    def named(name: str) -> Checkpoint:
        if name not in registry.models:
            raise HTTPException(404, f"There is no such model. Try: {', '.join(registry.models)}.")
        return registry.models[name]

    async def reply(
        name: str, kind: type[ForecastRequest | ComparisonRequest], request: Request
    ) -> Response:
        checkpoint, body = named(name), await request.body()

        def work() -> bytes:
            return to_json({"id": str(uuid.uuid4())} | answer(checkpoint, parse(kind, body)))

        content = await to_thread.run_sync(work, limiter=inference)
        return Response(content, media_type="application/json")

    @router.get("/v1/models", tags=["Models"])
    async def list_models() -> Cards:
        """Every model's card."""
        return Cards(models=[card(each) for each in registry.models.values()])

    @router.get("/v1/models/{name}", tags=["Models"], responses=declared(404, 422))
    async def get_model(name: str) -> Card:
        """What a model reads and forecasts, its held-out scores, and requests to start from."""
        return card(named(name))

    @router.post(
        "/v1/models/{name}/forecast",
        tags=["Forecasts"],
        response_model=Forecast,
        responses=declared(404, 422),
    )
    async def forecast(name: str, request: Request) -> Response:
        """One patient's course, under one plan."""
        return await reply(name, ForecastRequest, request)

    @router.post(
        "/v1/models/{name}/counterfactuals",
        tags=["Forecasts"],
        response_model=Comparison,
        responses=declared(404, 422),
    )
    async def counterfactuals(name: str, request: Request) -> Response:
        """One patient under several plans, on shared noise, with each plan's effect."""
        return await reply(name, ComparisonRequest, request)

    @router.get("/health/live", tags=["Probes"])
    async def live() -> dict[str, str]:
        """The process is answering."""
        return {"status": "live"}

    @router.get("/health/ready", tags=["Probes"], responses=declared(503))
    async def ready() -> dict[str, str]:
        """A model is loaded."""
        if not registry.models:
            raise HTTPException(503, "No model could be loaded. The log says why.")
        return {"status": "ready"}

    return router
