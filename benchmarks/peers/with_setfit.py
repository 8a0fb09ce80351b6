"""SetFit. It has no way to reject, so the score is the top probability, negated."""

import joblib
from sentence_transformers import SentenceTransformer

from benchmarks.peers.worker import ENCODER, one_thread, rounds

GRAPHS = {"onnx": "onnx/model_O3.onnx", "int8": "onnx/model_int8.onnx"}


def fit(folder):
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER, device="cpu")
    arguments = TrainingArguments(
        output_dir=str(folder), num_iterations=rounds(), save_strategy="no", report_to="none"
    )
    Trainer(model, arguments, Dataset.from_csv(str(folder / "train.csv"))).train()
    model.save_pretrained(str(folder / "model"))


def export(folder):
    """Optimum's best level for a CPU, as in SetFit's tutorial, and sentence-transformers' int8."""
    from sentence_transformers import (
        export_dynamic_quantized_onnx_model,
        export_optimized_onnx_model,
    )

    saved = str(folder / "model")
    body = SentenceTransformer(saved, backend="onnx")
    export_optimized_onnx_model(body, "O3", saved)
    export_dynamic_quantized_onnx_model(body, "avx512_vnni", saved, file_suffix="int8")


def load(model):
    saved = model.with_name("model")
    options = {"file_name": GRAPHS[model.name], "session_options": one_thread()}
    body = SentenceTransformer(str(saved), backend="onnx", model_kwargs=options)
    head = joblib.load(saved / "model_head.pkl")

    def predict(texts):
        found = head.predict_proba(body.encode(texts))
        return [(head.classes_[row.argmax()], -float(row.max()), False) for row in found]

    return predict
