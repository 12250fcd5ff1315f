"""Joins the simulator to a pipeline, with no network."""

import json
from pathlib import Path
from urllib.parse import urlsplit

from tarry import Response

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/leanix"
API_TOKEN = "LXT_hush"
SETTINGS = """
[sources.leanix]
provider = "leanix"
secret_env = "LEANIX_AUTHORIZATION"
api_url = "https://example.leanix.net/MyWorkspace"
api_token_env = "LEANIX_API_TOKEN"
"""


def answer_from(api):
    def answer(request):
        status, reply = api.answer(urlsplit(request.url).path, request.headers, request.body)
        return Response(status, {}, json.dumps(reply).encode())

    return answer


def edit(pipeline, sheet_id="sheet-1", type="FactSheetUpdatedEvent", by="editor"):
    pipeline.send("leanix", {"type": type, "userId": by, "factSheetId": sheet_id})


def calls_to(pipeline, endpoint):
    return [call for call in pipeline.http.calls if call.url.endswith(endpoint)]


def errors(pipeline):
    return [run.error for run in pipeline.runs]
