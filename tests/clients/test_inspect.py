"""Inspect's own checks of a sandbox provider, and a whole evaluation."""

import pytest
from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from picket.inspect_ai import PicketEnvironment


@pytest.fixture
async def sandbox_env(request, tmp_path):
    # Some checks need root to add an account, and others a user whom permissions bind.
    flags = tmp_path / "flags"
    flags.write_text(f"--user={0 if request.node.name.endswith('as_user') else 1000}\n")
    environments = await PicketEnvironment.sample_init("checks", str(flags), {})
    yield environments["default"]
    await PicketEnvironment.sample_cleanup("checks", None, environments, False)


@solver
def lists_files():
    async def solve(state, generate):
        state.output.completion = (await sandbox().exec(["sh", "-c", "echo $(ls; cat *)"])).stdout
        return state

    return solve


async def test_a_task_finds_the_provider_and_each_sample_only_its_own_files(tmp_path):
    samples = [Sample("?", target=f"{n} text", files={n: "text"}) for n in ("one", "two")]
    task = Task(samples, solver=lists_files(), scorer=match("exact"), sandbox="picket")
    [log] = await eval_async(task, model="mockllm/model", log_dir=str(tmp_path))
    assert (log.status, log.error) == ("success", None)
    assert log.results.scores[0].metrics["accuracy"].value == 1
