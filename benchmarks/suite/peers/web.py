"""The Starlette service in front of each peer. Run by itself, it does nothing but answer."""

import hmac
import os
import time

import msgspec
import uvicorn
import uvloop
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.suite.workload import signature
from tarry.runtime import tune_garbage_collector

_TOLERANCE = 300


async def serve(endpoint):
    config = uvicorn.Config(
        Starlette(routes=[Route("/hooks/shop", endpoint, methods=["POST"])]),
        port=int(os.environ["BENCH_PORT"]),
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
    )
    config.load()
    tune_garbage_collector()
    await uvicorn.Server(config).serve()


async def serve_webhooks(keep):
    """Check the signature, parse the body, and answer when `keep(id, data, body)` returns."""

    async def endpoint(request):
        headers, body = request.headers, await request.body()
        event_id, timestamp = headers["webhook-id"], headers["webhook-timestamp"]
        expected = signature(event_id, timestamp, body)
        authentic = hmac.compare_digest(expected, headers["webhook-signature"])
        if not authentic or abs(time.time() - int(timestamp)) > _TOLERANCE:
            return Response(status_code=401)
        await keep(event_id, msgspec.json.decode(body), body)
        return Response()

    await serve(endpoint)


async def _answer(request):
    await request.body()
    return Response()


if __name__ == "__main__":
    uvloop.run(serve(_answer))
