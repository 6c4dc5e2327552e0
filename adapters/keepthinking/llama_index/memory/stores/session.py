"""One session's rows in any `AsyncDBChatStore`, changed so that an interruption or a second writer loses none.

Such a store has no transactions, and can only append rows and archive or delete the oldest. So each change starts by
appending a row that announces it: a cut, or a rewrite's *heading*, which lists the new rows that follow it.
From then on readers see the change, whether or not the rest of it happens.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from uuid import uuid4

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus

from ....adapter import Json
from ...stored import carrier, information
from .. import rows

ChooseCut = Callable[[list[ChatMessage]], rows.Cut | None]
Change = Callable[[list[ChatMessage]], list[ChatMessage]]

ACTIVE, ARCHIVED = MessageStatus.ACTIVE, MessageStatus.ARCHIVED
ROWS_AT_ONCE = 1_000  # databases limit the parameters of one statement
_ATTEMPTS = 5


class Session:
    def __init__(self, store: AsyncDBChatStore, key: str) -> None:
        self.store, self.key = store, key

    async def _stored(self, status: MessageStatus | None) -> list[ChatMessage]:
        return await self.store.get_messages(self.key, status=status)

    async def read(self, status: MessageStatus | None = ACTIVE) -> list[ChatMessage]:
        active, archive_replaced = _apply_rewrites(await self._stored(ACTIVE))
        archived = [] if status == ACTIVE or archive_replaced else await self._stored(ARCHIVED)
        return archived if status == ARCHIVED else archived + active

    async def append(self, messages: list[ChatMessage], status: MessageStatus = ACTIVE) -> None:
        for start in range(0, len(messages), ROWS_AT_ONCE):
            await self.store.add_messages(self.key, messages[start : start + ROWS_AT_ONCE], status=status)

    async def clear(self, status: MessageStatus | None) -> None:
        await self.store.delete_messages(self.key, status=status)

    async def archive(self, choose: ChooseCut) -> list[ChatMessage]:
        """Make the cut that `choose` finds in the active rows. Of writers that do so at once, one gets the rows."""
        active = await self._stored(ACTIVE)
        if _being_rewritten(active):  # finish what was interrupted
            await self.rewrite(rows.in_order, ACTIVE)
            active = await self._stored(ACTIVE)
        if (cut := choose(active)) is None:
            return []
        await self.append([cut.row])
        now, mine = await self._stored(ACTIVE), information(cut.row)
        index, waiting = rows.latest_cut(now)
        if index is None or information(now[index]) != mine:
            return []
        if not waiting or _being_rewritten(now):  # the summary may quote what has just been removed
            await self.rewrite(lambda found: [row for row in found if information(row) != mine], ACTIVE)
            return []
        archived = await self.store.archive_oldest_messages(self.key, n=cut.covers)
        if rows.digest(*archived) == rows.digest(*active[: cut.covers]):
            with suppress(Exception):  # we read the rows correctly in any order, and the memory blocks need these
                now = await self._stored(ACTIVE)
                if rows.in_order(now) != now and not _being_rewritten(now):  # or two writers would delete the old rows
                    await self.rewrite(rows.in_order, ACTIVE)
            return archived
        # Another writer made us archive the wrong rows. A store can't restore just those, so restore them all.
        await self.rewrite(lambda found: rows.transcript(_apply_rewrites(found)[0]), None)
        return []

    async def rewrite(self, change: Change, status: MessageStatus | None) -> None:
        """Replace the active rows, or with None all rows, by active rows that `change` makes of them.

        If another writer comes between, `change` is given the rows again.
        """
        void: list[Json] = []  # our headings that were made from rows that have changed since
        taken: list[ChatMessage] = []  # deleted in place of the old rows, which another writer had removed
        for _ in range(_ATTEMPTS):
            seen = await self._stored(ACTIVE)
            # An interrupted rewrite may have left an archive that only its heading hides.
            active, archive_replaced = _apply_rewrites(taken + seen, void)
            archived = [] if status == ACTIVE or archive_replaced else await self._stored(ARCHIVED)
            if archived and await self._stored(ACTIVE) != seen:  # some rows may be in both
                continue
            if (messages := change(archived + active)) == seen and not (archived or archive_replaced):
                return
            heading = _heading(messages, archive=(everything := status is None or archive_replaced), after=seen)
            await self.append([heading, *messages])
            old = (await self._stored(ACTIVE))[: len(seen) + 1]
            if not _ends_with(old, heading) or rows.digest(*old[:-1]) != rows.digest(*seen):
                void.append(information(heading))
                continue
            if everything:
                await self.clear(ARCHIVED)
            taken = await self.store.delete_oldest_messages(self.key, n=len(old))
            if _ends_with(taken, heading) or not taken:
                if everything and len(taken) < len(old):  # old rows were archived meanwhile
                    await self.clear(ARCHIVED)
                return
        raise RuntimeError(f"Other writers keep replacing the rows of session {self.key!r}. Try again.")


def _heading(messages: list[ChatMessage], *, archive: bool, after: list[ChatMessage]) -> ChatMessage:
    held = {"id": uuid4().hex, "rows": [rows.digest(message) for message in messages], "archive": archive}
    return ChatMessage(role="user", blocks=[carrier({rows.REWRITE: held | {"after": rows.digest(*after[-1:])}})])


def _ends_with(stored: list[ChatMessage], heading: ChatMessage) -> bool:
    return bool(stored) and information(stored[-1]) == information(heading)


def _being_rewritten(stored: list[ChatMessage]) -> bool:
    return any(rows.REWRITE in information(row) for row in stored)


def _apply_rewrites(stored: list[ChatMessage], void: Sequence[Json] = ()) -> tuple[list[ChatMessage], bool]:
    """The active rows, and whether a rewrite replaced the archive.

    A rewrite counts once all its rows are stored, unless its heading is `void` or follows another row than it names.
    """
    kept: list[ChatMessage] = []
    archive_replaced, index = False, 0
    while index < len(stored):
        row, index = stored[index], index + 1
        if (heading := information(row).get(rows.REWRITE)) is None:
            kept.append(row)
            continue
        start = index
        for name in heading["rows"]:
            if index == len(stored) or rows.digest(stored[index]) != name:
                break
            index += 1
        else:
            in_place = start == 1 or heading.get("after") in (None, rows.digest(stored[start - 2]))
            if in_place and information(row) not in void:
                kept, archive_replaced = stored[start:index], archive_replaced or heading["archive"]
    return kept, archive_replaced
