"""However a column beside the text is written, it gives the clean result or an error."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import Topics

import stackensemble as se
from stackensemble.combining.meta_learner import MetaLearner
from stackensemble.features.side_columns import encode_side_columns, fit_side_columns

N = 600
_random = np.random.default_rng(0)
PRICES = pd.Series(_random.integers(100, 500_000, N) / 100)
DAYS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(_random.integers(700, size=N), "D"))
TIMES = DAYS + pd.to_timedelta(_random.integers(24 * 60, size=N), "min")
TOKYO = TIMES.dt.tz_localize("Asia/Tokyo")
EPOCH = (TIMES - pd.Timestamp(0)).dt.total_seconds().astype(int)
FLAGS = pd.Series(_random.random(N) < 0.5)
CODES = pd.Series(_random.integers(2100, 2130, N))


def levels(column, new=None):
    """The level of each new row in each view, after a fit on the column."""
    views = fit_side_columns(pd.DataFrame({"c": column}), ["c"])
    return encode_side_columns(pd.DataFrame({"c": column if new is None else new}), views)


def assert_same_partition(first, second):
    assert pd.factorize(first)[0].tolist() == pd.factorize(second)[0].tolist()


def european(price):
    return f"{price:,.2f}".translate(str.maketrans(",.", ".,"))


def with_cell(column, cell):
    return column.astype(object).mask(column.index == 3, cell)


@pytest.mark.parametrize(
    "write",
    [
        *(f.format for f in ["{:,.2f}", "${:,.2f}", "{:.2f}%", "{} kg", "Rs. {:,.2f}", "USD {}"]),
        *(f.format for f in ["R$ {}", "${}/mo", "Rs.{}", "{}°C", "{} km/h", "{} m²", "~{}"]),
        " {:.6e} ".format,
        european,
        lambda price: f"{european(price)}\xa0€",
        lambda price: european(price).replace(".", "\xa0"),
        lambda price: f"{price:,.2f}".replace(",", "'"),
        lambda price: f"{price}".translate(str.maketrans("0123456789.", "٠١٢٣٤٥٦٧٨٩٫")),
        lambda price: f"{price}".translate(str.maketrans("0123456789.", "０１２３４５６７８９．")),
    ],
)
def test_written_numbers(write):
    written = PRICES.map(write)
    np.testing.assert_array_equal(levels(written), levels(PRICES))
    np.testing.assert_array_equal(levels(written, PRICES), levels(PRICES))
    np.testing.assert_array_equal(levels(written, written[:1]), levels(PRICES)[:1])


@pytest.mark.parametrize("word", ["tbc", "n/a", "-", "unknown", " "])
@pytest.mark.parametrize("column", [PRICES, DAYS], ids=["prices", "dates"])
def test_one_word_in_a_column_is_a_missing_cell(column, word):
    untidy, missing = with_cell(column.astype(str), word), column.mask(column.index == 3)
    np.testing.assert_array_equal(levels(untidy), levels(missing))
    np.testing.assert_array_equal(levels(column, untidy), levels(column, missing))


@pytest.mark.parametrize(
    "form",
    [
        "%d %b %Y",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%Y%m%d",
        "%a %d/%m/%Y",
        "%Y. %m. %d.",
        "%d.%m.%Y 00:00 Uhr",
    ],
)
def test_written_dates(form):
    written = DAYS.dt.strftime(form)
    np.testing.assert_array_equal(levels(written), levels(DAYS))
    np.testing.assert_array_equal(levels(written, DAYS), levels(DAYS))
    doubtful = written[DAYS.dt.day <= 12]  # The order of day and month was settled in fit.
    np.testing.assert_array_equal(levels(written, doubtful), levels(DAYS)[doubtful.index])


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p", None])
def test_times_of_day(form):
    written = TIMES.dt.strftime(form) if form else TIMES.dt.time
    np.testing.assert_array_equal(levels(written), levels((TIMES - DAYS).dt.total_seconds()))


@pytest.mark.parametrize(
    ("column", "respelt"),
    [
        (FLAGS, FLAGS.map({True: "TRUE", False: "FALSE"})),
        (FLAGS, FLAGS.map({True: "yes", False: "no"})),
        (FLAGS, FLAGS.astype(float)),
        (CODES, CODES.astype(float).astype(str)),
        (CODES, CODES.map("0{}".format)),
        (CODES + 4 * 10**18, (CODES + 4 * 10**18).astype(str)),
        (EPOCH, TIMES),
        (CODES - 2100 + 10**18, (CODES - 2100 + 10**18).astype(str)),
        (DAYS, DAYS.astype(str).astype("category")),
        (TOKYO, TOKYO.dt.strftime("%a %b %d %Y %H:%M:%S GMT%z (Japan Standard Time)")),
        (TOKYO, TOKYO.astype(str)),
        (TOKYO, TOKYO.dt.tz_convert("UTC")),
    ],
)
def test_another_spelling_at_predict(column, respelt):
    for first, second in [(column, respelt), (respelt, column)]:
        np.testing.assert_array_equal(levels(first, second), levels(first))
        assert len(np.unique(levels(first)[:, 0])) >= min(30, column.nunique())


def test_times_with_a_zone_keep_their_local_weekday():
    for column in (TOKYO, TOKYO.astype(str)):
        assert_same_partition(levels(column)[:, 2], TIMES.dt.day_of_week)


@pytest.mark.parametrize(
    ("column", "new", "cell"),
    [
        (TIMES, TOKYO, "2025"),
        (TOKYO, TIMES, "2025"),
        (DAYS[DAYS.dt.day <= 12].dt.strftime("%d/%m/%Y"), None, r"\d\d/\d\d/202"),
        (DAYS.dt.strftime("%d/%m/%Y"), ["05/31/2024"], "05/31/2024"),
        (TOKYO.dt.tz_convert("America/New_York").astype(str), ["2024-05-01T12:00Z"], "05-01"),
        (TIMES.dt.strftime("%H:%M %d/%m/%Y"), None, "/202"),
        (TIMES.dt.strftime("%d.%m.%Y %H.%M"), None, "202"),
        (PRICES, ["1,234"], "1,234"),
        (PRICES.map(european), ["12.50"], "12.50"),
        (with_cell(PRICES.map("${}".format), "€5"), None, "€5"),
        (DAYS.dt.strftime("%d de enero de %Y"), None, "enero"),
    ],
)
def test_what_is_ambiguous_names_the_column_and_a_cell(column, new, cell):
    with pytest.raises(ValueError, match=f"column 'c' cannot be read.*{cell}"):
        levels(column, new)


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"},
        {"sep": "\t", "date_format": "%m/%d/%Y", "encoding": "utf-16"},
    ],
)
def test_a_table_saved_in_another_locale(options):
    table, file = pd.DataFrame({"price": PRICES, "día": DAYS, "paid": FLAGS}), io.BytesIO()
    table.to_csv(file, index=False, **options)
    file.seek(0)
    loaded = pd.read_csv(file, sep=options["sep"], encoding=options["encoding"])
    for name in table:
        np.testing.assert_array_equal(levels(loaded[name]), levels(table[name]))


def test_a_large_batch_of_unseen_categories_warns():
    shops = CODES.map("shop-{}".format)
    levels(shops, ["new"] * 5)
    with pytest.warns(UserWarning, match="No cell of the column 'c'.*'store-"):
        levels(shops, CODES.map("store-{}".format))


def test_an_arrow_table_is_told_what_to_pass():
    with pytest.raises(ValueError, match=r"pyarrow Table.*to_pandas"):
        se.make_ensemble(columns="text").fit(pa.table({"text": ["a", "b"]}), [0, 1])


def fitted(texts, column, labels):
    model = se.make_ensemble(columns="text", features="c", mtc="drop", fasttext="drop")
    return pickle.loads(pickle.dumps(model.fit(pd.DataFrame({"text": texts, "c": column}), labels)))


@pytest.mark.filterwarnings("ignore:.*looks like an id")
@pytest.mark.parametrize(
    "column",
    [
        np.where(np.arange(2 * N) % 100 == 7, np.nan, np.arange(2 * N)),
        np.cumsum(np.arange(2 * N) % 20 > 0),
        np.cumsum(_random.integers(1, 9, 2 * N)),
        pd.date_range("2024-01-01", periods=2 * N, freq="7h"),
    ],
    ids=["ids with gaps", "repeated ids", "sparse ids", "timestamps"],
)
def test_beyond_its_range_a_column_does_no_harm(column):
    topics = Topics(4, 0)
    (texts, labels), (new, truth) = topics.sample([N // 4] * 4), topics.sample([N // 4] * 4)
    texts, labels = np.array(texts)[labels.argsort()], np.sort(labels)
    model = fitted(texts, column[:N], labels)
    score = model.score(pd.DataFrame({"text": new, "c": column[N:]}), truth)
    assert (
        score
        > fitted(texts, 0.5, labels).score(pd.DataFrame({"text": new, "c": 0.5}), truth) - 0.01
    )
    assert model[-1].leaderboard().score["stack"] == pytest.approx(score, abs=0.05)


def test_a_table_that_is_sorted_by_price_still_learns_the_price():
    prices = np.random.default_rng(0).choice(2_000, N + 200, replace=False)
    texts, train, new = Topics(2, 0).words(N), np.sort(prices[:N]), prices[N:]
    model = fitted(texts, train, train > 750)
    assert model.score(pd.DataFrame({"text": "new", "c": new}), new > 750) > 0.97


@pytest.mark.parametrize("order", [np.asarray, np.sort], ids=["shuffled", "in order"])
@pytest.mark.parametrize(("n_rows", "n_train"), [(40, 30), (N, N * 4 // 5), (N, N // 2)])
def test_row_numbers_leak_nothing_into_a_random_split(n_rows, n_train, order):
    texts, labels = np.array(Topics(2, 0).words(n_rows)), np.arange(n_rows) >= n_rows / 2
    train, test = np.split(np.random.default_rng(0).permutation(n_rows), [n_train])
    train, new = order(train), pd.DataFrame({"text": texts[test], "c": test})
    with pytest.warns(UserWarning, match="'c' looks like an id"):
        model = fitted(texts[train], train, labels[train])
    np.testing.assert_array_equal(model.predict_proba(new), model.predict_proba(new.assign(c=0)))


@pytest.mark.parametrize("n_rows", [10, 30, 60, 200])
def test_measurements_that_seldom_repeat_by_chance_are_kept(n_rows):
    generator = np.random.default_rng(0)
    spans = np.geomspace(2, 20 * n_rows, 200).astype(int)
    table = pd.DataFrame({n: generator.integers(span, size=n_rows) for n, span in enumerate(spans)})
    assert {view.name for view in fit_side_columns(table, list(table))} == set(table)


@pytest.mark.parametrize(
    "name", ["Declined 400{}", "Marketing 202{}", "1{} Pro 2021", "Junior 1-{} yrs"]
)
def test_categories_that_look_a_little_like_dates(name):
    assert_same_partition(levels((CODES % 3).map(name.format))[:, 0], CODES % 3)


def test_amounts_that_repeat_or_are_mostly_zero_are_no_ids():
    for column in (
        PRICES // 10,
        PRICES // 1,
        PRICES.where(CODES < 2108, 0).where(FLAGS | (CODES < 2106), 0),
    ):
        assert levels(column, [10**6])[0, 0] == levels(column)[:, 0].max()


def test_a_column_beyond_its_range_does_not_switch_off_the_others():
    table = pd.DataFrame({"text": "a", "price": (PRICES * 100).astype(int), "id": np.arange(N) * 3})
    table = table.assign(text=Topics(2, 0).words(N), views=EPOCH // 60)
    model = se.make_ensemble(columns="text", features=["price", "id", "views"], mtc="drop")
    model.fit(table, PRICES > 2500)
    assert model.score(table.assign(text="new", id=10**6, views=None), PRICES > 2500) > 0.95


def test_a_row_beyond_two_columns_goes_to_the_combiner_without_both(spy):
    topics, labels = Topics(2, 0), np.arange(N) // 100 % 2
    frame = pd.DataFrame({"text": list(map(topics.text, labels))})
    for name, delay in {"opened": 0, "closed": np.arange(N) % 9}.items():
        frame[name] = pd.Timestamp("2020-01-01") + pd.to_timedelta(10 * np.arange(N) + delay, "h")
    model = se.make_ensemble(columns="text", features=["opened", "closed"]).fit(frame, labels)
    calls, later = spy(MetaLearner, "_logits"), pd.Timestamp("2030-01-01")
    model.predict(frame[:5].assign(opened=later, closed=later))
    ((_, branch, *_),) = calls
    columns = model[-1]._params_.side_columns
    assert [columns[number].name for number in branch.omitted] == ["opened", "closed"]
