"""AES in NumPy, written from the field arithmetic and independent of the library."""

import numpy as np


def _multiply_by_x(x):
    return ((x << 1) ^ (x >> 7) * 0x1B) & 0xFF


def _build_sbox():
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ _multiply_by_x(powers[-1]))
    inverse = np.zeros(256, int)
    inverse[powers] = [powers[-i] for i in range(255)]
    duplicated = inverse * 0x101
    return (
        inverse ^ duplicated >> 7 ^ duplicated >> 6 ^ duplicated >> 5 ^ duplicated >> 4 ^ 0x63
    ).astype(np.uint8)


SBOX = _build_sbox()
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)
SHIFT_ROWS = np.array([(i + 4 * (i % 4)) % 16 for i in range(16)])
HW = np.array([i.bit_count() for i in range(256)])


def expand_key(key):
    words = list(np.frombuffer(bytes(key), np.uint8).reshape(-1, 4))
    key_word_count, round_constant = len(words), 1
    for i in range(key_word_count, 4 * (key_word_count + 7)):
        word = words[-1]
        if i % key_word_count == 0:
            word = SBOX[np.roll(word, -1)] ^ np.array([round_constant, 0, 0, 0], np.uint8)
            round_constant = _multiply_by_x(round_constant)
        elif key_word_count == 8 and i % key_word_count == 4:
            word = SBOX[word]
        words.append(words[-key_word_count] ^ word)
    return np.reshape(words, (-1, 16))


def compute_states(plaintext, key):
    """Return the state after each AddRoundKey; the last one is the ciphertext."""
    round_keys = expand_key(key)
    states = [plaintext ^ round_keys[0]]
    for round_index, round_key in enumerate(round_keys[1:], 1):
        columns = SBOX[states[-1][:, SHIFT_ROWS]].reshape(-1, 4, 4)
        if round_index < len(round_keys) - 1:
            column_xor = np.bitwise_xor.reduce(columns, axis=2, keepdims=True)
            columns = columns ^ column_xor ^ _multiply_by_x(columns ^ np.roll(columns, -1, axis=2))
        states.append(columns.reshape(-1, 16) ^ round_key)
    return states


def encrypt_blocks(plaintext, key):
    return compute_states(plaintext, key)[-1]
