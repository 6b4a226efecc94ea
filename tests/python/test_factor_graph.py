"""Belief propagation against brute force, and against a reference for loopy graphs."""

import pickle
from itertools import product

import leakgauge as lg
import numpy as np
import pytest
from aes import HW, SBOX
from program import run_expecting_error, run_json
from scipy.special import log_softmax, softmax

MASKED_SBOX = """
    NC 256  # bytes
    TABLE sbox
    VAR SINGLE k
    PUB MULTI p
    VAR MULTI x
    VAR MULTI y
    VAR MULTI y0
    VAR MULTI y1
    PROPERTY x = k ^ p
    PROPERTY lookup: y = sbox[x]
    PROPERTY y = y0 ^ y1
"""


def create_graph(value_count, declarations, properties, table):
    """`declarations` maps a name to "VAR SINGLE", "PUB MULTI" and so on."""
    lines = [f"PROPERTY {text}" for text in properties] + [f"NC {value_count}"]
    lines += [f"{kind} {name}" for name, kind in declarations.items()]
    return lg.FactorGraph("\n".join([*lines, f"TABLE t = {table.tolist()}"]))


def create_factor(text, value_count, table, public):
    """Return the unknown variables of a property, and its indicator over their values."""
    names = [name for name in sorted(set(text)) if name.isalpha() and name not in ("t", *public)]
    values = dict(zip(names, np.indices([value_count] * len(names)), strict=True)) | public
    result, expression = text.replace("!", "~").split(" = ")
    return names, values[result] == eval(expression, {"t": table}, values) % value_count


def unroll_graph(value_count, declarations, properties, table, evidence, public, trace_count):
    """Return each node's prior and the factors. A node is a name with its trace, or with None."""

    def get_node(name, trace):
        return name, trace if "MULTI" in declarations[name] else None

    priors, factors = {}, []
    for name, trace in product(declarations.keys() - public.keys(), range(trace_count)):
        logs = np.broadcast_to(evidence.get(name, 0.0), (trace_count, value_count))
        priors[get_node(name, trace)] = softmax(logs[trace])
    for text in properties:
        is_multi = any("MULTI" in declarations.get(name, "") for name in text)
        for trace in range(trace_count if is_multi else 1):
            values = {name: np.broadcast_to(x, trace_count)[trace] for name, x in public.items()}
            names, indicator = create_factor(text, value_count, table, values)
            factors.append(([get_node(name, trace) for name in names], 1.0 * indicator))
    return priors, factors


def compute_exact_beliefs(priors, factors):
    axes = {node: i for i, node in enumerate(priors)}
    operands = [x for node, prior in priors.items() for x in (prior, [axes[node]])]
    operands += [x for nodes, table in factors for x in (table, [axes[node] for node in nodes])]
    return {node: np.einsum(*operands, [axis], optimize="greedy") for node, axis in axes.items()}


def compute_loopy_beliefs(priors, factors, iterations):
    messages = {(i, node): 1 + 0 * priors[node] for i, f in enumerate(factors) for node in f[0]}

    def multiply_messages(node, excluded=None):
        others = [x for (i, target), x in messages.items() if target == node and i != excluded]
        return priors[node] * np.prod(others, 0)

    for _ in range(iterations):
        updated = {}
        for i, node in messages:
            nodes, table = factors[i]
            inputs = [(multiply_messages(x, i), [k]) for k, x in enumerate(nodes) if x != node]
            message = np.einsum(table, range(len(nodes)), *sum(inputs, ()), [nodes.index(node)])
            updated[i, node] = message / message.sum()
        messages = updated
    return {node: multiply_messages(node) for node in priors}


def check_beliefs(value_count, kinds, properties, trace_count, iterations=None):
    """`kinds` has the SINGLE variables, the MULTI ones, and the public ones of each kind."""
    rng = np.random.default_rng(value_count + trace_count)
    declarations, evidence, public = {}, {}, {}
    for names, kind in zip(
        kinds, ["VAR SINGLE", "VAR MULTI", "PUB SINGLE", "PUB MULTI"], strict=True
    ):
        shape = (trace_count,) * ("MULTI" in kind)
        for name in names:
            declarations[name] = kind
            if "PUB" in kind:
                public[name] = rng.integers(value_count, size=shape)
            elif name != "d":
                evidence[name] = 2 * rng.normal(size=(*shape, value_count))
    table = rng.integers(value_count, size=value_count)
    graph = create_graph(value_count, declarations, properties, table)
    beliefs = graph.compute_beliefs(evidence, public, iterations or 1)
    unrolled = unroll_graph(
        value_count, declarations, properties, table, evidence, public, trace_count
    )
    expected = (
        compute_loopy_beliefs(*unrolled, iterations)
        if iterations
        else compute_exact_beliefs(*unrolled)
    )
    assert beliefs.keys() == declarations.keys() - public.keys()
    for (name, trace), belief in expected.items():
        actual = beliefs[name] if trace is None else beliefs[name][trace]
        np.testing.assert_allclose(np.exp(actual), belief / belief.sum(), atol=1e-9, err_msg=name)


BITWISE = ["a = k ^ b ^ !c ^ p", "a = !k ^ p ^ q", "a = !k", "a = k & !b & c", "k = a | b | p"]
BITWISE += ["a = k & p", "p = a & k", "p = a ^ k", "a = p ^ q", "a = !q | k"]
ARITHMETIC = ["a = k + b - c + p", "a = -k - p", "k = a - q + p", "p = a + k", "a = k", "a = p + q"]
ARITHMETIC += [
    "a = k * b",
    "a = k * p",
    "a = q * k",
    "a = t[k]",
    "k = t[a]",
    "a = t[p]",
    "p = a - b - k",
]


@pytest.mark.parametrize(
    ("value_count", "text"), [*product([2, 8], BITWISE), *product([8, 7], ARITHMETIC)]
)
def test_each_property_matches_brute_force(value_count, text):
    check_beliefs(value_count, ["k", "abc", "q", "p"], [text], 5)


@pytest.mark.parametrize("trace_count", [1, 3])
@pytest.mark.parametrize("value_count", [4, 32])
def test_tree_is_exact_in_one_iteration(value_count, trace_count):
    properties = ["l = k ^ m", "a = k ^ p", "d = t[a]", "d = b + c", "e = l & f", "g = h | q"]
    check_beliefs(value_count, ["klm", "abcdefgh", "q", "p"], properties, trace_count)


def test_two_single_variables_in_one_trace_are_a_tree():
    check_beliefs(8, ["kl", "ab", "", "p"], ["a = k ^ p", "b = a + l"], 1)


@pytest.mark.parametrize("iterations", [1, 4])
@pytest.mark.parametrize("singles", ["", "kl", "klabcd"])
def test_loopy_beliefs_match_parallel_schedule(singles, iterations):
    properties = ["a = k ^ b", "d = t[a]", "d = b + c", "c = l ^ a", "l = t[k]"]
    multis = "".join(name for name in "klabcd" if name not in singles)
    check_beliefs(8, [singles, multis, "", ""], properties, 6 if multis else 1, iterations)


def test_masked_sbox_recovers_key_with_any_thread_count():
    rng = np.random.default_rng(0)
    plaintext, masks = rng.integers(256, size=(2, 1001))
    shares = {"y0": masks, "y1": masks ^ SBOX[plaintext ^ 0x2B]}
    evidence = {
        name: -0.5 * (HW[values][:, None] + rng.normal(size=(1001, 1)) - HW[:256]).astype("f4") ** 2
        for name, values in shares.items()
    }
    graph = pickle.loads(pickle.dumps(lg.FactorGraph(MASKED_SBOX, tables={"sbox": SBOX})))
    beliefs = graph.compute_beliefs(evidence=evidence, public={"p": plaintext}, threads=3)
    first, second = (np.exp(values.astype(float)) for values in evidence.values())
    likelihoods = np.log([(first * second[:, np.arange(256) ^ y]).sum(1) for y in range(256)]).T
    scores = np.take_along_axis(
        likelihoods, SBOX[plaintext[:, None] ^ np.arange(256)].astype(int), 1
    )
    np.testing.assert_allclose(beliefs["k"], log_softmax(scores.sum(0)), atol=1e-6)
    assert (beliefs["y"].argmax(1) == SBOX[plaintext ^ 0x2B]).all()
    key_only = graph.compute_beliefs(evidence, {"p": plaintext}, variables=["k"], threads=1)
    np.testing.assert_array_equal(key_only["k"], beliefs["k"])


def test_impossible_values_stay_impossible():
    graph = lg.FactorGraph(MASKED_SBOX, {"sbox": SBOX})
    evidence = {
        name: np.where(np.arange(256) == 5, 0, -np.inf) * np.ones((2, 1)) for name in ("y0", "y1")
    }
    beliefs = graph.compute_beliefs(evidence, {"p": [3, 3]})
    assert np.exp(beliefs["k"][0x52 ^ 3]) == pytest.approx(1)
    assert np.exp(beliefs["x"][:, 0x52]) == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("NC 8", "NC is 4 already"),
        ("VAR x", "SINGLE or MULTI"),
        ("VAR MULTI a", "a is declared twice"),
        ("VAR MULTI d e", "end of the line"),
        ("PROPERTY a = b ^ z", "z is not a declared variable"),
        ("PROPERTY a = b ^", "expected a variable"),
        ("PROPERTY a = b ^ b", "b occurs twice"),
        ("PROPERTY a = b ^ c + a", "need a property each"),
        ("PROPERTY a = !b + c", "need a property each"),
        ("PROPERTY a = b[c]", "b is not a declared table"),
        ("PROPERTY a b", "expected ="),
        ("TABLE t", "has no values"),
        ("TABLE t = [0, 1, 2]", "has 3 values"),
        ("TABLE t = [0, 1, 2, 4]", "from 0 to 3"),
        ("TABLE t = [0, 1, 2, 3", "comma or ]"),
        ("GENERIC SINGLE f", "expected NC, VAR"),
        ("é", "expected NC, VAR"),
    ],
)
def test_malformed_graph_names_its_line(line, message):
    with pytest.raises(ValueError, match=f"^line 6: .*{message}"):
        lg.FactorGraph(f"\ufeffNC 4\r\nVAR MULTI a\nVAR MULTI b # c\n\n\tVAR MULTI c\n{line}\n")


def test_invalid_inputs_are_named():
    graph, zeros = lg.FactorGraph(MASKED_SBOX, {"sbox": SBOX}), np.zeros((3, 256))
    for evidence, public, message in [
        ({"y": zeros}, {}, "p has no values"),
        ({"y": zeros}, {"p": [0, 1]}, "p is 2 x 1; expected 3 x 1"),
        ({"y": zeros}, {"p": [0, 1, 256]}, "256 in row 2"),
        ({"y": zeros + np.nan}, {"p": [0, 1, 2]}, "evidence of y"),
        ({"k": zeros[0] - np.inf}, {"p": [0, 1, 2]}, "evidence of k"),
        ({"p": zeros}, {}, "no VAR p"),
    ]:
        with pytest.raises(ValueError, match=message):
            graph.compute_beliefs(evidence, public)
    with pytest.raises(ValueError, match="no TABLE other"):
        lg.FactorGraph(MASKED_SBOX, {"sbox": SBOX, "other": SBOX})
    with pytest.raises(ValueError, match=r"line 1: .*without NC"):
        lg.FactorGraph("")


def test_program_gives_the_beliefs_of_the_class(tmp_path):
    rng = np.random.default_rng(0)
    plaintext, logs = rng.integers(256, size=(9, 16)), 3 * rng.normal(size=(9, 2, 256))
    np.savez(data := tmp_path / "data.npz", sbox=SBOX, plaintext=plaintext, logs=logs)
    (graph := tmp_path / "sbox.graph").write_text(MASKED_SBOX)
    expected = lg.FactorGraph(MASKED_SBOX, {"sbox": SBOX}).compute_beliefs(
        {"y0": logs[:, 0], "y1": logs[:, 1]}, {"p": plaintext[:, 3]}
    )
    command = [
        "beliefs",
        graph,
        "--table",
        f"sbox={data}:sbox",
        "--public",
        f"p={data}:plaintext@3",
    ]
    evidence = ["--evidence", f"y0={data}:logs@0", "--evidence", f"y1={data}:logs@1"]
    for _ in range(2):
        result = run_json(*command, *evidence, "-o", tmp_path / "out")
    assert result["variables"]["k"]["value"] == expected["k"].argmax()
    for name, belief in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / "out" / f"belief_{name}.npy"), belief)
    assert (tmp_path / "out" / "belief_k.npy").stat().st_mode & 0o077 == 0
    assert "each VAR" in run_expecting_error(*command, "--evidence", "z=1", status=2)
    assert "@2 is beyond" in run_expecting_error(
        *command, "--evidence", f"y={data}:logs@2", status=2
    )
    assert "sbox.graph: line 3" in run_expecting_error("beliefs", graph)
    assert "UTF-8" in run_expecting_error("beliefs", data)
