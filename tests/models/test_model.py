import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

import tuq

KEY = jax.random.key(0)
SMALL = {"backbone": tuq.MLP((16,)), "training": tuq.Training(steps=200, batch_size=16)}
MODEL = tuq.ensemble(tuq.Regression(), members=1, **SMALL)
X = np.random.default_rng(0).normal(size=(80, 2))
Y = X[:, 0] - 2 * X[:, 1]


def replaced(values, place, value):
    values = np.array(values, float)
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((replaced(X, (3, 1), np.nan), Y), r"x must be finite, but at index \[3, 1\] x = nan"),
        ((replaced(X, (0, 0), 1e300), Y), "x must be finite"),
        ((X, replaced(Y, 7, np.inf)), r"y must be finite, but at index \[7\]"),
        ((X, Y[:-1]), "the same rows"),
        ((X, Y, np.ones(3, bool)), r"mask must have shape \(80,\)"),
        ((X, Y, np.arange(80)), "mask must hold true or false"),
        ((X, Y, np.zeros(80, bool)), "at least 2 rows"),
        (([["a", "b"]] * 80, Y), "x must be an array of numbers"),
        ((X, 1e12 + Y), "y must vary enough for float32"),
        ((X, 1e25 * Y), "variance of y must be in range"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(KEY, *arguments)


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_bad_label_is_named(label):
    with pytest.raises(ValueError, match=r"from 0 to 2, but at index \[4\]"):
        tuq.bnn(tuq.Classification(3)).fit(KEY, X, replaced(np.zeros(80), 4, label))


@pytest.mark.parametrize(
    "build",
    [
        lambda: tuq.ensemble("regression"),
        lambda: tuq.ensemble(tuq.Regression(), members=0),
        lambda: tuq.Classification(1),
        lambda: tuq.Training(steps=-5),
        lambda: tuq.contnn(tuq.bnn(tuq.Regression()), tuq.inn(tuq.Regression()), bnn_weight=1.5),
        lambda: tuq.contnn(tuq.bnn(tuq.Regression()), tuq.inn(tuq.Classification(2))),
    ],
)
def test_bad_settings_are_refused(build):
    with pytest.raises(ValueError, match="must"):
        build()


def test_a_mask_is_the_same_as_deleting_the_rows():
    mask = np.arange(80) % 4 > 0
    masked, deleted = MODEL.fit(KEY, X, Y, mask), MODEL.fit(KEY, X[mask], Y[mask])
    np.testing.assert_allclose(MODEL.predict(masked, X).mean, MODEL.predict(deleted, X).mean, atol=1e-3)


def test_columns_keep_their_detail_beside_a_huge_offset():
    far = X + np.array([1.7e9, -3e12])
    shifted = MODEL.predict(MODEL.fit(KEY, far, Y), far)
    np.testing.assert_allclose(shifted.mean, MODEL.predict(MODEL.fit(KEY, X, Y), X).mean, atol=0.05)


def test_prediction_in_blocks_matches_and_checks_its_rows():
    state = MODEL.fit(KEY, X, Y)
    many = MODEL.predict(state, np.tile(X, (33, 1))[:-1])
    np.testing.assert_allclose(many.mean, np.tile(MODEL.predict(state, X).mean, 33)[:-1], atol=1e-5)
    with pytest.raises(ValueError, match=r"must end in the shape \(2,\)"):
        MODEL.predict(state, X[:, :1])


def test_an_ensemble_of_one_recovers_the_noise():
    random = np.random.default_rng(1)
    x = random.normal(size=7000)
    prediction = MODEL.predict(MODEL.fit(KEY, x, x + random.normal(0, 3, 7000)), [0.0])
    parts = tuq.decompose(prediction)
    assert parts.total[0] ** 0.5 == pytest.approx(3, rel=0.08)
    assert parts.epistemic[0] == 0


def test_divergence_gives_nan():
    wild = tuq.Training(steps=100, optimizer=optax.sgd(1e30))
    model = tuq.ensemble(tuq.Regression(), members=1, backbone=SMALL["backbone"], training=wild)
    assert np.isnan(model.predict(model.fit(KEY, X, Y), X).mean).all()


def test_several_targets_keep_their_own_units():
    y = np.column_stack([Y, 1000 * X[:, 0]]) + np.random.default_rng(1).normal(0, [0.1, 100], (80, 2))
    model = tuq.contnn(MODEL, tuq.inn(tuq.Regression(), waves=32, **SMALL))
    prediction = model.predict(model.fit(KEY, X, y), X)
    assert (np.std(prediction.mean - y, 0) < 0.2 * y.std(0)).all()
    parts = tuq.decompose(prediction)
    assert (np.array(parts.epistemic[:, 1]) > 1e3 * np.array(parts.epistemic[:, 0])).all()
    precise = prediction.precise
    expected = stats.norm.logpdf(y, precise.mean, np.sqrt(parts.aleatoric)).sum(-1)
    np.testing.assert_allclose(precise.log_prob(y), expected, rtol=1e-3, atol=1e-3)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Conv(4, (3, 3))(x))
        return nn.Dropout(0.1, deterministic=not train)(nn.relu(x)).mean((1, 2))


@pytest.mark.parametrize("kind", [tuq.bnn, tuq.inn])
def test_a_users_cnn_with_batch_norm_dropout_and_optimiser(kind):
    y = np.arange(80) % 2
    images = np.random.default_rng(2).normal(size=(80, 4, 4, 1)) + 2 * y[:, None, None, None]
    training = tuq.Training(steps=150, batch_size=16, optimizer=optax.sgd(0.1, momentum=0.9))
    model = kind(tuq.Classification(2), backbone=Normalised(), training=training)
    state = model.fit(KEY, images, y)
    mean = model.predict(state, images).mean
    assert np.mean(mean.argmax(-1) == y) > 0.95
    # In training mode, a batch of one class would be normalised to look like both.
    np.testing.assert_allclose(model.predict(state, images[y == 1]).mean, mean[y == 1], atol=1e-5)


def test_copies_and_a_wild_target_are_as_if_masked():
    x, y = np.tile(X[:40], (2, 1)), np.tile(replaced(Y[:40], 0, 1e4), 2)
    expected = MODEL.predict(MODEL.fit(KEY, X, Y, (np.arange(80) > 0) & (np.arange(80) < 40)), X).mean
    np.testing.assert_allclose(MODEL.predict(MODEL.fit(KEY, x, y), X).mean, expected, atol=1e-5)


def test_groups_keep_a_network_from_passing_memory_off_as_skill():
    random = np.random.default_rng(0)
    patients = np.arange(80) % 8
    x, y = 5 * X[patients] + random.normal(0, 0.01, (80, 2)), (-1.0) ** patients + random.normal(0, 0.01, 80)
    apart, together = (MODEL.fit(KEY, x, y, groups=groups) for groups in (None, patients.astype(str)))
    assert MODEL.predict(together, x).variances.mean() > 2 * MODEL.predict(apart, x).variances.mean()


@pytest.mark.parametrize("model", [MODEL, tuq.bayesian_linear()])
def test_a_data_frame_goes_by_its_names(model, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    tuq.save(tmp_path / "model.tuq", model, model.fit(KEY, frame, pd.Series(Y)))
    state = tuq.load(tmp_path / "model.tuq", model=model).state
    np.testing.assert_array_equal(
        model.predict(state, frame.assign(c="")[["c", "b", "a"]]).mean, model.predict(state, X).mean
    )
    with pytest.raises(ValueError, match="no column 'b'"):
        model.predict(state, frame.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match="rows in one order"):
        model.fit(KEY, frame.sort_values("a"), pd.Series(Y))


def test_a_whole_number_is_a_seed():
    np.testing.assert_array_equal(
        MODEL.predict(MODEL.fit(0, X, Y), X).mean, MODEL.predict(MODEL.fit(KEY, X, Y), X).mean
    )
    with pytest.raises(ValueError, match="key must be one key"):
        MODEL.fit(X, Y, KEY)


class Unusual(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        calls = self.variable("counts", "calls", lambda: 0)
        calls.value += 1
        x = nn.Dense(8, kernel_init=nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model")))(x)
        self.sow("losses", "size", (x**2).mean())
        return x + 0.01 * jax.random.normal(self.make_rng("noise"), x.shape) if train else x


def test_a_module_that_sows_counts_partitions_and_draws_trains_with_an_optimiser_that_needs_the_loss():
    optimizer = optax.chain(optax.adam(0.02), optax.contrib.reduce_on_plateau(patience=50))
    assert tuq.Training(optimizer=optax.MultiSteps(optimizer, 2))
    model = tuq.ensemble(tuq.Regression(), members=1, backbone=Unusual(), training=tuq.Training(300, 16, optimizer))
    assert np.std(model.predict(model.fit(KEY, X, Y), X).mean - Y) < 0.1 * Y.std()


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda: {"backbone": nn.Sequential([nn.Dense(1).bind({"params": {}})])}, "bound to weights"),
        (lambda: {"backbone": nn.Sequential([nn.Dropout(0.5, deterministic=False)])}, "draws random numbers"),
        (lambda: {"backbone": nn.Sequential([nn.BatchNorm(False)])}, "updates batch statistics"),
        (lambda: {"backbone": tuq.CNN()}, "CNN needs images"),
        (lambda: {"training": tuq.Training(optimizer=optax.adam)}, "optimizer must be one of optax's"),
        (lambda: {"training": tuq.Training(optimizer=optax.lookahead(optax.sgd(1), 5, 0.5))}, "the optimizer needs"),
    ],
)
def test_a_part_that_cannot_work_is_refused_in_one_line(parts, message):
    with pytest.raises(ValueError, match=message) as error:
        tuq.ensemble(tuq.Regression(), **parts()).fit(KEY, X, Y)
    assert "\n" not in str(error.value)
