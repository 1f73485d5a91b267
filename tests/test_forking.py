"""Workers read files wherever polars can, and are refused wherever it would wait for ever."""

import multiprocessing
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, sys

def height(path):
    import unioda
    try:
        return unioda.read(path).height
    except unioda.InputError as error:
        return str(error)

if __name__ == "__main__":
    import polars
    method, path = sys.argv[1:]
    polars.scan_csv(path).collect()
    multiprocessing.set_forkserver_preload(["unioda"])
    with multiprocessing.get_context(method).Pool(1) as pool:
        print(pool.apply_async(height, (path,)).get(timeout=60))
"""


@pytest.mark.parametrize(("method", "answer"), [("forkserver", "944"), ("fork", "'spawn'")])
def test_a_worker_reads_a_file_or_says_how_it_could(anes96, tmp_path, method, answer):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    (script := tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run([sys.executable, script, method, anes96], capture_output=True, text=True)
    assert answer in done.stdout, done.stderr
