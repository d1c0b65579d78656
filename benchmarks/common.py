"""What the benchmark scripts share."""

import sys
import time

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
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


def tfidf():
    """Sublinear TF-IDF of character 2-5-grams and word 1-2-grams."""
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_union(characters, TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True))


def one_svm():
    """A single fit of the baseline, which is what speed is measured against."""
    return make_pipeline(tfidf(), LinearSVC(C=0.5, class_weight="balanced", random_state=0))


def baseline(scoring="f1_macro"):
    """The SVM as a careful user would tune it: balanced class weights, and C by five folds."""
    svm = LinearSVC(class_weight="balanced", tol=0.01, random_state=0)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(
        svm, {"C": [0.05, 0.1, 0.25, 0.5, 1]}, scoring=scoring, cv=folds, n_jobs=2
    )
    return make_pipeline(tfidf(), search)


def run(*parts):
    """Run the parts that are named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"Unknown part {unknown}. Choose from: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
