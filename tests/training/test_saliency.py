import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mammojax import UserError, load_config, load_model, predict, run_study
from mammojax.config.settings import Settings
from mammojax.data.phantoms import Phantoms
from mammojax.data.views import render_views, restore_orientation, view_maps
from mammojax.models.stages import from_pixels, run_stages
from mammojax.training.losses import margin
from mammojax.training.model import build_model
from mammojax.training.saliency import evidence, saliency_stage
from tests import tiny


def test_each_orientation_is_restored():
    images = np.random.default_rng(0).random((8, 5, 5), np.float32)
    seen = np.asarray(render_views(images, view_maps([""])[0, :8], np.zeros(8, np.float32)))
    for view in range(8):
        np.testing.assert_allclose(restore_orientation(seen, view)[view], images[view], atol=1e-6)


def test_the_last_stages_map_adds_up_to_the_margin():
    job = tiny.job()
    frozen, own, pixels = (
        job.frozen_weights(),
        job.replicas[0].starting_weights(),
        job.rois.pixels,
    )
    maps = evidence(job.model, frozen, [own], pixels, stage=2, views=1)
    margins = margin(run_stages(job.model.stages, frozen | own, from_pixels(pixels)))
    np.testing.assert_allclose(maps.sum(axis=(1, 2)), margins, atol=1e-5)


def test_an_inner_stages_map_weighs_each_channel_by_a_finite_difference():
    job = tiny.job(model__freeze="C0")
    stages, weights, pixels = (
        job.model.stages,
        job.replicas[0].starting_weights(),
        job.rois.pixels[:1],
    )
    x = run_stages(stages[:2], weights, from_pixels(pixels))
    nudged = x + 1e-3 * jnp.concatenate([jnp.zeros((1, 16)), jnp.eye(16)])
    margins = np.asarray(margin(run_stages(stages[2:], weights, nudged)))
    expected = x[:, :, 0] @ (margins[1:] - margins[0]) / 1e-3 / (len(x) ** 2)
    (found,) = evidence(job.model, {}, [weights], pixels, stage=1, views=1)
    np.testing.assert_allclose(found, expected, atol=0.03 * abs(expected).max())


def test_the_map_of_a_turned_roi_is_the_turned_map():
    job = tiny.job()
    weights, image = job.replicas[0].starting_weights(), job.rois.pixels[0]
    pixels = np.stack([image, np.rot90(image)])
    plain, turned = evidence(job.model, job.frozen_weights(), [weights], pixels, 0, views=8)
    np.testing.assert_allclose(turned, np.rot90(plain), atol=1e-4 * abs(plain).max())


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [("resnet18", 64, "layer3"), ("resnet18", 128, "layer4"), ("dinov2_small", 112, "block10")],
)
def test_the_default_stage_is_the_deepest_with_a_useful_map(name, size, expected):
    model = build_model(Settings.from_keys({"model.name": name}), size)
    assert model.stages[saliency_stage(model)].name == expected
    with pytest.raises(UserError, match="Unknown stage with a map 'head'"):
        saliency_stage(model, "head")


def test_the_gallery_and_predict_show_maps(tmp_path):
    data = tiny.noise_manifest(tmp_path / "data")
    config = tiny.config(data__path=data, checkpoint__keep="all", gallery__stage="second")
    run_study(config, tmp_path / "run")
    page = (tmp_path / "run/gallery.html").read_text(encoding="utf-8")
    assert "at stage second" in page and "Grad-CAM. " in page and "Doubtful labels" in page

    command = [f"{tmp_path}/run", data, f"--out={tmp_path}/scores.csv", "--stage=first"]
    for _ in range(2):
        predict.main([*command, f"--saliency={tmp_path}/maps"])
    names = pd.read_csv(tmp_path / "scores.csv")["saliency"]
    assert sorted(names) == sorted(path.name for path in (tmp_path / "maps").iterdir())
    red, _, blue = np.asarray(Image.open(tmp_path / "maps" / names[3]), float).transpose(2, 0, 1)
    roi = np.asarray(Image.open(f"{data}/roi0003.png"))
    (heat,) = load_model(tmp_path / "run").saliency([roi], "first")
    np.testing.assert_allclose(red - blue, 0.6 * 255 * heat, atol=1)
    with pytest.raises(UserError, match="Give a new folder"):
        predict.main([*command, f"--saliency={data}"])


@pytest.mark.full
def test_on_new_phantoms_the_peak_lies_on_the_mass_unless_the_weights_are_random(tmp_path):
    phantoms, rows = Phantoms(300), range(400, 600)  # the run has the first 200 patients
    images = [phantoms.render(row, 128) for row in rows]
    x, y, radius = (
        phantoms.table.loc[rows, ["mass_x", "mass_y", "mass_radius"]].astype(float).T.values
    )

    def share_on_mass(name, changes):
        settings = {"seeds": 1, "split.kind": "holdout", "data.size": 128} | changes
        run_study(load_config("configs/quickstart.py:steps", settings), tmp_path / name)
        maps = load_model(tmp_path / name).saliency(images)
        down, across = np.divmod(maps.reshape(len(maps), -1).argmax(axis=1), 128)
        share = np.mean(np.hypot((across + 0.5) / 128 - x, (down + 0.5) / 128 - y) <= radius)
        print(f"{name}: the peak is on the mass in {share:.1%}")
        return share

    assert share_on_mass("trained", {}) > 0.5
    assert share_on_mass("random", {"model.weights": "random", "train.learning_rate": 0}) < 0.5
