import subprocess
import sys
from pathlib import Path


def test_ctrl_c_reaches_a_child_when_the_tests_start_with_it_ignored(tmp_path):
    tests = Path(__file__).with_name("test_files.py")
    pytest = [sys.executable, "-m", "pytest", tests, "-k", "interrupted", "--basetemp", tmp_path]
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *pytest]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
