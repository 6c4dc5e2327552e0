"""The MCP server that the notebooks on tools start. It speaks over standard input and output."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("warehouse", log_level="WARNING")


@server.tool()
def stock(item: str) -> str:
    """Say how many of an item are in the warehouse."""
    return f"{item}: 3 in stock."


if __name__ == "__main__":
    server.run("stdio")
