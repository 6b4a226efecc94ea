"""Text tables: dialects, and the roles of rows and columns."""

import leakgauge as lg
import numpy as np
import pytest

RNG = np.random.default_rng(3)
TRACES = RNG.integers(-2500, 2500, (30, 6)) / 100
LABELS = RNG.integers(0, 2, 30)
BLOCKS = RNG.integers(0, 256, (2, 30, 16), np.uint8)
SAMPLE_HEADINGS = [f"s{i}" for i in range(6)]


@pytest.fixture(name="write_table")
def create_table_writer(tmp_path):
    def write_table(rows, separator=",", name="t.csv"):
        lines = [separator.join(map(str, row)) for row in rows]
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write_table


def read_capture(*inputs, **options):
    return lg.preprocess(*inputs, stages="none", **options)


@pytest.mark.parametrize("seed", range(60))
def test_random_dialect_gives_the_same_table(tmp_path, seed):
    rng = np.random.default_rng(seed)
    separator, ending = (
        rng.choice([",", ";", "\t", " ", "|", ", "]),
        rng.choice(["\n", "\r\n", "\r"]),
    )
    is_quoted = separator != ", " and rng.random() < 0.3
    mark = (
        rng.choice([".", ","]) if is_quoted or ("," not in separator and separator != " ") else "."
    )
    mark = "." if separator == "|" and not is_quoted else mark
    change_case = rng.choice([str.lower, str.upper, str.title])
    index = rng.choice(["index", "trace_id", "idx", None])
    rows = [[index, "label", "plaintext", *SAMPLE_HEADINGS]]
    for number, (label, block, trace) in enumerate(zip(LABELS, BLOCKS[0], TRACES, strict=True)):
        samples = [f"{value:.2f}".replace(".", mark) for value in trace]
        rows.append([str(number), ["fixed", "random"][label], bytes(block).hex(), *samples])
    quote = '"' * is_quoted
    lines = [
        separator.join(quote + change_case(cell) + quote for cell in row[index is None :])
        for row in rows
    ]
    lines.insert(rng.integers(1, 30), rng.choice(["", separator.strip() * 3]))
    title = rng.choice(["", "\ufeff", f"Run 7 of the bench{ending}{ending}", f"# exported{ending}"])
    (tmp_path / "t.csv").write_bytes((title + ending.join(lines)).encode())
    capture = read_capture(tmp_path / "t.csv")
    assert np.array_equal(capture.traces, TRACES)
    assert np.array_equal(capture.labels[:, 0], LABELS)
    assert np.array_equal(capture.plaintext, BLOCKS[0])


@pytest.mark.parametrize("headings", [SAMPLE_HEADINGS, list("uvwxyz")])
def test_column_named_by_option_is_no_sample(write_table, headings):
    path = write_table([[*headings, "flag"], *np.column_stack([TRACES, LABELS])])
    capture = read_capture(path, labels=f"{path}:flag")
    assert np.array_equal(capture.traces, TRACES)
    assert np.array_equal(capture.labels[:, 0], LABELS)


def test_byte_columns_are_the_plaintext(write_table):
    headings = [*SAMPLE_HEADINGS, *(f"plaintext_byte_{i}" for i in range(16))]
    capture = read_capture(write_table([headings, *np.hstack([TRACES, BLOCKS[0]])]))
    assert np.array_equal(capture.traces, TRACES)
    assert np.array_equal(capture.plaintext, BLOCKS[0])


def test_columns_without_a_named_role_are_reported(write_table):
    rows = [[i, *trace, 21 + i % 3] for i, trace in enumerate(TRACES)]
    result = lg.info(write_table([["n", *SAMPLE_HEADINGS, "celsius"], *rows]))
    assert result.samples == 6
    assert '("n") counts the rows' in result.warnings[0]
    assert '("celsius") is not numbered' in result.warnings[1]
    rows = [[bytes(p).hex(), bytes(c).hex(), *x] for p, c, x in zip(*BLOCKS, TRACES, strict=True)]
    assert np.array_equal(read_capture(write_table(rows)).ciphertext, BLOCKS[1])
    assert "read as the ciphertext" in lg.info(write_table(rows)).warnings[1]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,03", "0,9", "12"], {}, [1.03, 0.9, 12]),
        (["1,13", "0,98"], {"decimal": "comma"}, [1.13, 0.98]),
        (['"1,030"', "980", '"12,000"'], {}, [1030, 980, 12000]),
        (['"1,030.5"', '"2,000"'], {}, [1030.5, 2000]),
        (['"1.030,5"', '"2.000"'], {}, [1030.5, 2000]),
        (['"1,030"', '"0,980"'], {}, [1.03, 0.98]),
        (['"1,125"', "2"], {"decimal": "comma"}, [1.125, 2]),
        (['"1 030,5"', '"2\u00a0000"'], {}, [1030.5, 2000]),
        (["1.030", "980"], {"decimal": "comma"}, [1030, 980]),
        (['"1,125"', "2"], {"decimal": "point"}, [1125, 2]),
    ],
)
def test_decimal_and_thousands_marks(write_table, cells, options, values):
    capture = read_capture(write_table([[cell] for cell in cells * 3]), **options)
    assert capture.traces[:, 0].tolist() == values * 3


def test_ambiguous_comma_is_refused(write_table):
    with pytest.raises(ValueError, match="decimal comma or a thousands separator; pass --decimal"):
        lg.info(write_table([['"1,125"'], ["2"], ["3"]]))
    with pytest.raises(ValueError, match="decimal point or a thousands separator; pass --decimal"):
        lg.info(write_table([["1.030"], ["980"], ["990"]]))
    with pytest.raises(ValueError, match=r"line 301, column 2 .*--decimal"):
        lg.info(write_table([["a", 980]] * 300 + [["b", '"1,030"']]))


def test_missing_value_on_first_line_is_an_error(write_table):
    with pytest.raises(ValueError, match='line 1, column 2 holds "n/a"'):
        lg.info(write_table([["fixed", "n/a"], ["random", 3], ["fixed", 4], ["fixed", 9]]))


@pytest.mark.parametrize("cell", ["about 7", "", "\uff17"])
def test_damaged_first_row_is_not_taken_for_units(write_table, cell):
    rows = [["fixed", 3], ["random", 4]] * 3
    with pytest.raises(ValueError, match="line 2"):
        lg.info(write_table([["label", "cycles"], ["random", cell], *rows]))
    assert lg.info(write_table([["label", "cycles"], ["-", "-"], *rows])).traces_used == 6


def test_numbered_heading_is_skipped_or_named_in_the_error(write_table):
    integers = (100 * TRACES).round().astype(int)
    path = write_table([range(6), *integers])
    assert np.array_equal(read_capture(path, labels=LABELS).traces, integers)
    with pytest.raises(ValueError, match=r"line 1 .* pass --header no") as refusal:
        lg.info(path, labels=np.arange(31) % 2)
    assert "--first" not in str(refusal.value)
    assert lg.info(path, labels=np.arange(31) % 2, header="no").traces_used == 31
    labels = write_table([[0], *LABELS[:, None]], name="l.csv")
    with pytest.raises(ValueError, match=r"line 1 .* pass --header yes"):
        lg.info(TRACES, labels=labels)
    assert np.array_equal(read_capture(TRACES, labels=labels, header="yes").labels[:, 0], LABELS)


@pytest.mark.parametrize("cell", ["", '""', "# lost"])
def test_missing_label_is_named_without_advising_first(write_table, cell):
    rows = [["label"], *LABELS[:, None]]
    rows[9] = [cell]
    with pytest.raises(ValueError, match="line 10") as refusal:
        lg.info(TRACES, labels=write_table(rows))
    assert "--first" not in str(refusal.value)


def test_third_label_name_is_named_in_the_error(write_table):
    rows = [[name, value] for value, name in enumerate(["fixed", "random"] * 4 + ["fixed."])]
    with pytest.raises(ValueError, match=r't\.csv.*"fixed\." is 2'):
        lg.detect(write_table(rows), test="t")


@pytest.mark.parametrize(("start", "step"), [(0.01, 2e-8), (0.01, 1.5e-7), (-1e-7, 1e-9)])
def test_rounded_times_are_a_time_axis(write_table, start, step):
    volts = RNG.normal(size=(400, 2)).round(3)
    path = write_table([[f"{start + i * step:g}", *row] for i, row in enumerate(volts)])
    assert np.array_equal(read_capture(path, channel="column3").traces, volts[None, :, 1])
    with pytest.raises(ValueError, match="cannot tell which array"):
        lg.info(path)


def test_plaintext_file_of_characters_or_pairs(write_table):
    text = RNG.choice(list(b"klmnopqrs ,;"), (30, 16)).astype(np.uint8)
    path = write_table([[bytes(row).decode()] for row in text])
    assert np.array_equal(read_capture(TRACES, plaintext=path).plaintext, text)
    path = write_table([[bytes(row).hex(" ")] for row in np.hstack(BLOCKS)])
    assert read_capture(TRACES, plaintext=path).plaintext.shape == (30, 32)
    result, expected = (
        lg.attack(TRACES, target="last-round", budget=0, **texts)
        for texts in ({"plaintext": path}, {"ciphertext": BLOCKS[1]})
    )
    assert np.array_equal(result.scores, expected.scores)


def test_long_line_is_read_and_oversized_line_is_refused(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(("1.5" + " " * 5_000_000 + ",2\n") * 2)
    assert read_capture(path).traces.tolist() == [[1.5, 2]] * 2
    with path.open("w") as file:
        file.write("1," * 20_000)
        file.truncate(300 << 20)
    with pytest.raises(ValueError, match="line 1 is over 256 MB long"):
        lg.info(path)
