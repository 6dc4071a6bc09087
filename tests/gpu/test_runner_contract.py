"""What every back end must do. ONNX Runtime's CUDA provider is simulated by its CPU provider."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import kerbsight as ks
from gpu_support import Foreign, assert_same_disparity, exported, positives, two_outputs, use_stand_in
from kerbsight_runtime.models import runners
from kerbsight_runtime.models.runners import ort_cuda
from onnx_models import picture, segmenter, stereo_network, textured_pair
from simulated_gpu.tensorrt import VERSIONS

X, COUNTS = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4), np.array([[3, 7]])
RAW = {"preset": "raw", "inputs": ()}


def fake_cuda_provider(monkeypatch, starts=True):
    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **rest):
            super().__init__(model, options, providers=["CPUExecutionProvider"], **rest)
            self.get_providers = lambda: providers * starts + ["CPUExecutionProvider"]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [ort_cuda.PROVIDER])


@pytest.fixture(
    params=[
        *(f"{name} simulated" for name in ("cpu", "cuda")),
        *(f"tensorrt simulated {version}" for version in VERSIONS),
        *(pytest.param(f"{name} real", marks=pytest.mark.gpu) for name in ("cpu", "cuda", "tensorrt")),
    ]
)
def load(request, tmp_path, monkeypatch):
    backend, machine, *version = request.param.split()
    request.getfixturevalue(machine)
    if version:
        use_stand_in(monkeypatch, *version)
    elif (backend, machine) == ("cuda", "simulated"):
        fake_cuda_provider(monkeypatch)
    elif reason := runners._missing(backend):
        pytest.skip(reason)

    def loaded(graph, **options):
        """The model on this back end, and on the CPU."""
        path = exported(graph, tmp_path / "model.onnx", **options)
        model = ks.Model.load(path, backend, 1)
        assert model.backend == backend
        return model, ks.Model.load(path, "cpu", 1)

    return loaded


def test_names_order_types_and_values_are_the_graphs(load):
    model, on_cpu = load(two_outputs(), **RAW)
    assert (model.runner.inputs, model.runner.outputs) == (on_cpu.runner.inputs, on_cpu.runner.outputs)
    for feeds in ({"counts": COUNTS, "x": X}, {"x": Foreign(X.T, np.transpose), "counts": Foreign(COUNTS)}):
        outputs = model.run(feeds)
        assert [(name, x.dtype) for name, x in outputs.items()] == [
            ("doubled", np.float32),
            ("more", np.int64),
        ]
        assert (outputs["doubled"] == 2 * X).all() and outputs["more"].tolist() == [[4, 8]]


def test_any_thread_may_call_and_the_results_are_the_callers(load):
    model, _ = load(two_outputs(), **RAW)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: model.run({"x": X + n, "counts": COUNTS})["doubled"], range(24)))
    results[0][...] = 0
    np.testing.assert_array_equal(results[1:], [2 * (X + n) for n in range(1, 24)])


def test_wrong_feeds_are_named_and_do_no_harm(load):
    model, _ = load(two_outputs(), **RAW)
    for feeds, message in [
        ({"x": X}, "takes x, counts, but was fed x"),
        (
            {"x": X[..., :3], "counts": COUNTS},
            r"x must be float32 \[1, 2, 3, 4\], not float32 \[1, 2, 3, 3\]",
        ),
        ({"x": Foreign(X.astype(np.float16)), "counts": COUNTS}, "not float16"),
        ({"x": X, "counts": [[1, 2]]}, "counts is list, not an array"),
    ]:
        with pytest.raises(ks.InputError, match=message):
            model.run(feeds)
    assert (model.run({"x": X, "counts": COUNTS})["doubled"] == 2 * X).all()


def test_an_output_whose_length_depends_on_the_data(load):
    model, _ = load(positives(), **RAW)
    for count in (3, 200, 0, 70):
        places = model.run({"x": np.float32(np.arange(200) < count)})["places"]
        assert places.tolist() == [list(range(count))]


def test_images_from_the_host_or_the_gpu(load):
    model, on_cpu = load(segmenter())
    for image in (picture(5), picture(6, (33, 71))[..., 0]):
        labels = model(image).labels
        assert (labels == on_cpu(image).labels).mean() > 0.98
        np.testing.assert_array_equal(model(Foreign(image)).labels, labels)


def test_a_stereo_decoder_reads_images_that_came_on_the_gpu(load):
    (model, _), pair = load(stereo_network(), preset="crestereo"), textured_pair(0, 5)
    found = model(*map(Foreign, pair))
    assert_same_disparity(found, model(*pair))
    assert found.valid.mean() > 0.5 and np.median(found.pixels[found.valid]) == pytest.approx(5, abs=0.1)


def test_auto_takes_the_best_that_is_present(simulated, tmp_path, monkeypatch):
    path = exported(segmenter(), tmp_path / "model.onnx")
    taken = [ks.Model.load(path).backend]
    fake_cuda_provider(monkeypatch)
    taken.append(ks.Model.load(path).backend)
    use_stand_in(monkeypatch, VERSIONS[1])
    assert [*taken, ks.Model.load(path).backend] == ["cpu", "cuda", "tensorrt"]


def test_a_back_end_that_is_named_is_never_replaced(simulated, tmp_path, monkeypatch):
    path = exported(segmenter(), tmp_path / "model.onnx")
    with pytest.raises(ks.InputError, match=r"TensorRT cannot be imported.*pip install tensorrt"):
        ks.Model.load(path, "tensorrt")
    with pytest.raises(ks.InputError, match="install onnxruntime-gpu"):
        ks.Model.load(path, "cuda")
    use_stand_in(monkeypatch, "8.5.2")
    with pytest.raises(ks.InputError, match=r"8\.5\.2 is older than 8\.6"):
        ks.Model.load(path, "tensorrt")
    fake_cuda_provider(monkeypatch, starts=False)
    with pytest.raises(ks.KerbsightError, match="CUDA provider did not start"):
        ks.Model.load(path, "cuda")


def test_a_jetson_without_tensorrt_is_an_error(simulated, tmp_path, monkeypatch):
    path = exported(segmenter(), tmp_path / "model.onnx")
    monkeypatch.setattr("platform.release", lambda: "5.15.148-tegra")
    with pytest.raises(ks.InputError, match=r"this Jetson cannot use TensorRT.*python3-libnvinfer"):
        ks.Model.load(path)
    assert ks.Model.load(path, "cpu").backend == "cpu"
