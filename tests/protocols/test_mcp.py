"""MCP's Python SDK, unchanged, with and without a handshake."""

import contextlib
import uuid

import anyio
import httpx2
import pytest
from conftest import FAILURE, KEY, call, script, unique
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("mode", ["auto", "legacy"])]


@contextlib.asynccontextmanager
async def connected(rig, mode):
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http:
        async with Client(streamable_http_client(f"{rig.url}/mcp", http_client=http), mode=mode) as client:
            yield client


async def test_a_tool_call(rig, mode):
    key = unique()
    async with connected(rig, mode) as client:
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        assert (await client.list_tools()).tools[0].description == "Pays bills."
        result = await client.call_tool("basic", {"message": script(call("pay", key=key), {"echo": True})})
    assert (result.is_error, result.content[0].text) == (False, f"paid {key}")


async def test_an_approval(rig, mode):
    key = unique()
    async with connected(rig, mode) as client:
        paused = await client.call_tool("guarded", {"message": script(call("pay", key=key), {"echo": True})})
        assert (paused.structured_content["status"], rig.bank.paid[key]) == ("paused", 0)
        rig.approve(paused.structured_content["approval_ids"][0])
        result = await client.call_tool("guarded", {"thread_id": paused.structured_content["thread_id"]})
    assert (result.content[0].text, rig.bank.paid[key]) == (f"paid {key}", 1)


async def test_a_failure(rig, mode):
    async with connected(rig, mode) as client:
        result = await client.call_tool("basic", {"message": script(FAILURE)})
    assert result.is_error and result.content[0].text.startswith("The run failed")


async def test_a_dropped_connection_cancels_only_in_the_current_revision(rig, mode):
    (key, pay), thread = rig.bank.held_call(), str(uuid.uuid4())

    async def cut():
        await anyio.to_thread.run_sync(rig.bank.reached, key)
        rig.proxy.cut()

    with pytest.raises(ExceptionGroup):
        async with connected(rig, mode) as client, anyio.create_task_group() as group:
            group.start_soon(cut)
            await client.call_tool("basic", {"message": script(pay, {"echo": True}), "thread_id": thread})
    if mode == "legacy":
        rig.bank.released[key].set()
    async with connected(rig, mode) as client:
        result = await client.call_tool("basic", {"thread_id": thread})
    assert result.structured_content["status"] == {"auto": "cancelled", "legacy": "finished"}[mode]
    assert rig.bank.paid[key] == 1
