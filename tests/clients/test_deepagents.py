"""LangChain's own suite for sandbox backends."""

import os
import sys

import picket
import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from picket.deepagents import PicketBackend


class TestBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        python = {"ro": sys.prefix, "env": {"PATH": os.environ["PATH"]}}
        with picket.Sandbox(workdir="/", user=1000, **python) as box:  # root could read any file
            yield PicketBackend(box)
