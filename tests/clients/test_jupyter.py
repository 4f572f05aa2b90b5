"""Notebooks run by nbclient, on a kernel that picket-kernel installed."""

import subprocess

import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook


def printed(cell):
    return "".join(output.get("text", output.get("ename")) for output in cell.outputs).strip()


@pytest.mark.parametrize(("transport", "flags"), [("tcp", []), ("ipc", ["--preload=wave"])])
async def test_a_notebook_is_sandboxed_interrupted_and_restarted(
    transport, flags, tmp_path, monkeypatch
):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.setenv("SECRET", "the host's")
    subprocess.run(["picket-kernel", "--memory", "1G", "--rw", "out/", *flags], check=True)
    work = tmp_path / "work"
    work.mkdir()
    (work / "data").write_text("42")
    manager = AsyncKernelManager(kernel_name="picket", transport=transport)
    if transport == "ipc":
        manager.ip = str(tmp_path / "kernel")

    async def run(*sources, **options):
        notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
        client = NotebookClient(notebook, km=manager, allow_errors=True, **options)
        await client.async_execute(cwd=str(work))
        client.kc.stop_channels()
        return [printed(cell) for cell in notebook.cells]

    try:
        first = await run(
            "import os; x = int(open('data').read()); print(x, os.environ.get('SECRET'))",
            "!echo dropped >data; echo kept >out/file; uname -r | grep -c picket",
        )
        assert first == ["42 None", "1"]
        second = await run("while True: pass", "print(x)", timeout=3, interrupt_on_timeout=True)
        assert second == ["KeyboardInterrupt", "42"]
        draw = "import random, sys; print('wave' in sys.modules, random.random())"
        [before] = await run(draw)
        await manager.restart_kernel()
        [after] = await run(draw)
        assert before != after and after.startswith(str(bool(flags)))
        assert await run("print(x)", "print(open('data').read())") == ["NameError", "42"]
        name = manager.provisioner.sandbox.name
    finally:
        await manager.shutdown_kernel()
    assert (work / "out/file").read_text() == "kept\n"
    assert name not in subprocess.check_output(["picket", "list"], text=True)
