"""Putting the service together."""

from importlib.metadata import version

import torch
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from app import openapi, problems
from app.registry import Registry
from app.routes import routes
from app.settings import Settings
from model.checkpoint import BUNDLED


def create_app(settings: Settings) -> FastAPI:
    # A forecast's products are too small to gain from threads, and one keeps its sums in order.
    torch.set_num_threads(1)
    registry = Registry(settings.models or BUNDLED)
    app: FastAPI = FastAPIOffline(
        title="itocast",
        version=version("itocast"),
        description="Patient forecasts and treatment comparisons. "
        "Research software, not a medical device.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.include_router(routes(registry))
    problems.install(app)
    app.openapi = lambda: openapi.document(app, registry)  # type: ignore[method-assign]
    return app
