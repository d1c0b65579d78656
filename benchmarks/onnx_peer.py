"""sentence-transformers' own ONNX back end, in 32 and in 8 bits, on a JSON list of texts.

It needs sentence-transformers[onnx], which pins an older transformers. So `serving.py embedder`
runs this script in another environment.
"""

import json
import statistics
import sys
import tempfile

from common import MINILM, report, timed


def report_speed(name, embed, texts):
    embed(texts[:8])
    one = statistics.median(timed(embed, [text])[1] for text in texts[:100])
    seconds = statistics.median(timed(embed, texts)[1] for _ in range(3))
    report(name, texts_a_second=len(texts) / seconds, one_text_ms=1000 * one)


if __name__ == "__main__":
    from sentence_transformers import SentenceTransformer, export_dynamic_quantized_onnx_model

    texts = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as folder:
        model = SentenceTransformer(MINILM, backend="onnx", model_kwargs={"export": True})
        report_speed("its ONNX back end", model.encode, texts)
        model.save(folder)
        export_dynamic_quantized_onnx_model(model, "avx2", folder, file_suffix="small")
        file = {"file_name": "onnx/model_small.onnx"}
        model = SentenceTransformer(folder, backend="onnx", model_kwargs=file)
        report_speed("its ONNX back end, in 8 bits", model.encode, texts)
