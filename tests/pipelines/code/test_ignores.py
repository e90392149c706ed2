import random
import subprocess

import pytest

from support.runs import write_files
from tpuline.pipelines.code.selection import Selection

RULES = """* !*/ !*.py *.env a a/ /a !a !a/ a/* a/** **/b **/b/ b/x.env /job/a job/a/b !b/ !x.env a/**/x.env ?.py
[ab] */b !a/b !/a/*.py #a b/*/""".split()  # noqa: SIM905
FILES = [folder + name for folder in ("", "a/", "b/", "a/b/", "b/a/", "a/a/") for name in ("x.env", "y.py")]


@pytest.mark.slow
def test_any_rules_leave_out_what_git_ignores(tmp_path):
    job, compared = write_files(tmp_path / "job", dict.fromkeys(FILES, "")), 0
    git = ["git", "-c", "core.excludesFile=", "-C", job]
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    for seed in range(300):
        draw = random.Random(seed)
        rules = {f"{place}/.gitignore": "\n".join(draw.sample(RULES, draw.randint(0, 3))) for place in ("..", ".", "a")}
        write_files(job, rules)
        listed = subprocess.check_output([*git, "ls-files", "--others", "--exclude-standard"], text=True).split()
        if subprocess.run([*git, "check-ignore", "--quiet", job]).returncode:  # Otherwise git would keep nothing.
            compared += 1
            assert set(Selection(job / "job.yaml").sent) == set(FILES) & set(listed), rules
    assert compared > 250
