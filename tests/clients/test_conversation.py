"""Three real clients talk with Whisper, SmolLM2 and Piper. Each asks for a story, and interrupts it with a question."""

import asyncio
import base64
import difflib
import io
import json
import sys
import threading
import types
import wave
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

import aiohttp
import openai
import pytest
from livekit import rtc
from livekit.plugins.openai.realtime import RealtimeModel
from support import OPENAI_RATE, PIPER, SENTENCES, TIMEOUT, WHISPER, Server, decode, words
from test_realtime import receive

# See test_pipecat.py.
sys.modules["pipecat_resampler"] = types.SimpleNamespace(Resampler=None, StreamResampler=None)

from pipecat.frames import frames
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.services.openai.tts import OpenAIRealtimeTTSService
from pipecat.tests.utils import WaitUntilFrame, run_test

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# SmolLM2 still gives a long answer to the request for a story, which is therefore under way when it is interrupted.
INSTRUCTIONS = (
    "You are a helpful voice assistant. Your replies are spoken aloud, "
    "so answer in one or two short sentences of plain text."
)
STORY = "Please tell me a very long story about a dog."
QUESTION = "What is the capital of France?"
BYTES_A_SECOND = 2 * OPENAI_RATE
# How much of the story is received before it is interrupted.
HEARD_BYTES = 2 * BYTES_A_SECOND
WORDS_BEFORE_INTERRUPTION = 5


@dataclass
class Reply:
    audio: bytes = b""
    text: str = ""
    status: str = ""


def spoken(server, text):
    """A user's turn, and a second of silence, in pieces of 20 ms."""
    audio = decode(server.wav(text), OPENAI_RATE).tobytes() + bytes(BYTES_A_SECOND)
    size = BYTES_A_SECOND // 50
    return [audio[start : start + size].ljust(size, b"\0") for start in range(0, len(audio), size)]


def assert_understood(server, reply):
    """Whisper hears the reply's words. Only an interrupted reply may leave some of them unspoken."""
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, OPENAI_RATE, 0, "NONE", ""))
        writer.writeframes(reply.audio)
    answer = server.http.post("/v1/audio/transcriptions", files={"file": file.getvalue()}).raise_for_status()
    heard, written = words(answer.json()["text"]), words(reply.text)
    if reply.status == "cancelled":
        # The audio may end inside a word, from which Whisper goes on by itself.
        heard, written = heard[:WORDS_BEFORE_INTERRUPTION], written[:WORDS_BEFORE_INTERRUPTION]
    # Letters are compared, since Whisper may write two words as one, such as "France's" for "France is".
    likeness = difflib.SequenceMatcher(None, "".join(heard), "".join(written), autojunk=False).ratio()
    assert len(heard) >= 3 and likeness >= 0.88, f"{heard} for {written}"


def assert_conversation(server, questions, story, answer):
    assert [words(question) for question in questions] == [words(STORY), words(QUESTION)]
    assert story.status == "cancelled" and answer.status in ("completed", "incomplete")
    assert "Paris" in answer.text
    assert_understood(server, story)
    assert_understood(server, answer)


def say(connection, pieces):
    for piece in pieces:
        connection.input_audio_buffer.append(audio=base64.b64encode(piece).decode())


def connect(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    return client.realtime.connect(model="gpt-realtime")


def follow(connection, events, reply, is_enough=lambda reply: reply.status):
    """Adds checked events to `events`, and their audio and text to `reply`."""
    while not is_enough(reply):
        events.append(event := receive(connection))
        assert event.type != "error", event
        if event.type == "response.output_audio.delta":
            reply.audio += base64.b64decode(event.delta)
        elif event.type == "response.output_audio_transcript.delta":
            reply.text += event.delta
        elif event.type == "response.done":
            reply.status = event.response.status
    return reply


def test_the_agents_speech_does_not_depend_on_the_seed(agent):
    """Otherwise the other tests would fail now and then."""
    assert agent.wav(QUESTION, seed=1) == agent.wav(QUESTION, seed=2)


def test_the_openai_package(agent):
    first, second = spoken(agent, STORY), spoken(agent, QUESTION)
    events = []
    with connect(agent) as connection:
        connection.session.update(session={"type": "realtime", "instructions": INSTRUCTIONS})
        say(connection, first)
        story = follow(connection, events, Reply(), lambda reply: len(reply.audio) >= HEARD_BYTES)
        say(connection, second)
        follow(connection, events, story)
        [item] = events[-1].response.output
        assert events[-1].response.status_details.reason == "turn_detected"
        connection.conversation.item.truncate(item_id=item.id, content_index=0, audio_end_ms=1000)
        connection.conversation.item.retrieve(item_id=item.id)
        answer = follow(connection, events, Reply())

    [kept] = [event.item.content[0].transcript for event in events if event.type == "conversation.item.retrieved"]
    assert story.text.startswith(kept) and 1 <= len(words(kept)) <= 6
    questions = [event.transcript for event in events if event.type.endswith("transcription.completed")]
    assert_conversation(agent, questions, story, answer)


def test_pipecat(agent):
    def audio_frames(text):
        return [frames.InputAudioRawFrame(piece, OPENAI_RATE, 1) for piece in spoken(agent, text)]

    settings = OpenAIRealtimeLLMService.Settings(system_instruction=INSTRUCTIONS)
    service = OpenAIRealtimeLLMService(base_url=f"{agent.ws_url}/v1/realtime", api_key="unused", settings=settings)
    replies, questions, kept = [], [], {}

    def on_frame(_, frame):
        if isinstance(frame, frames.LLMFullResponseStartFrame):
            replies.append(Reply())
        elif isinstance(frame, frames.TTSAudioRawFrame):
            replies[-1].audio += frame.audio
        elif isinstance(frame, frames.TTSTextFrame):
            replies[-1].text += frame.text
        elif isinstance(frame, frames.TranscriptionFrame):
            questions.append(frame.text)

    def on_item(_, item_id, item):
        if item and item.role == "assistant":
            kept[item_id] = item.content[0].transcript

    service.add_event_handler("on_after_push_frame", on_frame)
    service.add_event_handler("on_conversation_item_updated", on_item)
    sent = [
        *audio_frames(STORY),
        WaitUntilFrame(lambda: replies and len(replies[0].audio) >= HEARD_BYTES, timeout=TIMEOUT),
        *audio_frames(QUESTION),
        WaitUntilFrame(lambda: len(kept) == 2, timeout=2 * TIMEOUT),
    ]
    _, up = asyncio.run(run_test(service, frames_to_send=sent, start_timeout=TIMEOUT))
    assert [frame.error for frame in up if isinstance(frame, frames.ErrorFrame)] == []
    # Pipecat does not pass a response's status on, but an interrupted reply keeps only a part of its text.
    for reply, text in zip(replies, kept.values(), strict=True):
        reply.status = "completed" if text == reply.text else "cancelled"
    assert_conversation(agent, questions, *replies)


def test_pipecats_speech_service_still_has_its_text_read_aloud(agent):
    url = f"{agent.ws_url}/v1/realtime"
    service = OpenAIRealtimeTTSService(base_url=url, api_key="unused", stop_frame_timeout_s=TIMEOUT)
    down, _ = asyncio.run(run_test(service, frames_to_send=[frames.TTSSpeakFrame(QUESTION)], start_timeout=TIMEOUT))
    audio = b"".join(frame.audio for frame in down if isinstance(frame, frames.TTSAudioRawFrame))
    assert_understood(agent, Reply(audio, QUESTION))


def test_livekit(agent):
    first, second = spoken(agent, STORY), spoken(agent, QUESTION)
    story, answer, questions, statuses, errors = Reply(), Reply(), [], [], []

    def push(session, pieces):
        for piece in pieces:
            session.push_audio(rtc.AudioFrame(piece, OPENAI_RATE, 1, len(piece) // 2))

    async def listen(generations, reply, when_heard=None):
        generation = await generations.get()
        async for message in generation.message_stream:
            async for frame in message.audio_stream:
                reply.audio += bytes(frame.data)
                if when_heard and len(reply.audio) >= HEARD_BYTES:
                    when_heard()
                    when_heard = None
            reply.text = "".join([text async for text in message.text_stream])
        return message

    def on_event(event):
        if event["type"] == "response.done":
            statuses.append(event["response"]["status"])

    async def converse():
        async with aiohttp.ClientSession() as http:
            session = RealtimeModel(base_url=f"{agent.url}/v1", api_key="unused", http_session=http).session()
            generations = asyncio.Queue()
            session.on("generation_created", generations.put_nowait)
            session.on(
                "input_audio_transcription_completed", lambda it: it.is_final and questions.append(it.transcript)
            )
            session.on("openai_server_event_received", on_event)
            session.on("error", errors.append)
            await session.update_instructions(INSTRUCTIONS)
            push(session, first)
            message = await listen(generations, story, lambda: push(session, second))
            session.truncate(message_id=message.message_id, modalities=["audio"], audio_end_ms=1000)
            await listen(generations, answer)
            assert [item.role for item in session.chat_ctx.items] == ["user", "assistant"] * 2
            await session.aclose()

    asyncio.run(asyncio.wait_for(converse(), 3 * TIMEOUT))
    assert errors == []
    story.status, answer.status = statuses
    assert_conversation(agent, questions, story, answer)


class MockChat(BaseHTTPRequestHandler):
    """Calls the first tool with the user's words, and then repeats the tool's result."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        last = body["messages"][-1]
        if last["role"] == "tool":
            delta = {"content": last["content"]}
        else:
            function = {"name": body["tools"][0]["function"]["name"], "arguments": json.dumps({"q": last["content"]})}
            delta = {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}
        chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


@pytest.fixture
def agent_with_tools(tmp_path):
    with HTTPServer(("127.0.0.1", 0), MockChat) as chat:
        threading.Thread(target=chat.serve_forever, daemon=True).start()
        tables = f"""
            [pipelines.agent]
            steps = ["whisper", "mock", "piper"]
            [chat_servers.mock]
            url = "http://127.0.0.1:{chat.server_port}/v1"
            model = "any"
        """
        with Server(tmp_path, PIPER + WHISPER + tables) as server:
            yield server
        chat.shutdown()


def test_a_tool_call_passes_through_a_chat_server(agent_with_tools):
    events = []
    with connect(agent_with_tools) as connection:
        tool = {"type": "function", "name": "look_up", "parameters": {"type": "object"}}
        connection.session.update(session={"type": "realtime", "tools": [tool]})
        say(connection, spoken(agent_with_tools, QUESTION))
        follow(connection, events, Reply())
        [call] = events[-1].response.output
        assert call.name == "look_up" and words(json.loads(call.arguments)["q"]) == words(QUESTION)

        result = {"type": "function_call_output", "call_id": call.call_id, "output": SENTENCES[1]}
        connection.conversation.item.create(item=result)
        connection.response.create()
        reply = follow(connection, events, Reply())
    assert reply.text == SENTENCES[1]
    assert_understood(agent_with_tools, reply)
