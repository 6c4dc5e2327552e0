"""`CompactingMemory`: chooses when to compact, and archives. The model compacts, since only it knows what was sent."""

import asyncio
import warnings
from collections import deque
from copy import deepcopy
from functools import partial
from typing import Any, Self

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.llms import LLM
from llama_index.core.memory import Memory
from llama_index.core.memory.memory import DEFAULT_TOKEN_LIMIT, InsertMethod
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from pydantic import PrivateAttr

from ...adapter import FORGOTTEN, NEARLY_FULL, SUMMARY_INSTRUCTIONS, Json, MemoryPolicy, Size
from .. import attached, engines
from ..convert.stock import to_stock
from ..convert.turns import MEMORY
from ..forgetting import forget
from . import rows, snapshot
from .stores.session import ACTIVE, ChooseCut, Session
from .stores.sql import session_in

_SHARE_OF_WINDOW = 0.75  # as `ChatMemoryBuffer`
_WATCHED = 8  # copies of the unanswered question, any of which an agent may wrap


class CompactingMemory(Memory):
    """A `Memory` that summarises through the API where `Memory` would drop, so the latest turns keep their thinking.

    `token_limit` is the size of a whole request at which to compact. Summarised rows are archived and passed to the
    memory blocks. Where replies come from another LLM, or only their text is stored, an ordinary call summarises:
    to the `llm` given to `from_defaults`, or else to the model of ours that last read the memory.
    """

    keep: Size | None = None
    """How much to keep with its thinking, as for `Compaction`. Default: the latest quarter."""
    instructions: str | None = None
    """Replaces the API's prompt for the summary."""
    background: bool = False
    """Write the summary while the conversation goes on."""

    _token: str = PrivateAttr()
    _llm: LLM | None = PrivateAttr(default=None)
    _summarise: attached.Summarise | None = PrivateAttr(default=None)
    _size: int | None = PrivateAttr(default=None)  # tokens in the active rows; counted only if replies lack records
    _watched: deque[tuple[TextBlock, str]] = PrivateAttr(default_factory=lambda: deque(maxlen=_WATCHED))
    _wrapper: Json | None = PrivateAttr(default=None)  # from a snapshot taken before the question was answered

    def model_post_init(self, context: Any, /) -> None:
        self._policy()
        self._token = snapshot.register(self)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """Never copied, or `ctx.store.edit_state()` would swap the application's memory for the copy."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The base class would pickle the store with its password."""
        return type(self).from_dict, (self.to_dict(),)

    @classmethod
    def class_name(cls) -> str:
        return "CompactingMemory"

    @classmethod
    def from_defaults(
        cls,
        session_id: str | None = None,
        chat_history: list[ChatMessage] | None = None,
        token_limit: int | None = None,
        *args: Any,
        keep: Size | None = None,
        instructions: str | None = None,
        background: bool = False,
        llm: LLM | None = None,
        chat_store_key: str | None = None,
        summarize_prompt: str | None = None,
        count_initial_tokens: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Takes the arguments of `Memory.from_defaults`, `ChatMemoryBuffer` and `ChatSummaryMemoryBuffer`.

        `llm` sets the default `token_limit`, and summarises replies that have no records. The prompt is always counted.
        """
        if not isinstance(store := kwargs.get("chat_store"), AsyncDBChatStore | None):
            raise TypeError(
                f"CompactingMemory archives rows, which {type(store).__name__} can't do. Give async_database_uri= or "
                "an AsyncDBChatStore, or keep your memory class and set compaction= on the LLM."
            )
        if token_limit is None:
            token_limit = int(llm.metadata.context_window * _SHARE_OF_WINDOW) if llm else DEFAULT_TOKEN_LIMIT
        memory: Any = super().from_defaults(session_id or chat_store_key, None, token_limit, *args, **kwargs)
        assert isinstance(memory, cls)
        memory.keep, memory.instructions, memory.background = keep, instructions or summarize_prompt, background
        memory._llm = llm
        memory._policy()
        if chat_history is not None:
            memory.set(chat_history)
        return memory

    def _policy(self) -> MemoryPolicy:
        trigger: list[Size] = [("tokens", self.token_limit), NEARLY_FULL]
        return MemoryPolicy(trigger, self.keep, self.instructions, self.background, prune=True)

    @property
    def _session(self) -> Session:
        return session_in(self.sql_store, self.session_id)

    async def _history(self) -> list[ChatMessage]:
        return rows.as_history(await self._session.read())[0]

    async def aget(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        messages = await self._history()
        forgotten_until = [message for message in messages if rows.FORGOTTEN_UNTIL in message.additional_kwargs]
        rows.unmarked(messages)
        over_limit = self._is_over_limit(messages)
        if messages and messages[-1].role == "user":
            self._watch_question(messages[-1])
        if self.memory_blocks:
            await self._add_blocks(messages, input, block_kwargs)
        order = attached.CompactionOrder(self._policy(), over_limit, self._token, self.session_id)
        for message in messages:
            attached.attach(message, order)
            # A context engine takes the history for a template, and would fail on text such as "{self}" or "{llm}".
            vars(message)["get_template_vars"] = list
        for message in forgotten_until:
            attached.attach(message, order._replace(is_forgotten=True))
        engines.note_memory(None if any(message.role == "assistant" for message in messages) else order)
        return messages

    def _is_over_limit(self, messages: list[ChatMessage]) -> bool:
        """Whether a history that was written without our model, and so has no usage figures, is too long."""
        replies = [index for index, message in enumerate(messages) if message.role == "assistant"][-2:]
        if not replies or any(rows.has_record(messages[index]) for index in replies):
            return False
        answered = self._estimate_token_count(messages[: replies[-1] + 1])
        self._size = answered + self._estimate_token_count(messages[replies[-1] + 1 :])
        return answered > self.token_limit

    def _watch_question(self, question: ChatMessage) -> None:
        """An agent wraps the returned question in its `state_prompt`, in place and only once. Later reads repeat it."""
        if wrapper := self._question_wrapper():
            rows.wrap(question, wrapper)
        elif block := rows.last_text(question):
            self._watched.append((block, block.text))

    def _question_wrapper(self) -> Json | None:
        found = (rows.wrapper_of(text, block.text) for block, text in list(self._watched))
        return self._wrapper or next(filter(None, found), None)

    def _close_question(self) -> None:
        self._wrapper = None
        self._watched.clear()

    async def _add_blocks(self, messages: list[ChatMessage], input: Any, arguments: Json) -> None:
        """The blocks' text is a message of its own. Our model sends it in the user turn, and then only its changes."""
        content = await self._get_memory_blocks_content(list(messages), input=input, **arguments)
        reserved = int(self.token_limit * self.chat_history_token_ratio)
        size = sum(map(self._estimate_token_count, content.values()))
        named, recalled = await self._format_memory_blocks(await self._truncate_memory_blocks(content, size, reserved))
        if recalled:  # as messages they would come before the history, and each change would cost all its thinking
            named.append(("messages", [TextBlock(text=str(message)) for message in recalled]))
        formatted = self.memory_blocks_template.format_messages(memory_blocks=named) if named else []
        if not formatted:
            return
        blocks = formatted[0].blocks
        question = next((message for message in reversed(messages) if message.role == "user"), None)
        if self.insert_method == InsertMethod.USER and question is not None:
            question.blocks[:0] = [block for block in blocks if not isinstance(block, TextBlock)]
            blocks = [block for block in blocks if isinstance(block, TextBlock)]
        message = ChatMessage(role=self.insert_method.value, blocks=blocks, additional_kwargs={MEMORY: True})
        messages.insert(rows.prompt_end(messages), message)

    async def aput(self, message: ChatMessage) -> None:
        await self.aput_messages([message])

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        stored, with_summary = [], None
        for message in (engines.whole(message, self._token) for message in rows.storable(messages)):
            with_summary = attached.detach(message, attached.ReplyDetails) or with_summary
            if message.role == "user":
                self._close_question()
            elif rows.has_record(message) and (wrapper := self._question_wrapper()):
                message = rows.with_wrapper(message, wrapper)
                self._close_question()
            stored.append(message)
        if not stored:
            return
        await self._session.append(stored)
        if any(map(rows.has_record, stored)):
            self._size = None
        else:
            await self._summarise_if_over_limit(stored)
        if with_summary:
            await self._archive(partial(rows.summarising, details=with_summary))

    async def _summarise_if_over_limit(self, added: list[ChatMessage]) -> None:
        """A reply without a record can't bring the model's summary, so the memory has to ask for one."""
        if self._size is not None:
            self._size += self._estimate_token_count(added)
        if any(message.role == "assistant" for message in added):
            if self._size is None:
                self._size = self._estimate_token_count(await self._history())
            if self._size > self.token_limit:
                self._size = None
                limit = self.token_limit
                target = min(limit * self.chat_history_token_ratio, limit - self.token_flush_size)
                if excess := rows.excess(await self._session.read(), self._estimate_token_count, limit, target):
                    await self._replace(excess)

    async def _replace(self, excess: rows.Excess) -> None:
        summarise, summary = self._llm.acomplete if self._llm else self._summarise, None
        if summarise is None:
            advice = "Give llm= to CompactingMemory.from_defaults."
            warnings.warn(f"Old turns were archived without a summary, for want of a model. {advice}", stacklevel=2)
        else:
            try:
                response = await summarise(f"{excess.transcript}\n\n{self.instructions or SUMMARY_INSTRUCTIONS}")
                if (
                    not (summary := response.text)
                    or response.additional_kwargs.get("stop_reason", "end_turn") != "end_turn"
                ):
                    raise ValueError("the summary is unfinished")
            except Exception as error:  # the reply has been stored, and mustn't be lost over this
                warnings.warn(f"Old turns couldn't be summarised, so they stay for now: {error!r}", stacklevel=2)
                return
        await self._archive(partial(rows.replacing, excess=excess, summary=summary))

    async def _archive(self, choose: ChooseCut) -> None:
        archived = rows.transcript(await self._session.archive(choose))
        # A block would learn again what the application has deleted from it.
        if not (archived := rows.unmarked([row for row in archived if rows.LEARNT not in row.additional_kwargs])):
            return
        # A memory block may send these to a model as a new history, where their thinking would be invalid.
        await asyncio.gather(
            *(
                block.aput(forget(archived), from_short_term_memory=True, session_id=self.session_id)
                for block in self.memory_blocks
            )
        )

    def _start_over(self) -> Session:
        """For replacing the rows: what we knew of them no longer holds."""
        self._close_question()
        self._size = None
        return self._session

    async def aset(self, messages: list[ChatMessage]) -> None:
        """Replace the session's rows. If the messages open with its current summary, the archive stays."""
        messages = rows.storable(messages)
        summary = rows.summary_record(messages)
        same_start = summary and summary == rows.summary_record(await self._history())
        await self._start_over().rewrite(lambda _: messages, ACTIVE if same_start else None)

    async def aget_all(self, status: MessageStatus | None = None) -> list[ChatMessage]:
        """The transcript, with its archived rows and without summaries."""
        return rows.unmarked(rows.transcript(await self._session.read(status)))

    async def areset(self, status: MessageStatus | None = None) -> None:
        await self._start_over().clear(status)

    async def aforget(self) -> None:
        """Erase the session's thinking, summaries, superseded prompts and earlier memory text, archived rows included.

        The whole transcript becomes the history again, and the next call summarises it afresh.
        """
        archived = rows.transcript(await self._session.read(MessageStatus.ARCHIVED)) if self.memory_blocks else []
        await self._start_over().rewrite(partial(_forgotten, learnt=len(archived), session_id=self.session_id), None)

    def forget(self) -> None:
        """As `aforget`."""
        asyncio_run(self.aforget())

    async def ato_stock(self) -> list[ChatMessage]:
        """Rewrite the active rows so that the stock `Memory` and model class can continue the session, and return them.

        The summary becomes an ordinary message, and the thinking goes. The archive stays as it is.
        """
        await self._start_over().rewrite(_for_stock, ACTIVE)
        return await self._history()

    def to_stock(self) -> list[ChatMessage]:
        """As `ato_stock`."""
        history: list[ChatMessage] = asyncio_run(self.ato_stock())
        return history

    def to_dict(self, **kwargs: Any) -> Json:
        return snapshot.dump(self) | {"token": self._token, "wrapper": self._question_wrapper()}

    @classmethod
    def from_dict(cls, data: Json, **kwargs: Any) -> Any:
        memory = snapshot.load(cls, data, kwargs)
        memory._wrapper = data["wrapper"] or memory._wrapper
        return memory


def _for_stock(stored: list[ChatMessage]) -> list[ChatMessage]:
    return to_stock(rows.as_history(deepcopy(stored), wrapped=False)[0])


def _forgotten(stored: list[ChatMessage], learnt: int, session_id: str) -> list[ChatMessage]:
    messages = forget(transcript := rows.transcript(stored), session_id=session_id)
    for message in [new for new, old in zip(messages, transcript, strict=True) if rows.has_record(old)][-1:]:
        message.additional_kwargs = {**message.additional_kwargs, rows.FORGOTTEN_UNTIL: True}
    for message in messages[:learnt]:
        message.additional_kwargs = {**message.additional_kwargs, rows.LEARNT: True}
    first = rows.prompt_end(messages)
    if first < len(messages) and messages[first].role != "user":  # the archive was deleted
        messages.insert(first, ChatMessage(FORGOTTEN))
    return messages
