"""Each port against an independent implementation."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from mammojax import convert_weights
from mammojax.config import default_config
from mammojax.config.papers import SAMALA_DEPTHS
from mammojax.config.trials import expand_trials
from mammojax.models.architectures import ARCHITECTURES
from mammojax.models.network import build_network, pretrained_stages
from mammojax.models.outline import count_weights, outline
from mammojax.models.weights.conversion import convert_tensors
from mammojax.training.freezing import FROZEN, freeze_depths
from mammojax.training.model import build_model
from tests.models import oracles

every_network = pytest.mark.parametrize("name", oracles.NAMES)


@every_network
def test_outputs_match_the_stored_oracle(name):
    stored = json.loads((oracles.STORED / f"{name}.json").read_text())
    tensors = oracles.random_tensors(stored["shapes"])
    weights = convert_tensors(tensors, ARCHITECTURES[name], "random tensors")
    ours = oracles.our_outputs(name, weights, oracles.images(oracles.side(name)))
    oracles.assert_matches(ours[:, :32], np.float32(stored["outputs"]))


@pytest.mark.full
@every_network
def test_outputs_match_the_live_oracle_through_a_real_file(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MAMMOJAX_CACHE", str(tmp_path))
    file, _, outputs = oracles.run_oracle(name, tmp_path)
    weights = load_file(convert_weights(name, file))
    oracles.assert_matches(
        oracles.our_outputs(name, weights, oracles.images(oracles.side(name))), outputs
    )


@pytest.mark.parametrize("size", [128, 101])
def test_googlenet_matches_onnx_runtime_on_real_weights(shared, size):
    import onnxruntime

    file = shared / "weights/googlenet-bvlc.onnx"
    grey = np.tile(oracles.images(size), (8, 1, 1))  # enough for Winograd in every block
    (logits,) = onnxruntime.InferenceSession(file).run(["logits"], {"data_0": oracles.bgr(grey)})
    ours = oracles.our_outputs("googlenet", load_file(convert_weights("googlenet", file)), grey)
    np.testing.assert_allclose(ours, logits, rtol=0, atol=1e-3)


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vgg16", "dinov2_small"])
def test_downloaded_weights_match_their_publishers_model(name):
    repository = ARCHITECTURES[name].source.location.rpartition("/")[0]
    if name == "dinov2_small":
        import transformers

        model = transformers.AutoModel.from_pretrained(repository)
    else:
        import timm

        model = timm.create_model(repository.removeprefix("timm/"), pretrained=True)
    grey = oracles.images(oracles.side(name))
    ours = oracles.our_outputs(name, load_file(convert_weights(name)), grey)
    oracles.assert_matches(ours, oracles.torch_outputs(model, grey))


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("alexnet", 56_866_848),
        ("vgg16", 134_256_320),
        ("vgg19", 139_564_736),
        ("resnet50", 23_512_128),
        ("resnet101", 42_504_256),
        ("resnet152", 58_147_904),
        ("googlenet", 10_299_840),
        ("inception_bn", 16_072_832),
    ],
)
def test_parameter_counts_of_tsochatzidis_table_1(name, printed):
    architecture = ARCHITECTURES[name]
    auxiliary = any(stage.auxiliary for stage in architecture.trunk)
    stages = build_network(architecture, dense="replace", auxiliary=auxiliary)
    if name == "inception_bn":  # the paper counts this one with ImageNet's 1000 classes

        def widened(side):
            return side and side._replace(module=side.module.clone(classes=1000))

        trunk = [replace(stage, auxiliary=widened(stage.auxiliary)) for stage in stages[:-1]]
        stages = (*trunk, pretrained_stages(architecture)[-1])
    assert count_weights(outline(stages, 224).weights) == printed


def model_at(name, depth, size=64, **model):
    config = default_config()
    config.model.update({"name": name, "freeze": depth, **model})
    return build_model(expand_trials(config)[0].settings, size)


def frozen_stages(model):
    """Checks on the way that no stage is frozen in part."""
    states = {(path.split("/")[0], label == FROZEN) for path, label in model.labels.items()}
    assert len(states) == len(model.stages)
    return [stage.name for stage in model.stages if (stage.name, True) in states]


@every_network
def test_each_depth_freezes_exactly_the_stages_up_to_it(name):
    stages = [stage.name for stage in build_network(ARCHITECTURES[name])]
    papers = ARCHITECTURES[name].depths
    for depth in freeze_depths(stages, papers):
        last = {"C0": None, "all": stages[-2]}.get(depth, papers.get(depth, depth))
        expected = stages[: stages.index(last) + 1] if last else []
        assert frozen_stages(model_at(name, depth, batch_norm=True)) == expected


def test_samalas_depths_end_where_the_paper_says():
    def last_frozen(name):
        return [(frozen_stages(model_at(name, depth)) or [""])[-1] for depth in SAMALA_DEPTHS[name]]

    blocks = [
        f"inception_{block}" for block in ("3a", "3b", "4a", "4b", "4c", "4d", "4e", "5a", "5b")
    ]
    assert last_frozen("googlenet") == ["", "stem", *blocks]
    assert last_frozen("alexnet") == ["", *(f"conv{n}" for n in range(1, 6)), "fc6", "fc7", "fc8"]
    changing = model_at("alexnet", "F8", 227).changing
    assert [changing[path] for path in changing if "kernel" in path] == [(1000, 100), (100, 2)]


@every_network
@pytest.mark.parametrize(
    "size", [75, *(pytest.param(n, marks=pytest.mark.full) for n in (65, 130))]
)
def test_odd_sizes_fit(name, size):
    assert model_at(name, "C0", size, dense="replace").outline.inputs[-1] == (2,)


def test_a_tap_pools_its_stage_and_drops_the_rest():
    model = model_at("resnet50", "all", tap="layer3")
    assert [stage.name for stage in model.stages] == ["stem", "layer1", "layer2", "layer3", "head"]
    assert model.changing["head/logits/kernel"] == (1024, 2)
