"""The OpenAPI document against the server that serves it."""

import json
import re

import httpx2
import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from support import CLIP, REPOSITORY, SENTENCES, sse_events
from websockets.sync.client import connect

TEXT = (REPOSITORY / "engine/crates/server/openapi.json").read_text()
DOCUMENT = json.loads(TEXT)


def forbid_other_properties(node):
    """Closes an object's schema, so that a reply with an undocumented field fails."""
    if "properties" in node:
        return node | {"additionalProperties": False}
    return node


CLOSED = json.loads(TEXT, object_hook=forbid_other_properties)
OPERATIONS = [(method, path) for path, methods in DOCUMENT["paths"].items() for method in methods]
SPEECH_FIELDS = DOCUMENT["components"]["schemas"]["SpeechFields"]["properties"]
SPEECH = "/v1/audio/speech"


def check(value, schema, document=CLOSED):
    """Validates `value` against a schema that may refer to the components of `document`."""
    Draft202012Validator(schema | {"components": document["components"]}).validate(value)


def call(server, method, path, status=200, name="", **request):
    """Checks the reply against the document, and also the request if it is a good one."""
    reply = server.http.request(method, path.format(name=name), **request)
    assert reply.status_code == status, reply.text
    if status == 200 and "json" in request:
        body = DOCUMENT["paths"][path][method]["requestBody"]
        check(request["json"], body["content"]["application/json"]["schema"], DOCUMENT)

    responses = CLOSED["paths"][path][method]["responses"]
    response = responses.get(str(status)) or responses["default"]
    if "$ref" in response:
        response = CLOSED["components"]["responses"][response["$ref"].rpartition("/")[2]]
    for header_name, header in response.get("headers", {}).items():
        if header.get("required"):
            assert header_name in reply.headers
    media_type = reply.headers["content-type"].partition(";")[0]
    assert media_type in response["content"]
    if schema := response["content"][media_type].get("schema"):
        values = sse_events(reply.text) if media_type == "text/event-stream" else [reply.json()]
        assert values
        for value in values:
            check(value, schema)
    return reply


def test_the_served_document_is_valid(server):
    served = server.http.get("/openapi.json").json()
    assert served == DOCUMENT
    validate(served)


def test_it_has_the_routes_of_the_servers_source():
    source = "".join(file.read_text() for file in (REPOSITORY / "engine/crates/server/src").rglob("*.rs"))
    assert set(re.findall(r'\.route\(\s*"([^"]+)"', source)) == set(DOCUMENT["paths"])


@pytest.mark.parametrize("path", [path for method, path in OPERATIONS if method == "get"])
def test_each_get_route_answers_as_described(server, path):
    if "101" in DOCUMENT["paths"][path]["get"]["responses"]:
        with connect(server.ws_url + path) as socket:
            assert socket.response.status_code == 101
        call(server, "get", path, 400)
    else:
        call(server, "get", path, 404 if path.endswith("/audio") else 200, name="page.js")


def test_it_says_which_routes_need_a_key(locked):
    opened_by_the_deployment = [("get", "/v1/audio/voices"), ("get", "/v1/audio/models")]
    for method, path in OPERATIONS:
        is_open = DOCUMENT["paths"][path][method].get("security") == [] or (method, path) in opened_by_the_deployment
        reply = httpx2.request(method, locked.url + path.format(name="page.js"))
        assert reply.status_code == (200 if is_open else 401), (method, path)
    call(locked, "get", "/v1/models", 401, headers={"Authorization": "Bearer wrong"})


@pytest.mark.parametrize("field", [name for name, schema in SPEECH_FIELDS.items() if "enum" in schema])
def test_each_listed_value_is_taken_and_no_other(server, field):
    values = SPEECH_FIELDS[field]["enum"]
    for value in values:
        call(server, "post", SPEECH, json={"input": "Hello.", field: value})
    refusal = call(server, "post", SPEECH, 400, json={"input": "Hello.", field: "other"})
    _, _, listed = refusal.json()["error"]["message"].partition("valid values: ")
    assert set(listed.split(", ")) == set(values)


def test_speech(server):
    for fields in [{"stream": True}, {"stream_format": "sse", "subtitle_format": "vtt"}, {"stream_format": "audio"}]:
        call(server, "post", SPEECH, json={"input": SENTENCES[0]} | fields)
    call(server, "post", SPEECH, 404, json={"input": "Hello.", "model": "nothing"})
    batch = {"subtitle_format": "srt", "items": [{"input": "Hello."}, {"input": "Hello.", "voice": "nobody"}]}
    results = call(server, "post", f"{SPEECH}/batch", json=batch).json()["results"]
    assert [result["status"] for result in results] == ["success", "error"]
    call(server, "post", f"{SPEECH}/batch", 400, json={"items": [{"input": "Hello."}] * 33})


def test_voices(server, locked):
    form = {"name": "Bea", "ref_text": "The gulls follow it.", "speaker_description": "Bright."}
    call(server, "post", "/v1/audio/voices", data=form, files={"audio_sample": CLIP.read_bytes()})
    assert "Bea" in call(server, "get", "/v1/audio/voices", params={"model": "cloner"}).json()["voices"]
    call(
        server,
        "post",
        "/v1/audio/voices",
        409,
        data=form | {"overwrite": False},
        files={"audio_sample": CLIP.read_bytes()},
    )
    call(server, "patch", "/v1/audio/voices/{name}", name="Bea", json={"ref_text": "The gulls follow."})
    call(server, "get", "/v1/audio/voices/{name}/audio", name="Bea")
    call(server, "post", "/v1/audio/clips", files={"audio_sample": CLIP.read_bytes()})
    call(server, "post", "/v1/audio/convert", params={"response_format": "mp3"}, content=CLIP.read_bytes())
    call(server, "delete", "/v1/audio/voices/{name}", name="Bea")
    call(server, "delete", "/v1/audio/voices/{name}", 404, name="Bea")
    call(locked, "get", "/v1/audio/voices")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("shape", [{}, {"audio": {"voice": "Ethan", "format": "pcm16"}}])
def test_chat(server, shape, stream):
    request = {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello."}]}],
        "modalities": ["text", "audio"],
        "max_tokens": 3,
        "max_audio_tokens": 8,
        "stream": stream,
        "stream_options": {"include_usage": True},
    }
    call(server, "post", "/v1/chat/completions", json=request | shape)
