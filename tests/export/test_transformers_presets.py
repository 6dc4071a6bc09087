"""Presets against transformers' own pre- and post-processing, on a frame that is not square."""

import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from onnx_models import fixed_model, picture

torch = library("torch")
transformers = library("transformers")
load_pretrained = library("kerbsight_export.sources.hub").load_pretrained

FRAME = picture(0, (200, 90))
SIZE = {"height": 128, "width": 256}


def processor(family, **options):
    return getattr(transformers, f"{family}ImageProcessorPil")(size=SIZE, **options)


def assert_same_input(model, theirs):
    expected = theirs(FRAME[..., ::-1].copy(), return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(
        model.prepare(FRAME)[0]["pixel_values"], expected, atol=0.03
    )  # a grey level or so


def assert_same_boxes(found, theirs):
    order = theirs["scores"].argsort(descending=True)
    assert len(order) > 5
    np.testing.assert_array_equal(found.class_ids, theirs["labels"][order])
    np.testing.assert_allclose(found.scores, theirs["scores"][order], atol=1e-4)
    np.testing.assert_allclose(
        found.xyxy, np.clip(theirs["boxes"][order].numpy(), 0, [200, 90] * 2), atol=0.01
    )


@pytest.mark.parametrize(
    ("preset", "family", "classes"),
    [("detr", "Detr", 92), ("rtdetr-transformers", "RTDetr", 80), ("rfdetr", "DeformableDetr", 91)],
)
def test_detection_transformers(preset, family, classes):
    """RF-DETR has Deformable DETR's post-processing."""
    rng = np.random.default_rng(0)
    logits = rng.normal(-8, 3, (1, 100, classes)).astype(np.float32)
    boxes = rng.uniform(0.1, 0.9, (1, 100, 4)).astype(np.float32)
    outputs = (
        {"dets": boxes, "labels": logits} if preset == "rfdetr" else {"logits": logits, "pred_boxes": boxes}
    )
    model, theirs = (
        fixed_model(preset, {"pixel_values": (1, 3, 128, 256)}, outputs, min_score=0.5),
        processor(family),
    )
    raw = transformers.utils.ModelOutput(logits=torch.tensor(logits), pred_boxes=torch.tensor(boxes))
    assert_same_input(model, theirs)
    assert_same_boxes(model(FRAME), theirs.post_process_object_detection(raw, 0.5, [(90, 200)])[0])


def test_segformer_from_a_folder(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_attention_heads": [1, 2], "sr_ratios": [4, 2]}
    steps = {"patch_sizes": [7, 3], "strides": [4, 2], "mlp_ratios": [1, 1], "num_encoder_blocks": 2}
    names = {0: "road", 1: "sidewalk", 2: "sky"}
    config = transformers.SegformerConfig(
        **sizes, **steps, decoder_hidden_size=16, id2label=names, initializer_range=0.5
    )
    network = transformers.SegformerForSemanticSegmentation(config).eval()
    network.save_pretrained(tmp_path)
    theirs = processor("Segformer", image_mean=[0.2, 0.5, 0.7], image_std=[0.5, 0.4, 0.3])
    theirs.save_pretrained(tmp_path)
    report = ks.export(f"hf:{tmp_path}", tmp_path / "out.onnx")
    assert (report["preset"], report["taken"]["mean"]) == ("segformer", [0.2, 0.5, 0.7])
    model = ks.Model.load(tmp_path / "out.onnx")
    assert_same_input(model, theirs)
    outputs = network(torch.tensor(model.prepare(FRAME)[0]["pixel_values"]))
    expected, mask = theirs.post_process_semantic_segmentation(outputs, [(90, 200)])[0].numpy(), model(FRAME)
    assert mask.class_names == ("road", "sidewalk", "sky") and len(np.unique(expected)) > 1
    assert (mask.labels != expected).mean() < 1e-3


def small_detector(family):
    if family == "RfDetr":
        layers = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 16}
        backbone = transformers.RfDetrDinov2Config(
            **layers, image_size=128, num_windows=2, out_indices=[1, 2]
        )
        sizes = {"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2, "group_detr": 1}
    else:
        stages = {"hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4, "out_indices": [2, 3, 4]}
        backbone = transformers.RTDetrResNetConfig(embedding_size=8, layer_type="basic", **stages)
        sizes = {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3, "encoder_hidden_dim": 32}
    sizes |= {"d_model": 32, "decoder_ffn_dim": 32, "decoder_layers": 2, "num_queries": 20, "num_labels": 5}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(backbone_config=backbone, **sizes)
    network = getattr(transformers, f"{family}ForObjectDetection")(config)
    for weight in network.parameters():  # as they start, all queries are alike
        weight.data += 0.1 * torch.randn_like(weight)
    return network.eval()


@pytest.mark.parametrize(
    ("family", "images"), [("RTDetrV2", "RTDetr"), ("DFine", "RTDetr"), ("RfDetr", "RfDetr")]
)
def test_a_real_graph_needs_no_option(tmp_path, family, images):
    network, theirs = small_detector(family), getattr(transformers, f"{images}ImageProcessor")(size=SIZE)
    for part in (network, theirs):
        part.save_pretrained(tmp_path)
    ks.export(f"hf:{tmp_path}", tmp_path / "out.onnx")
    model = ks.Model.load(tmp_path / "out.onnx").but(min_score=0, max_detections=10)
    assert_same_input(model, theirs)
    with torch.no_grad():
        outputs = network(torch.tensor(model.prepare(FRAME)[0]["pixel_values"]))
    found = model(FRAME)
    least = float(found.scores[-1]) - 1e-5
    assert_same_boxes(found, theirs.post_process_object_detection(outputs, least, [(90, 200)])[0])


def test_pidnet_aligns_corners_as_torch_does():
    logits = np.random.default_rng(0).normal(size=(1, 19, 8, 24)).astype(np.float32)
    expected = torch.nn.functional.interpolate(
        torch.tensor(logits), (64, 192), mode="bilinear", align_corners=True
    )
    labels = fixed_model("pidnet", {"x": (1, 3, 64, 192)}, {"y": logits})(picture(0, (192, 64))).labels
    assert (labels != expected[0].argmax(0).numpy()).mean() < 0.03  # OpenCV 4 warps in 32nds of a pixel


def test_detr_from_the_hub_needs_no_timm(data):
    """Its weights are renamed for transformers' own ResNet. With a wrong name it would find nothing."""
    image = cv2.imread(str(data / "kitti2015/image_2/000006_10.png"))[:, 300:900, ::-1].copy()
    network, theirs = (
        load_pretrained("facebook/detr-resnet-50"),
        transformers.DetrImageProcessorPil(do_resize=False),
    )
    with torch.no_grad():
        found = theirs.post_process_object_detection(network(**theirs(image, return_tensors="pt")), 0.95)[0]
    assert [network.config.id2label[i] for i in found["labels"].tolist()].count("car") >= 2


def test_a_repositorys_own_code_does_not_run(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}')
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ks.InputError, match="cannot be loaded"):
        ks.export(f"hf:{tmp_path}", tmp_path / "out.onnx", preset="detr")
    assert not (tmp_path / "ran").exists()
