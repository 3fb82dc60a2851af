import dataclasses
import json
import runpy
import zipfile
from pathlib import Path

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tuq
from tuq.saving import archive

RELEASED = Path(__file__).parent / "released"
X = np.random.default_rng(0).normal(size=(40, 2))
Y = (X[:, 0] > 0).astype(int)
REGRESSION, CLASSES = tuq.Regression(), tuq.Classification(3)
SMALL = {"backbone": tuq.MLP((4,), activation=nn.tanh), "training": tuq.Training(steps=50)}
MODELS = {
    "ensemble": tuq.ensemble(REGRESSION, members=2),
    "langevin": tuq.bnn(CLASSES, backbone=CLASSES.backbone),
    "nuts": tuq.bnn(CLASSES, inference="nuts", **SMALL),
    "covering": tuq.inn(REGRESSION, design="covering"),
    "contnn": tuq.contnn(tuq.bnn(CLASSES, **SMALL), tuq.inn(CLASSES, waves=4, **SMALL), jnp.array(0.25)),
    "crednn": tuq.crednn(CLASSES, **SMALL),
    "rsnn": tuq.rsnn(CLASSES, [{0, 1}], **SMALL),
}


class Normalised(nn.Module):
    width: int = 4
    gain: float = 1.0

    @nn.compact
    def __call__(self, x, train=False):
        return self.gain * nn.tanh(nn.BatchNorm(not train, momentum=0.5)(nn.Dense(self.width)(x) + 3))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    training = tuq.Training(steps=50, optimizer=optax.sgd(0.1))
    model = tuq.ensemble(tuq.Classification(2), members=1, backbone=Normalised(), training=training)
    state, path = model.fit(jax.random.key(0), X, Y), tmp_path_factory.mktemp("own") / "model.tuq"
    tuq.save(path, model, state)
    return path, model, state


@pytest.fixture
def plain(tmp_path):
    tuq.save(tmp_path / "plain.tuq", MODELS["ensemble"], {"weights": np.arange(500.0)})
    return tmp_path / "plain.tuq"


def rewrite(path, change):
    header, arrays = archive.read_archive(path)
    archive.write_archive(path, json.loads(change(json.dumps(header))), arrays)


@pytest.mark.parametrize("name", MODELS)
def test_settings_and_states_come_back_whole(name, tmp_path):
    model, random = MODELS[name], np.random.default_rng(0)
    shapes = jax.eval_shape(lambda key: model.fit(key, X, Y), jax.random.key(0))
    state = jax.tree.map(lambda leaf: np.asarray(random.uniform(0, 9, leaf.shape), leaf.dtype), shapes)
    tuq.save(tmp_path / "model.tuq", model, state)
    saved = tuq.load(tmp_path / "model.tuq")
    assert saved.model == model
    chex.assert_trees_all_equal(saved.state, state, strict=True)
    assert b"tuq." not in zipfile.ZipFile(tmp_path / "model.tuq").read("header.json")


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.tuq")), ids=lambda path: path.stem)
def test_released_files_predict_as_they_did(path):
    saved = tuq.load(path, model=tuq.bayesian_linear() if path.stem.startswith("linear") else None)
    found = runpy.run_path(RELEASED / "generate.py")["summarise"](*saved)
    np.testing.assert_allclose(found, np.loadtxt(path.with_suffix(".txt")), rtol=2e-4, atol=1e-6)


def test_a_later_default_backbone_leaves_saved_models_alone(plain, monkeypatch):
    before = tuq.Regression.backbone
    monkeypatch.setattr(tuq.Regression, "backbone", tuq.MLP((3,)))
    assert tuq.load(plain).model.backbone == before


def test_own_backbone_and_batch_statistics(own):
    path, model, state = own
    for saved in (tuq.load(path, backbone=Normalised()), tuq.load(path, model=model)):
        np.testing.assert_array_equal(saved.model.predict(saved.state, X).mean, model.predict(state, X).mean)
    assert saved.model == model
    assert np.min(saved.state.learned.variables["batch_stats"]["backbone"]["BatchNorm_0"]["mean"]) > 1


def test_own_parts_must_be_handed_back_and_match(own):
    path, model, _ = own
    with pytest.raises(ValueError, match=r"your own backbone \(Normalised\).*backbone="):
        tuq.load(path)
    for other in (Normalised(width=5), Normalised(gain=2.0), tuq.MLP((4,))):
        with pytest.raises(ValueError, match="backbone does not match"):
            tuq.load(path, backbone=other)
    with pytest.raises(ValueError, match="does not match"):
        tuq.load(path, model=dataclasses.replace(model, members=2))
    with pytest.raises(ValueError, match=r"your own optimizer.*model="):
        tuq.load(path, backbone=Normalised()).model.fit(jax.random.key(0), X, Y)


def test_own_pair_of_functions_and_unusual_arrays(tmp_path):
    pair = (lambda key, x, y, mask: None, lambda state, x: None)
    state = {"half": jnp.array([1.5], jnp.bfloat16), "time": [np.float64(1.7e9 + 0.25), None, (2, "a")]}
    tuq.save(tmp_path / "own.tuq", pair, state)
    saved = tuq.load(tmp_path / "own.tuq", model=pair)
    assert (saved.model, saved.state, saved.state["half"].dtype) == (pair, state, jnp.bfloat16)
    with pytest.raises(ValueError, match=r"your own model.*model="):
        tuq.load(tmp_path / "own.tuq")


def test_a_failed_save_leaves_the_earlier_file(plain):
    before = plain.read_bytes()
    for state in ({"labels": np.array([object()])}, {1, 2}, jax.random.key(0)):
        with pytest.raises(ValueError, match="a state must be made of arrays"):
            tuq.save(plain, MODELS["ensemble"], state)
    assert plain.read_bytes() == before
    assert list(plain.parent.iterdir()) == [plain]


def test_truncated_or_altered_files(plain):
    whole = plain.read_bytes()
    middle = len(whole) // 2
    for content in [*(whole[:end] for end in range(2, len(whole), 97)), whole[:middle] + b"?" + whole[middle + 1 :]]:
        plain.write_bytes(content)
        with pytest.raises(ValueError, match="cut short or damaged"):
            tuq.load(plain)


def test_other_files(tmp_path):
    np.savez(tmp_path / "other.npz", a=[1])
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a model that tuq saved"):
            tuq.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"format": {archive.FORMAT}', '"format": 99', "format 99.*upgrade tuq"),
        ('"class": "ensemble"', '"class": "fractions:Fraction"', "does not know"),
        ('"members"', '"novelty"', "from a newer tuq"),
    ],
)
def test_files_from_a_newer_version(plain, old, new, message):
    rewrite(plain, lambda text: text.replace(old, new))
    with pytest.raises(ValueError, match=message):
        tuq.load(plain)
