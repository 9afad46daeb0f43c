import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE_PATTERN = re.compile(r"(<!-- not run: .+? -->\n)?```(sh|python)\n(.*?)```", re.DOTALL)


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Return a function that executes a page's code blocks in order, in `tmp_path`.

    Its result has `.namespace`, the variables of the Python blocks, and `.output`, the output of
    the shell blocks. `replacements` maps substrings, each of which must occur, to substitutes that
    shrink an example or use a test server. A block after `<!-- not run: REASON -->` is skipped.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run_examples(page, replacements=None):
        text = (ROOT / page).read_text(encoding="utf-8")
        for old, new in (replacements or {}).items():
            assert old in text, f"{page} does not contain {old!r}"
            text = text.replace(old, str(new))
        result = SimpleNamespace(namespace={}, output="")
        for skip_marker, language, code in EXAMPLE_PATTERN.findall(text):
            if skip_marker:
                continue
            if language == "python":
                exec(compile(code, page, "exec"), result.namespace)
                continue
            # A file, since a pipe would stay open while a server runs in the background.
            with open(tmp_path / ".output", "w+", encoding="utf-8") as output_file:
                shell = ["bash", "-eo", "pipefail", "-c", code]
                status = subprocess.call(shell, stdout=output_file, stderr=output_file)
            output = Path(output_file.name).read_text(encoding="utf-8")
            result.output += output
            assert status == 0, f"{code}\n{output}"
        return result

    return run_examples
