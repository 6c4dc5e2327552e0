"""One session's rows in each kind of chat store, changed so that no interruption or second writer loses any."""
