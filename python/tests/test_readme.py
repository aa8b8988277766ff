import re
from pathlib import Path

import pytest

BLOCKS = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("code", BLOCKS, ids=range(len(BLOCKS)))
def test_the_code_runs(code, servers, monkeypatch, capsys):
    monkeypatch.setenv("QUORATE_SERVERS", ",".join(servers.addresses.values()))
    exec(code, {})
    output = capsys.readouterr().out
    assert "KeyPut" in output and "Synced" in output
