import pytest

TORCH = """
class cuda:
    is_available = staticmethod(lambda: {count} > 0)
    device_count = staticmethod(lambda: {count})
    get_arch_list = staticmethod(lambda: {architectures})
"""
TENSORFLOW = "build_info = collections.OrderedDict([('cuda_version', '{}'), ('is_cuda_build', {})])"


def codes(diagnosis):
    return [finding["code"] for finding in diagnosis["findings"]]


@pytest.mark.parametrize(
    "distributions, file, content, expected",
    [
        (["torch-2.4.1"], "torch/version.py", "cuda: Optional[str] = None\nhip = None", ["framework-cpu-only"]),
        (["torch-2.9.0"], "torch/version.py", "cuda = '13.0'", ["framework-needs-newer-driver"]),
        (["torch-2.9.0"], "torch/version.py", "cuda = '12.9'", []),
        (["tensorflow-2.16.1"], "tensorflow/python/platform/build_info.py", TENSORFLOW.format("12.3", True), []),
        (
            ["tensorflow_cpu-2.16.1"],
            "tensorflow/python/platform/build_info.py",
            TENSORFLOW.format("", False),
            ["framework-cpu-only"],
        ),
        (["jax-0.4.30", "jaxlib-0.4.30"], "jax/__init__.py", "", ["framework-cpu-only"]),
        (["jaxlib-0.7.1", "jax_cuda13_plugin-0.7.1"], "jax/__init__.py", "", ["framework-needs-newer-driver"]),
        (["cupy_cuda12x-13.2.0"], "cupy/__init__.py", "", []),
        (["cupy_cuda13x-13.6.0"], "cupy/__init__.py", "", ["framework-needs-newer-driver"]),
    ],
)
def test_builds_are_read_without_an_import(one, distributions, file, content, expected):
    for name in distributions:
        one.write(f"/site/{name}.dist-info/METADATA")
    one.write(f"/site/{file.partition('/')[0]}/__init__.py", "open('imported', 'w')")
    one.write(f"/site/{file}", content)
    diagnosis = one.json("doctor")
    assert (codes(diagnosis), diagnosis["cause"]) == (expected, None)
    assert not (one.cwd / "imported").exists()


@pytest.mark.parametrize(
    "source, cause",
    [
        (TORCH.format(count=1, architectures=["sm_80", "sm_86"]), None),
        (TORCH.format(count=1, architectures=["sm_70", "compute_70"]), None),
        (TORCH.format(count=1, architectures=["sm_70", "sm_90"]), "framework-no-kernels"),
        (TORCH.format(count=0, architectures=[]), "framework-unusable"),
        ("import os; os.abort()", "framework-unusable"),
    ],
)
def test_a_named_framework_is_imported_in_a_child(one, source, cause):
    one.write("/site/torch/__init__.py", source)
    assert one.json("doctor", "--framework", "torch")["cause"] == cause
