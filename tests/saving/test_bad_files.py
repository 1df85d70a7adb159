"""Files that are damaged, and files whose checksum is right but whose contents are not."""

import copy
import pickle
import random
from functools import cache

import numpy as np
import pytest
import safetensors.numpy

import gpuboost as gb
from gpuboost.saving import container, records

from ..estimators.every import answers, every_estimator, public_state
from ..targets import on
from .samples import RELEASED, new_rows, sample

TREE, FOREST, BOOSTER = (
    "DecisionTreeRegressor",
    "RandomForestClassifier",
    "GradientBoostingClassifier",
)
N_MUTANTS = 120


@cache
def file_of(name):
    return (RELEASED / f"version-{container.VERSION}" / f"{name}.gpuboost").read_bytes()


def load(path, *parts, **options):
    path.write_bytes(b"".join(parts))
    return gb.load(path, **options)


def load_description(path, description):
    return load(path, *container.stamped(container.pack(description)))


def test_a_change_to_any_byte(path):
    data, noise = file_of(TREE), random.Random(0)
    path.write_bytes(data)
    mapped = np.memmap(path)
    for at, byte in enumerate(data):
        mapped[at] = byte ^ noise.randrange(1, 256)
        with pytest.raises(ValueError, match="altered" if at > 99 else "altered|bytes were"):
            gb.load(path)
        mapped[at] = byte


def test_a_cut_anywhere_or_trailing_bytes(path):
    data = file_of(TREE)
    for size in (*range(200), *range(200, len(data), 97), len(data) - 1):
        with pytest.raises(ValueError, match=r"model\.gpuboost.*is truncated"):
            load(path, data[:size])
    with pytest.raises(ValueError, match="has trailing bytes"):
        load(path, data, b"\n")


def test_files_of_other_kinds(path):
    tensors = safetensors.numpy.save({"weights": np.zeros(99)})
    for data in (pickle.dumps(sample(TREE)), tensors, b"a,b\n1,2\n"):
        with pytest.raises(ValueError, match="is not a gpuboost model"):
            load(path, data)


def test_a_newer_version(path):
    data = container.pack({"anything": "at all"}, version=container.VERSION + 1)
    with pytest.raises(ValueError, match=r"version \d+, which is newer.*Upgrade"):
        load(path, *container.stamped(data))


def test_a_file_over_the_limit_is_not_read(path):
    with pytest.raises(ValueError, match="over the limit, max_bytes=1,000"):
        load(path, file_of(TREE), max_bytes=1000)


def test_too_many_estimators_either_way(path, monkeypatch):
    model = load(path, file_of(FOREST))
    monkeypatch.setattr(records, "MAX_ESTIMATORS", 4)
    for use in (gb.load, model.save):
        with pytest.raises(ValueError, match="over 4 estimators, which is the limit"):
            use(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"[" * 101 + b"]" * 101, "nested more than 100 deep"),
        (b"[" * 10**6, "nested more than 100 deep"),
        (b'[{"tensor": "0"}, {"tensor": "0"}]', "malformed"),
        (b"\xff", "malformed"),
    ],
    ids=["deep", "deeper", "tensor twice", "no text"],
)
def test_descriptions_that_are_refused_unread(text, message, path):
    stamp = container.STAMP.search(file_of(TREE))[0].split(b'"')[3].decode()
    tensors = {"description": np.frombuffer(text, np.uint8), "0": np.zeros(1)}
    with pytest.raises(ValueError, match=message):
        load(path, *container.stamped(safetensors.numpy.save(tensors, {"gpuboost": stamp})))


def first_is(value):
    def change(array):
        array.flat[0] = value
        return array

    return change


def tagged(kind, **fields):
    return {"type": kind, **fields}


@pytest.mark.parametrize(
    ("name", "where", "change", "message"),
    [
        (TREE, "fitted trees feature", first_is(5), "feature must be from -1 to 4"),
        (TREE, "fitted trees feature", np.sort, "must have a parent"),
        (TREE, "fitted trees feature", first_is(-1), "one more leaf"),
        (TREE, "fitted trees feature", lambda old: old.astype(int), "feature must be int32"),
        (TREE, "fitted trees feature", lambda old: np.where(old < 0, old, 1), "only categories"),
        (TREE, "fitted trees sizes", first_is(2**62), "sizes must be from 1 to"),
        (TREE, "fitted trees sizes", first_is(2**31 - 1), r"feature must be int32\[2147483647\]"),
        (TREE, "fitted trees set_lengths", first_is(0), "set_lengths must be from 1"),
        (TREE, "fitted trees set_words", lambda old: old + (9 << 32), "only levels of its column"),
        (TREE, "fitted trees set_words", np.zeros_like, "blocks of a set must rise"),
        (TREE, "fitted leaf_values", lambda old: old[1:], "leaf_values must be"),
        (TREE, "fitted split_values", None, "split_values must be"),
        (TREE, "class", "Popen", "'Popen', which is not known"),
        (TREE, "parameters max_depth", 0, "max_depth must be"),
        (TREE, "parameters colour", 0, "unexpected keyword argument 'colour'"),
        (TREE, "parameters n_jobs", tagged("eval", items=["1"]), "'eval', which is not known"),
        (TREE, "parameters n_jobs", tagged("Fraction", items=["1e999999999"]), "malformed"),
        (TREE, "parameters n_jobs", tagged("array", dtype="O", items=[], shape=[2**40, 0]), "fit"),
        (TREE, "parameters n_jobs", tagged("array", dtype="|O8"), "dtype is not known"),
        (
            TREE,
            "parameters categorical_features",
            tagged("range", items=[0, 2**62, 1]),
            "limit",
        ),
        (
            TREE,
            "parameters random_state",
            tagged("RandomState", key=np.ones(624, np.uint32), position=10**6),
            "position must be from 0",
        ),
        (FOREST, "fitted members 0 seeds", lambda old: old[1:], "must have 2 tree"),
        (FOREST, "fitted sampling draws", 2**40, "the limit, 2,147,483,647"),
        (FOREST, "fitted classes", lambda old: old * 2, "other columns, levels, outputs"),
        (BOOSTER, "fitted baseline", lambda old: old[:1], r"baseline must be float64\[3\]"),
        (BOOSTER, "fitted loss name", "exponential", "only suitable for a binary"),
        ("BaggingClassifier", "fitted member_columns", first_is(5), "must be from 0 to 4"),
        ("AdaBoostRegressor", "fitted votes", first_is(np.nan), "votes must be from 0"),
    ],
)
def test_faults_behind_a_right_checksum(name, where, change, message, path):
    description = container.unpack(file_of(name))
    owner, (*parents, key) = description["model"], where.split()
    for parent in parents:
        owner = owner[int(parent) if parent.isdigit() else parent]
    owner[key] = change(owner[key]) if callable(change) else change
    with pytest.raises(ValueError, match=message):
        load_description(path, description)


def places_in(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        if key != "parameters":  # they would outnumber the rest, and have checks of their own
            yield node, key
            yield from places_in(node[key])


def mutate_array(array, noise):
    array = array.copy()
    if array.size and noise.random() < 0.7:
        flat, at = array.reshape(-1), noise.randrange(array.size)
        extremes = [np.nan, np.inf, -1e308, 0] if array.dtype == float else [-1, 0, 1, 2**31 - 1]
        match noise.randrange(4):
            case 0:
                flat.view(np.uint8)[noise.randrange(array.nbytes)] ^= 1 << noise.randrange(8)
            case 1:
                flat[at] = np.array(noise.choice(extremes)).astype(array.dtype)
            case _:
                other = noise.randrange(array.size)
                flat[[at, other]] = flat[[other, at]]
        return array
    reshaped = array[1:], array[:0], array[::-1], array.T, array[None], array.repeat(2, -1)
    return noise.choice([*reshaped, array.astype(np.int8), np.zeros_like(array)])


def mutate(description, noise):
    places = list(places_in(description))
    arrays = [(owner, key) for owner, key in places if isinstance(owner[key], np.ndarray)]
    owner, key = noise.choice(noise.choice([places, arrays]))
    old, (other, other_key) = owner[key], noise.choice(places)
    if isinstance(old, np.ndarray):
        owner[key] = mutate_array(old, noise)
    elif type(old) is int and noise.random() < 0.7:
        owner[key] = old + noise.choice([-1, 1])
    elif isinstance(old, list) and noise.random() < 0.7:
        owner[key] = noise.choice([old[1:], old[::-1], old + copy.deepcopy(old)])
    else:
        others = None, True, False, -1, 2**70, 0.5, "", [], {}, other[other_key]
        owner[key] = copy.deepcopy(noise.choice(others))


def mutant(name, seed):
    noise = random.Random(f"{name} {seed}")
    if seed % 4 == 0:
        data = bytearray(file_of(name))
        data[noise.randrange(100, len(data))] ^= 1 << noise.randrange(8)
        return container.stamped(bytes(data))
    description = container.unpack(file_of(name))
    for _ in range(noise.choice([1, 1, 2])):
        mutate(description, noise)
    return container.stamped(container.pack(description))


@pytest.mark.filterwarnings("ignore")
@on("cpu-2")
@every_estimator
def test_a_mutant_is_refused_or_works(target, name, path):
    n_working, rows, kinds = 0, new_rows(), load(path, file_of(name))._schema.kinds
    for seed in range(N_MUTANTS):
        parts = mutant(name, seed)
        try:
            model = load(path, *parts)
        except ValueError:
            continue
        public_state(model)
        if model._schema.names == tuple(rows) and np.array_equal(model._schema.kinds, kinds):
            assert len(answers(model, rows)["predict"]) == len(rows)
            n_working += 1
    assert N_MUTANTS / 20 < n_working < N_MUTANTS * 0.7
