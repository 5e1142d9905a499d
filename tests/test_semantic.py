"""The real sentence encoder on few rows, and a tiny transformer for a few training steps."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import quorabust
from quorabust.core.errors import IntegrityError
from quorabust.core.verdicts import INTEGRITY_GATES
from quorabust.neural.encoder import Encoder, convert, unit
from quorabust.neural.network import Network, read_tokenizer

from helpers import PAIR, cli, failed_gates, pairs, save, sql, word_vectors, write

WITHOUT = """
import sys
from importlib.machinery import PathFinder
absent, find = sys.argv.pop(1), PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == absent else find(name, *rest)
from quorabust.cli.main import main
main()
"""


def without(module, *words):
    command = [sys.executable, "-c", WITHOUT, module, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


def assert_alone_and_swapped_the_same(version):
    predictor, (first, second) = quorabust.load(version=version), pairs(60, seed=5).select(PAIR)
    together = predictor.predict(first, second, explain=True)
    assert np.std(together.probs) > 0.05 and len(together.explanations) == 60
    alone = [predictor.predict(b, a).probs[0] for a, b in zip(first, second, strict=True)]
    assert alone == pytest.approx(together.probs, abs=1e-9)


@pytest.fixture
def tiny_model(folder):
    import tokenizers
    import torch
    import transformers

    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(pairs()["question1"], 300, show_progress=False)
    tokenizer.post_processor = tokenizers.processors.BertProcessing(
        *((token, tokenizer.token_to_id(token)) for token in ("[SEP]", "[CLS]"))
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=300, num_hidden_layers=1, num_labels=1, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained("tiny")
    tokenizer.save("tiny/tokenizer.json")
    return folder / "tiny"


def test_eight_bits_keep_the_vectors_and_no_text_moves_with_its_batch(encoder_model):
    quick, texts = convert(encoder_model), [*pairs(80)["question1"], "猫", "long " * 3000]
    tokenizer = read_tokenizer(encoder_model.folder, 256)
    exact = Encoder(
        Network(encoder_model.weights.read_bytes(), tokenizer, encoder_model.lineage), False
    )
    assert len(quick.network.graph) < len(exact.network.graph) / 2
    vectors = quick.encode(texts)
    assert (unit(vectors) * unit(exact.encode(texts))).sum(axis=1).min() > 0.98
    np.testing.assert_array_equal(vectors, [quick.encode([text])[0] for text in texts])


def test_embedding_is_an_ordinary_candidate(encoder_model):
    first = cli("run", save(pairs(1200)), "--candidate", "embedding")
    assert first["holdout"]["roc_auc"] > first["control"]["roc_auc"]
    assert_alone_and_swapped_the_same(1)
    (model,) = cli("show", 1)["scorer"]["pretrained"]
    assert (model["hash"], len(model["revision"])) == (encoder_model.lineage.hash, 40)
    cli("report", 1)
    assert "is not unseen" in Path("default-1.html").read_text()


def test_each_text_is_encoded_once_until_the_encoders_weights_change():
    write("quorabust.toml", f'[embedding]\nmodel = "{word_vectors()}"\n')
    cli("run", save(pairs(1200)), "--candidate", "embedding")
    assert cli("run", "pairs.csv", "--candidate", "embedding")["state"] == "no_change"
    word_vectors(seed=1)
    assert cli("run", "pairs.csv", "--candidate", "embedding")["version"] == 2

    grown = pl.concat([pairs(1200), pairs(100, seed=1)])
    second = cli("run", save(grown), "--candidate", "embedding", status=None)
    assert (
        f"encode: {len(set(pairs(100, seed=1).select(PAIR).to_numpy().ravel()))} of"
        in second.stderr
    )

    for shard in Path(".quorabust/store/cache/vectors").glob("*/*"):
        shard.write_bytes(shard.read_bytes()[::-1])
    assert cli("evaluate", 1, status=None)["gates"][3]["passed"]

    cli("export", 1, "--bundle", "model.zip")
    words = ("predict", save(pairs(20), "new.csv"), "--bundle", "model.zip", "--out", "out.csv")
    assert without("torch", *words).returncode == 0
    assert "needs the semantic extra" in without("onnxruntime", *words).stderr


@pytest.mark.slow
def test_a_missing_extra_or_model_is_named(encoder_model):
    lacking = without("onnxruntime", "run", save(pairs(1200)), "--candidate", "embedding")
    assert lacking.returncode == 1 and "needs the semantic extra" in lacking.stderr
    Path("empty").mkdir()
    write("quorabust.toml", '[embedding]\nmodel = "empty"\n')
    assert "tokenizer.json" in cli("run", "pairs.csv", "--candidate", "embedding", status=1).stderr


def test_a_fine_tuned_model_is_stacked_cascaded_and_picked_under_a_floor(tiny_model, monkeypatch):
    recipe = '[cross_encoder]\nmodel = "tiny"\nepochs = 1\nlearning_rate = 0.003\n'
    write("quorabust.toml", f'[embedding]\nmodel = "{word_vectors()}"\n{recipe}')
    for version, name in enumerate(("cross-encoder", "cascade"), start=1):
        result = cli("run", save(pairs(2000)), "--candidate", name, status=None)
        assert result["candidate"] == name and not failed_gates(result) & set(INTEGRITY_GATES)
        assert_alone_and_swapped_the_same(version)
    assert "cross-encoder is as before" in result.stderr
    stages = quorabust.load(version=2).predict(*pairs(200, seed=6).select(PAIR), explain=True)
    assert min(why.features["stages"] for why in stages.explanations) == 1
    assert (
        without("torch", "predict", "pairs.csv", "--version", 1, "--out", "o.csv").returncode == 0
    )

    monkeypatch.setenv("QUORABUST_GATES__MIN_ROWS_PER_SECOND", "1e9")
    field = ("--candidate", "cross-encoder", "--candidate", "control")
    result = cli("run", "pairs.csv", *field, status=3)
    contenders = cli("show", result["version"])["contenders"]
    assert result["candidate"] == max(contenders, key=lambda c: c["rows_per_second"])["candidate"]
    assert "min_rows_per_second" in failed_gates(result)
    assert sql("SELECT count(*) FROM trainings") == [(5,)]


def test_a_pretrained_pair_model_is_shipped_only_if_its_graph_agrees(tiny_model, monkeypatch):
    import torch
    import transformers

    from quorabust.core.settings import CrossEncoderSettings
    from quorabust.neural import export
    from quorabust.neural.pair_model import build_pair_model, pair_logits

    texts, recipe = pairs(40).select(PAIR).rows(), CrossEncoderSettings(model="tiny", epochs=0)
    network = build_pair_model(recipe, texts, np.zeros(40, bool), 0)
    model = transformers.BertForSequenceClassification.from_pretrained("tiny")
    with torch.no_grad():
        inputs = export.padded(network.tokenizer.encode_batch(texts))
        expected = model(inputs[0], inputs[1], inputs[2]).logits[:, 0].numpy()
        model.classifier.bias += 1
    assert pair_logits(network, texts) == pytest.approx(expected, abs=1e-3)

    monkeypatch.setattr(export, "_traced", lambda *_: network.graph)
    with pytest.raises(IntegrityError, match="differs from the torch model"):
        export.checked_graph(export.Plain(model), network.tokenizer, texts)
