import pytest
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.runnables.history import RunnableWithMessageHistory

from keepthinking import Compaction
from tests.langchain.apps import claude


@pytest.mark.filterwarnings("ignore:.*(RunnableWithMessageHistory is|`InMemoryChatMessageHistory` was) deprecated")
def test_the_deprecated_history_runnable_compacts_while_it_streams(api):
    history = InMemoryChatMessageHistory()
    chain = RunnableWithMessageHistory(
        claude(api, compaction=Compaction(("messages", 7), ("messages", 2))), lambda: history
    )
    for number in range(5):
        list(chain.stream(f"Question {number}?"))
    assert [seen.kind for seen in api.requests].count("compaction") == 1
    assert (api.failed, api.last.thinking_kept, len(history.messages)) == ([], 2, 10)
