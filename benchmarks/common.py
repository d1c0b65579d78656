"""What the benchmark scripts share."""

import sys
import time

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

XLMR = "FacebookAI/xlm-roberta-base"
MBERT = "google-bert/bert-base-multilingual-cased"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def timed(function, *args, **kwargs):
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def cpu_timed(function, *args, **kwargs):
    """The same in processor seconds, for long runs on a machine that is doing other things."""
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def score(model, split):
    return get_scorer(split.scoring)(model, split.test, split.y_test)


def fit_and_report(name, model, split):
    _, seconds = cpu_timed(model.fit, split.train, split.y_train)
    report(name, score=score(model, split), cpu_seconds=seconds)
    return model


def peak_mb():
    """This process's peak resident memory, on Linux."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def report(name, **figures):
    cells = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in figures.items())
    print(f"{name}:", *cells, flush=True)


def baseline():
    """Sublinear TF-IDF of character 2-5-grams and word 1-2-grams, under a linear SVM."""
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return make_pipeline(make_union(characters, words), LinearSVC(C=0.5, random_state=0))


def run(*parts):
    """Run the parts that are named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"Unknown part {unknown}. Choose from: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
