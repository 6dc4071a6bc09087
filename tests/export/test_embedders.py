"""Embedders in batches, and hub models as embedders, against their own framework."""

import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from kerbsight_runtime.models.preset import load_preset
from onnx_models import graph, node, saved

torch, transformers = library("torch"), library("transformers")
RNG = np.random.default_rng(0)
CROPS = [RNG.integers(0, 256, (20 + 7 * n, 50 - 5 * n, 3)[: 2 + bool(n)], np.uint8) for n in range(7)]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def open_batch(path):
    nodes = [node("Conv", "images w", "stem", strides=[4, 4]), node("Flatten", "stem", "output")]
    return saved(
        graph(nodes, {"images": ("n", 3, 16, 8)}, "output", {"w": RNG.normal(size=(2, 3, 4, 4))}), path
    )


def test_a_batch_gives_what_single_images_give(tmp_path):
    source, models = open_batch(tmp_path / "source.onnx"), []
    for batch in (1, None):
        ks.export(source, tmp_path / "out.onnx", preset="osnet", batch=batch)
        models.append(ks.Model.load(tmp_path / "out.onnx"))
    single, batched = models
    assert (single.batch, batched.batch, len(batched.embed([]))) == (1, 4, 0)
    np.testing.assert_allclose(batched.embed(CROPS), [single(crop) for crop in CROPS], atol=1e-6)
    np.testing.assert_allclose(batched(CROPS[3]), single.embed(CROPS)[3], atol=1e-6)
    for preset, batch, cause in (("osnet", 8, "is fixed at"), ("yolox", 2, "only an embedder")):
        with pytest.raises(ks.InputError, match=cause):
            ks.export(tmp_path / "out.onnx", tmp_path / "again.onnx", preset=preset, batch=batch)


def test_a_hub_classifier_exports_its_features_with_its_own_normalisation(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[16], depths=[1], layer_type="basic")
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    with pytest.raises(ks.InputError, match=r"preprocessor_config\.json"):
        ks.export(f"hf:{tmp_path}", tmp_path / "out.onnx", preset="embedding")
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.1, 0.5, 0.9], "image_std": [1, 2, 3]}'
    )
    ks.export(f"hf:{tmp_path}", tmp_path / "out.onnx", preset="embedding", size=(32, 32), batch=2)
    images = RNG.integers(0, 256, (3, 32, 32, 3), np.uint8)
    pixels = torch.tensor((images[..., ::-1] / 255 - (0.1, 0.5, 0.9)) / (1, 2, 3)).float().permute(0, 3, 1, 2)
    expected = torch.nn.functional.normalize(model.resnet(pixels).pooler_output.flatten(1)).detach()
    np.testing.assert_allclose(ks.Model.load(tmp_path / "out.onnx").embed(list(images)), expected, atol=1e-5)


def test_transformers_give_their_own_image_features_at_another_size():
    from kerbsight_export.sources.hub import HubModel

    vision, pixels = SMALL | {"image_size": 16, "patch_size": 8}, torch.randn(2, 3, 32, 32)
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(**vision)).eval()
    config = transformers.CLIPConfig(vision_config=vision, text_config=SMALL, projection_dim=5)
    clip = transformers.CLIPModel(config).eval()
    for model, expected in (
        (vit, vit.vit(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 0]),
        (clip, clip.get_image_features(pixels, interpolate_pos_encoding=True).pooler_output),
    ):
        source = HubModel(model, "made-up", ()).as_embedder(load_preset("osnet"))
        np.testing.assert_allclose(
            source.run({"pixel_values": pixels.numpy()})[0], expected.detach(), atol=1e-5
        )
