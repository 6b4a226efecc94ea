"""DES and PRESENT on arrays of bits, with the values that their rounds leak."""

import numpy as np


def parse_table(text):
    return np.array(text.split(), int) - 1


INITIAL_PERMUTATION = (
    np.array([57, 59, 61, 63, 56, 58, 60, 62])[:, None] - 8 * np.arange(8)
).ravel()
EXPANSION = ((4 * np.arange(8)[:, None] + np.arange(-1, 5)) % 32).ravel()
PERMUTATION = parse_table(
    "16 7 20 21 29 12 28 17 1 15 23 26 5 18 31 10 2 8 24 14 32 27 3 9 19 13 30 6 22 11 4 25"
)
CHOICE_1 = parse_table("""57 49 41 33 25 17 9 1 58 50 42 34 26 18 10 2 59 51 43 35 27 19 11 3 60 52 44 36
    63 55 47 39 31 23 15 7 62 54 46 38 30 22 14 6 61 53 45 37 29 21 13 5 28 20 12 4""")
CHOICE_2 = parse_table("""14 17 11 24 1 5 3 28 15 6 21 10 23 19 12 4 26 8 16 7 27 20 13 2
    41 52 31 37 47 55 30 40 51 45 33 48 44 49 39 56 34 53 46 42 50 36 29 32""")
DES_SBOXES = np.array([[int(digit, 16) for digit in box] for box in ["e4d12fb83a6c59070f74e2d1a6cb953841e8d62bfc973a50fc8249175b3ea06d", "f18e6b34972dc05a3d47f28ec01a69b50e7ba4d158c6932fd8a13f42b67c05e9", "a09e63f51dc7b428d709346a285ecbf1d6498f30b12c5ae71ad069874fe3b52c", "7de3069a1285bc4fd8b56f03472c1ae9a690cb7df13e52843f06a1d8945bc72e", "2c417ab6853fd0e9eb2c47d150fa3986421bad78f9c5630eb8c71e2d6f09a453", "c1af92680d34e75baf427c9561de0b389ef528c3704a1db6432c95fabe17608d", "4b2ef08d3c975a61d0b7491ae35c2f8614bdc37eaf6805926bd814a7950fe23c", "d2846fb1a93e50c71fd8a374c56b0e927b419ce206adf35821e74a8dfc90356b"]])  # fmt: skip
PRESENT_SBOX = np.array([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2])


def unpack_nibbles(nibbles):
    return (
        (nibbles[..., None] >> np.arange(3, -1, -1) & 1).reshape(len(nibbles), -1).astype(np.uint8)
    )


def run_des(blocks, key, decrypt=False):
    """Return the output blocks, and each round's S-box output bits and register differences."""
    halves = np.unpackbits(np.frombuffer(key, np.uint8))[CHOICE_1].reshape(2, 28)
    shifts = np.cumsum([1, 1, 2, 2, 2, 2, 2, 2, 1, 2, 2, 2, 2, 2, 2, 1])
    left, right = np.hsplit(np.unpackbits(blocks, axis=1)[:, INITIAL_PERMUTATION], 2)
    outputs, differences = [], []
    for shift in shifts[::-1] if decrypt else shifts:
        inputs = right[:, EXPANSION] ^ np.roll(halves, -shift, 1).ravel()[CHOICE_2]
        indices = inputs.reshape(-1, 8, 6) @ [32, 8, 4, 2, 1, 16]
        outputs.append(unpack_nibbles(DES_SBOXES[np.arange(8), indices]))
        left, right = right, left ^ outputs[-1][:, PERMUTATION]
        differences.append(left ^ right)
    output = np.hstack([right, left])[:, np.argsort(INITIAL_PERMUTATION)]
    return np.packbits(output, axis=1), outputs, differences


def run_triple_des(blocks, key):
    """Return the ciphertexts, and the S-box output bits of all 48 rounds."""
    outputs = []
    for stage in range(3):
        offset = 8 * stage % len(key)
        blocks, stage_outputs, _ = run_des(blocks, key[offset : offset + 8], decrypt=stage == 1)
        outputs += stage_outputs
    return blocks, outputs


def run_present(blocks, key):
    """Return the ciphertexts, and each round's S-box input bits and output bits."""
    register, state = np.unpackbits(np.frombuffer(key, np.uint8)), np.unpackbits(blocks, axis=1)
    sbox_count, counter_end = (1, 65) if len(key) == 10 else (2, 66)
    inputs, outputs = [], []
    for round_number in range(1, 32):
        inputs.append(state ^ register[:64])
        outputs.append(unpack_nibbles(PRESENT_SBOX[inputs[-1].reshape(-1, 16, 4) @ [8, 4, 2, 1]]))
        state = outputs[-1].reshape(-1, 16, 4).transpose(0, 2, 1).reshape(-1, 64)
        register = np.roll(register, -61)
        nibbles = register[: 4 * sbox_count].reshape(1, -1, 4) @ [8, 4, 2, 1]
        register[: 4 * sbox_count] = unpack_nibbles(PRESENT_SBOX[nibbles])[0]
        register[counter_end - 5 : counter_end] ^= np.unpackbits(np.uint8(round_number))[3:]
    return np.packbits(state ^ register[:64], axis=1), inputs, outputs
