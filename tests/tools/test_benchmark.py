import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tools.benchmark import results, timing
from tools.benchmark.engines import started
from tools.benchmark.isolation import ROOT
from tools.benchmark.reporting import pages, report
from tools.benchmark.results import MISSING, REFUSED, TIMED_OUT, Cell, Run
from tools.benchmark.rows import GROUPS, SWEEPS, all_rows
from tools.benchmark.targets import MISS, OPEN, PASS, at_most, faster, judge, within
from tools.benchmark.work import workloads

SHRINK = 4096


def benchmark(folder, *arguments):
    probe = "unshare --net --map-root-user true && PATH=$PATH:/usr/sbin:/sbin command -v ip"
    if subprocess.run(probe, shell=True, capture_output=True).returncode:
        pytest.skip("no network namespace can be set up here")
    options = ["--quick", f"--shrink={SHRINK}", f"--cache={folder}", f"--out={folder}/run.json"]
    command = [sys.executable, "-m", "tools.benchmark", *options, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return done, results.load(folder / "run.json")


def run_of(row="row", machine="one", **cells):
    by_engine = {name: c if isinstance(c, Cell) else Cell(c) for name, c in cells.items()}
    return Run({"Processor": machine}, 1, {row: by_engine})


@pytest.mark.slow
def test_zrt_and_numpy_do_their_rows(tmp_path):
    rows = [
        row for row in all_rows().values() if not row.model and row.group not in ("workers", "gpu")
    ]
    rows = [row for row in rows if row.package in (None, "numpy", "PIL")]  # quick to import
    rows = [row for row in rows if not row.fresh and row.group != "sizes"]  # and to start
    names = [row.name for row in rows]
    done, run = benchmark(tmp_path, "--engines", "zrt", "numpy", "--only", *names)
    assert done.returncode == 0, done.stderr
    for row in rows:
        engines = {"zrt", "floor", "numpy"} & set(row.engines)
        assert set(run.cells[row.name]) == engines | set(row.partners)
        assert all(cell.value is not None for cell in run.cells[row.name].values())
        assert row.title in done.stdout


@pytest.mark.gpu
@pytest.mark.slow
def test_the_gpu_does_its_row(tmp_path, gpus):
    done, run = benchmark(tmp_path, "--engines", "zrt", "--only", "gpu-products")
    assert run.cell("gpu-products", "zrt").value, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("source", "cause"), [("package", "another zrt"), ("v0", "rev-parse")])
def test_the_baseline_is_the_version_that_was_named(tmp_path, source, cause):
    (tmp_path / "package/zrt").mkdir(parents=True)
    (tmp_path / "package/zrt/__init__.py").write_text("raise ImportError('another zrt')")
    options = ["--engines=baseline", f"--baseline={tmp_path / source}", "--only", "conds-10000"]
    assert cause in benchmark(tmp_path, *options)[1].cell("conds-10000", "baseline").cause


def test_engines_that_take_turns_see_the_same_drift(monkeypatch):
    now = 0.0

    def step(cost):
        nonlocal now
        took = cost * (1 + now)  # the machine gets slower and slower
        now += took
        return took

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now))
    medians = timing.take_turns({"slow": lambda: step(0.002), "fast": lambda: step(0.001)}, 1)
    assert medians["slow"] / medians["fast"] == pytest.approx(2, rel=0.05)


@pytest.mark.slow
def test_a_row_that_times_out_is_shown_and_the_next_is_tried(tmp_path):
    done, run = benchmark(tmp_path, "--engines=zrt", "--timeout=0.001", "--only", "feed", "fetch")
    assert [cells["zrt"].failure for cells in run.cells.values()] == [TIMED_OUT, TIMED_OUT]
    assert done.returncode == 1


@pytest.mark.parametrize(
    "workload",
    [
        workloads.elementwise,
        workloads.feed_reduce,
        workloads.fill_fetch,
        workloads.fill_reduce,
        workloads.parameter_server,
        workloads.pipeline,
        workloads.scalar_chain,
        workloads.scalar_loop,
    ],
)
def test_a_reused_result_is_caught(workload):
    with started("numpy", 2) as engine:
        work = workload(engine, 64)
        arguments, check = next(work.cases)
        first = work.step(*arguments)
        check(first)
        with pytest.raises(workloads.WrongResultError, match=r"off by|shape"):
            timing.time_step(work._replace(step=lambda *_: first))


def test_a_result_of_another_shape_is_caught():
    with pytest.raises(workloads.WrongResultError, match="shape"):
        workloads.expect(np.ones(3))(np.float32(1))


@pytest.mark.parametrize(
    ("target", "runs", "verdict"),
    [
        (faster(4, "ray"), [run_of(zrt=1, ray=ray) for ray in (4, 5, 9)], (PASS, 5)),
        (faster(4, "ray"), [run_of(zrt=1, ray=ray) for ray in (3, 5, 9)], (PASS, 5)),
        (faster(4, "ray"), [run_of(zrt=1, ray=ray) for ray in (2, 3, 9)], (MISS, 3)),
        (faster(4, "ray"), [run_of(zrt=1, ray=5), run_of("other", zrt=1)], (PASS, 5)),
        (faster(4, "ray"), [run_of(zrt=1, ray=Cell(None, REFUSED))], (OPEN, None)),
        (faster(4, "ray"), [run_of(zrt=Cell(None, TIMED_OUT), ray=5)], (MISS, None)),
        (faster(3, "ray", "dask"), [run_of(zrt=1, ray=9, dask=2)], (MISS, 2)),
        (faster(3, "ray", "dask"), [run_of(zrt=1, ray=9, dask=Cell(None, REFUSED))], (PASS, 9)),
        (faster(3, "ray", "dask"), [run_of(zrt=1, ray=9, dask=Cell(None, MISSING))], (OPEN, 9)),
        (within(1.3, "numpy"), [run_of(zrt=3, numpy=2)], (MISS, 1.5)),
        (at_most(0), [run_of(zrt=0)], (PASS, 0)),
    ],
)
def test_verdicts(target, runs, verdict):
    assert judge(target, "row", runs) == verdict


def test_the_models_are_judged_in_geometric_mean_too():
    rows = [row for row in all_rows().values() if row.averaged]
    cells = {row.name: {"zrt": Cell(1), "tf-local": Cell(1), "tf-eigen": Cell(9)} for row in rows}
    cells[rows[0].name] |= {"tf-local": Cell(1000), "tf-eigen": Cell(2 ** len(rows))}
    last = report.verdicts([Run({}, 1, cells)], rows).splitlines()[-1]
    assert last.endswith(f"| 2{report.TIMES} | pass |")


def test_only_peers_that_are_ahead_are_bold():
    run = run_of("feed", zrt=2, floor=1, ray=3, numpy=1, dask=Cell(None, REFUSED))
    assert pages.sections([run])["transfers"].endswith(
        "| 2 s | 1 s |  | 3 s | refused |  | **1 s** |"
    )


def test_runs_of_different_machines_are_not_merged(tmp_path):
    with pytest.raises(pages.PageError, match="differ"):
        pages.write([run_of(zrt=1), run_of(machine="two", zrt=1)], tmp_path)


def test_the_docs_get_every_table_and_chart(tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/benchmarks.md", tmp_path / "docs")
    readme = tmp_path / "README.md"
    readme.write_text("before\n<!-- benchmark -->\nstale\n<!-- /benchmark -->\nafter\n")
    cells = {
        name: {engine: Cell(7 if engine == "zrt" else 3) for engine in row.engines}
        for name, row in all_rows().items()
    }
    run = Run({"Processor": "abacus"}, 1, cells)
    pages.write([run], tmp_path)
    page, text = (tmp_path / "docs/benchmarks.md").read_text(), readme.read_text()
    assert all(table in page for table in pages.sections([run]).values())
    for row in report.measured([run], *set(GROUPS) - set(SWEEPS)):
        assert page.count(f"| {row.title} | 7") == 1, row.title
    assert text.startswith("before\n") and text.endswith("\nafter\n")
    assert "| 7 s |" in text and "stale" not in text
    assert len(list(tmp_path.glob("docs/*.svg"))) == 1
