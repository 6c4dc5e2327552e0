"""Real AG-UI servers, with the history held by the client and the replies in PostgreSQL. Two workers take turns."""

import json
from contextlib import AsyncExitStack
from uuid import uuid4

import httpx
import pytest
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from llama_index.protocols.ag_ui.router import get_ag_ui_workflow_router
from llama_index.storage.kvstore.postgres import PostgresKVStore

from keepthinking import ThinkingLostWarning, langchain, llama_index
from keepthinking.sending import endpoints
from tests.chats import MODEL, RULES, SECRET

pytestmark = pytest.mark.filterwarnings("ignore::langgraph.warnings.LangGraphDeprecationWarning")  # ag-ui-langgraph's


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Rain in {city}."


def options(api, **more):
    return {"model": MODEL, "secret": SECRET, "client": api.client(), "async_client": api.async_client(), **more}


def langgraph_server(api, store):
    """Its checkpointer is its own, so it knows a thread only as far as it has served it."""
    model = langchain.ChatAnthropic(**options(api, reply_store=store))
    graph = create_agent(model, [weather], system_prompt=RULES, checkpointer=InMemorySaver())
    add_langgraph_fastapi_endpoint(app := FastAPI(), LangGraphAgent(name="agent", graph=graph), "/run")
    return app


def llama_index_server(api, store, scope="ann"):
    llm = llama_index.Anthropic(**options(api, reply_store=store, scope=scope))
    (app := FastAPI()).include_router(get_ag_ui_workflow_router(llm=llm, backend_tools=[weather], system_prompt=RULES))
    return app


class Browser:
    def __init__(self):
        self.thread, self.messages = uuid4().hex, []

    async def ask(self, app, question):
        self.messages.append({"id": uuid4().hex, "role": "user", "content": question})
        body = {"threadId": self.thread, "runId": uuid4().hex, "messages": self.messages}
        body |= {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            lines = (await client.post("/run", json=body)).text.splitlines()
        events = [json.loads(line.removeprefix("data: ")) for line in lines if line]
        assert events[-1]["type"] == "RUN_FINISHED"
        *_, snapshot = (event for event in events if event["type"] == "MESSAGES_SNAPSHOT")
        self.messages = [message for message in snapshot["messages"] if message["role"] != "system"]


async def travel(browser, workers):
    for turn, city in enumerate(["Oslo", "Rome", "Bern", "Riga"]):
        endpoints.clear()
        await browser.ask(workers[turn % len(workers)], f"The weather in '{city}'?")
    assert "signature" not in json.dumps(browser.messages)


def assert_all_kept(api):
    assert ([seen.thinking_kept for seen in api.requests], api.failed) == (list(range(8)), [])


async def test_langgraph(api, postgres):
    browser = Browser()
    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(AsyncPostgresStore.from_conn_string(postgres)) for _ in range(2)]
        await stores[0].setup()
        await travel(browser, [langgraph_server(api, store) for store in stores])
        assert_all_kept(api)

        with PostgresStore.from_conn_string(postgres) as store:
            langchain.forget([], reply_store=store, thread_id=browser.thread)
        endpoints.clear()
        await browser.ask(langgraph_server(api, stores[0]), "And tomorrow?")
    assert api.requests[8].thinking_sent == 0


async def test_llama_index(api, postgres):
    browser, scope = Browser(), uuid4().hex
    urls = [postgres.replace("postgresql", f"postgresql+{driver}") for driver in ("psycopg", "asyncpg")]
    stores = [PostgresKVStore("replies", *urls, use_jsonb=True) for _ in range(2)]
    try:
        await travel(browser, [llama_index_server(api, store, scope) for store in stores])
        assert_all_kept(api)
        assert "<tool_call>" not in api.last.text

        llama_index.forget([], reply_store=stores[0], scope=scope)
        endpoints.clear()
        await browser.ask(llama_index_server(api, stores[1], scope), "And tomorrow?")
        assert api.requests[8].thinking_sent == 0
    finally:
        for store in stores:
            store._engine.dispose()
            await store._async_engine.dispose()


@pytest.mark.parametrize("server", [langgraph_server, llama_index_server])
async def test_without_a_store_the_loss_is_reported(api, server):
    browser = Browser()
    await browser.ask(server(api, None), "The weather in 'Oslo'?")
    with pytest.warns(ThinkingLostWarning, match="reply_stripped") as caught:
        await browser.ask(server(api, None), "The weather in 'Rome'?")
    assert [item.message.report.lost for item in caught if item.category is ThinkingLostWarning] == [2]
    assert ([seen.thinking_kept for seen in api.requests], api.failed) == ([0, 1, 0, 1], [])
