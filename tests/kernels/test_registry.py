"""Kernels are imported when their op is first looked up."""

import subprocess
import sys


def kernel_modules_after(script):
    report = "; import sys; print(*(m[12:] for m in sys.modules if m.startswith('zrt.kernels.')))"
    return set(subprocess.check_output([sys.executable, "-c", script + report], text=True).split())


def test_a_cluster_imports_only_the_families_that_it_uses():
    script = "import zrt.cluster.master_main; from zrt.kernels import OPS; OPS['RFFT'].kernel"
    modules = kernel_modules_after(script)
    assert "math.fourier" in modules and modules.isdisjoint({"math.linalg", "native.translation"})
    families = {module.partition(".")[0] for module in modules}
    assert families.isdisjoint({"arrays", "images", "nn", "sparse", "text"})


def test_a_stale_index_loses_no_op():
    script = (
        "from zrt.kernels import OPS, index; index.OPS_BY_MODULE = 'gone: Softmax'; "
        "assert OPS['Softmax'].kernel and 'Conv2D' in OPS and OPS.get('Absent') is None"
    )
    assert "nn.softmax" in kernel_modules_after(script)
