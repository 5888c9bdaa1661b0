import asyncio

import pytest

from steppe.link.calls import Chunk, Done, ReadFile
from steppe.link.messages import StreamFrame, encode
from steppe.link.streams import WINDOW_BYTES, Multiplexer
from steppe.model.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, Unavailable
from tests.link.fake_server import eventually, in_loop

CALL = ReadFile("a", "path")


def linked(serve, serve_back=None):
    later = asyncio.get_running_loop().call_soon
    server = Multiplexer(lambda frame: later(node.receive, frame), serve_back)
    node = Multiplexer(lambda frame: later(server.receive, frame), serve)
    return server, node


@in_loop
async def test_either_end_can_call_and_items_flow_both_ways():
    async def echo(call, stream):
        chunk = await stream.receive(Chunk)
        return Chunk(chunk.data, call.path)

    server, node = linked(echo, echo)
    async with server.open(ReadFile("a", "down")) as down, node.open(ReadFile("a", "up")) as up:
        await down.send(Chunk(b"1"))
        await up.send(Chunk(b"2"))
        assert [chunk async for chunk in down.items(Chunk)] == [Chunk(b"1", "down")]
        assert [chunk async for chunk in up.items(Chunk)] == [Chunk(b"2", "up")]


class Special(NotFound):
    pass


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(kind, kind) for kind in (Refusal, Invalid, NotFound, Conflict, Forbidden, Unavailable)]
    + [(Special, NotFound), (KeyError, Unavailable)],
)
@in_loop
async def test_a_failure_arrives_after_the_items_before_it(raised, seen):
    async def fail(call, stream):
        await stream.send(Chunk(b"before"))
        raise raised("the cause")

    async with linked(fail)[0].open(CALL) as stream:
        assert await stream.receive(Chunk) == Chunk(b"before")
        with pytest.raises(Refusal, match="the cause") as caught:
            await stream.receive(Chunk)
    assert caught.type is seen


@in_loop
async def test_a_slow_reader_holds_up_its_own_sender_and_no_other_call():
    sent = []

    async def serve(call, stream):
        for number in range(1000 if call.follow else 0):
            await stream.send(Chunk(bytes(10_000), offset=number))
            sent.append(number)
        return None if call.follow else Done()

    server, _ = linked(serve)
    async with server.open(ReadFile("a", "path", follow=True)) as stream:
        for _ in range(20):
            assert await server.ask(CALL, Done) == Done()
        assert 0 < len(sent) * 10_000 <= WINDOW_BYTES + 10_000
        assert [chunk.offset async for chunk in stream.items(Chunk)] == list(range(1000))


@pytest.mark.parametrize("link_drops", [False, True])
@in_loop
async def test_a_handler_is_cancelled_when_its_caller_or_the_link_goes(link_drops):
    cancelled = []

    async def hang(call, stream):
        await stream.send(Done())
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(call)

    server, node = linked(hang)
    async with server.open(CALL) as stream:
        await stream.receive(Done)
        if link_drops:
            server.close()
            node.close()
            for attempt in (stream.receive(Done), stream.send(Done()), server.ask(CALL, Done)):
                with pytest.raises(Unavailable, match="connection to the node was lost"):
                    await attempt
    assert await eventually(lambda: cancelled) == [CALL]


@in_loop
async def test_a_call_from_a_newer_server_is_refused_by_name():
    frames = []
    node = Multiplexer(frames.append, serve=lambda call, stream: None)
    node.receive(StreamFrame(1, "open", encode({"type": "Teleport"})))
    (answer,) = await eventually(lambda: frames)
    assert (answer.stream, answer.kind) == (-1, "refusal") and b"Teleport" in answer.data
