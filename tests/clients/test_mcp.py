"""The MCP SDK's client, on picket-mcp."""

from mcp import Client, StdioServerParameters


async def test_a_client_runs_edits_and_sees_the_diff(tmp_path):
    (tmp_path / "a.txt").write_text("old\n")
    server = StdioServerParameters(command="picket-mcp", args=["--memory=1G"], cwd=tmp_path)
    async with Client(server) as client:

        async def text_of(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.is_error, "".join(part.text for part in result.content)

        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"run", "read_file", "write_file", "diff"}
        assert await text_of("write_file", path="a.txt", text="new\n") == (False, "")
        assert await text_of("read_file", path="a.txt") == (False, "new\n")
        assert "-old\n+new\n" in (await text_of("diff"))[1]
        failed, said = await text_of("read_file", path="absent")
        assert failed and "No such file" in said
        result = await client.call_tool("run", {"command": "cat a.txt; exit 3"})
        outcome = {"status": 3, "reason": "exited", "output": "new\n", "truncated": False}
        assert result.structured_content == outcome
        result = await client.call_tool("run", {"command": "sleep 99", "timeout": 0.2})
        assert result.structured_content["reason"] == "timeout"
    assert (tmp_path / "a.txt").read_text() == "old\n"
