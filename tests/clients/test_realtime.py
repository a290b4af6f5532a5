"""The `openai` package on /v1/realtime."""

import base64
from collections import defaultdict

import openai
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from support import KEY, OPENAI_RATE, SENTENCES, decode, pcm
from websockets.exceptions import InvalidStatus

MODEL = "gpt-realtime-2.1-mini"
# The client builds its objects without checking them.
EVENTS = TypeAdapter(RealtimeServerEvent)


@pytest.fixture
def connection(client):
    with client.realtime.connect(model=MODEL) as connection:
        assert receive(connection).type == "session.created"
        yield connection


def receive(connection):
    return EVENTS.validate_json(connection.recv_bytes())


def ask(connection, text, **more):
    message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    connection.response.create(response={"conversation": "none", "input": [message], **more})


def finish(connection, count=1):
    """Each finished response, with its audio."""
    audio, done = defaultdict(bytes), []
    while len(done) < count:
        event = receive(connection)
        assert event.type != "error", event
        if event.type == "response.output_audio.delta":
            audio[event.response_id] += base64.b64decode(event.delta)
        elif event.type == "response.done":
            done.append((event.response, audio[event.response.id]))
    return done


def set_output(connection, **output):
    connection.session.update(session={"type": "realtime", "audio": {"output": output}})
    event = receive(connection)
    assert event.type == "session.updated", event
    return event.session.audio.output


def test_parallel_responses_keep_their_own_audio(server, connection):
    for sentence in SENTENCES:
        ask(connection, sentence, metadata={"said": sentence}, instructions="Read the user's message aloud.")
    done = finish(connection, len(SENTENCES))
    assert sorted(response.metadata["said"] for response, _ in done) == sorted(SENTENCES)
    for response, audio in done:
        assert response.status == "completed"
        server.assert_says(pcm(audio), OPENAI_RATE, [response.metadata["said"]])


@pytest.mark.parametrize(("media_type", "raw"), [("audio/pcmu", "mulaw"), ("audio/pcma", "alaw")])
def test_g711(server, connection, media_type, raw):
    assert set_output(connection, format={"type": media_type}).format.type == media_type
    ask(connection, SENTENCES[0])
    [(_, audio)] = finish(connection)
    server.assert_says(decode(audio, 8000, raw), 8000, SENTENCES[:1], likeness=0.98)


def test_updates_merge(server, connection):
    set_output(connection, speed=1.5)
    output = set_output(connection, voice="marin")
    assert (output.speed, output.voice) == (1.5, "marin")
    ask(connection, SENTENCES[0])
    [(_, audio)] = finish(connection)
    server.assert_says(pcm(audio), OPENAI_RATE, SENTENCES[:1], speed=1.5)


def test_a_cancel_ends_a_response_and_a_late_one_is_an_error(server, connection):
    ask(connection, " ".join(SENTENCES * 100))
    created = receive(connection)
    connection.response.cancel(response_id=created.response.id)
    [(response, audio)] = finish(connection)
    assert response.status == "cancelled" and len(pcm(audio)) < 100 * OPENAI_RATE

    connection.response.cancel(response_id=response.id)
    assert receive(connection).error.code == "response_cancel_not_active"
    ask(connection, SENTENCES[1])
    server.assert_says(pcm(finish(connection)[0][1]), OPENAI_RATE, SENTENCES[1:2])


def test_the_connection_outlives_bad_messages(server, connection):
    for message in ["{", "[]", '{"type": "no.such.event"}', '{"type": "response.create", "response": 7}']:
        connection.send_raw(message)
        event = receive(connection)
        assert event.type == "error" and event.error.type == "invalid_request_error", message
    ask(connection, SENTENCES[0])
    server.assert_says(pcm(finish(connection)[0][1]), OPENAI_RATE, SENTENCES[:1])


def test_a_key_is_checked(locked):
    with openai.OpenAI(base_url=f"{locked.url}/v1", api_key="wrong") as client:
        with pytest.raises(InvalidStatus, match="401"):
            client.realtime.connect(model=MODEL).enter()
        with client.with_options(api_key=KEY).realtime.connect(model=MODEL) as connection:
            assert receive(connection).type == "session.created"
