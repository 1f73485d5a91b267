"""Input past each stated limit is refused before it takes time or memory."""

import subprocess
import sys

import pytest

TRIALS = """
import resource
import numpy as np
import unioda

n = np.arange(6000)
data = {"x": np.sin(n), "y": n % 3, "id": n} | {f"v{j}": np.cos(n * (j + 1)) for j in range(101)}
names = [f"v{j}" for j in range(101)]
unioda.fit("y ~ x", data, permutations=16, threads=2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

for cause, call in {
    "2,000 levels": lambda: unioda.cutpoints(n, n % 2001),
    "14 classes": lambda: unioda.oda(n, n % 15),
    "Categories times levels": lambda: unioda.oda(n, n % 2000, categorical=True),
    "limit is 64": lambda: unioda.oda(n, n % 2, samples=n // 2 % 65),
    "several samples": lambda: unioda.oda(n, n % 7, samples=n % 2),
    "100,000,000": lambda: unioda.oda(n, n % 2, permutations=10**8 + 1),
    "1,000,000": lambda: unioda.screen(data, "y", permutations=10**6 + 1),
    "10,000,": lambda: unioda.oda(n, n % 2, validate=10_001),
    "resamples": lambda: unioda.oda(n, n % 2, permutations=0).bootstrap(10**8),
    "one by one": lambda: unioda.fit("y ~ x", data, counts=n * 10**6, permutations=99),
    "limit is 1,000": lambda: unioda.fit("y ~ C(id)", data),
    "5,000": lambda: unioda.fit(f"y ~ ({'+'.join(names)})**2", data),
    "200,000": lambda: unioda.fit("y ~ x" + " + x" * 60_000, data),
    "50": lambda: unioda.fit("y ~ " + "(" * 51 + "x" + ")" * 51, data),
    "12": lambda: unioda.fit("y ~ " + ":".join(names[:13]), data),
    "stepwise": lambda: unioda.best_subsets("y ~ " + "+".join(names[:51]), data),
    "500": lambda: unioda.robust(f"y ~ ({'+'.join(names[:32])})**2", data),
    "permutations=0": lambda: unioda.oda(n[:1000], n[:1000] % 14, objective="kappa"),
}.items():
    try:
        call()
    except unioda.InputError as error:
        assert cause in str(error), (cause, str(error))
    else:
        raise AssertionError(cause)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time are Linux's")
def test_refusals_are_quick_and_small():
    done = subprocess.run([sys.executable, "-c", TRIALS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 300 * 1024
