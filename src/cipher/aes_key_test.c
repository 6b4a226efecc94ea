/* Key verification for AES-128 with the AES-NI instructions. */
#include "cipher/aes.h"
#include "cipher/target.h"

#ifdef __x86_64__
#include <immintrin.h>

/* Every block has a new key, so the key schedule dominates. Several keys are interleaved, and each
 * round key is computed on demand. */
enum { INTERLEAVED_KEYS = 6 };
#define WITH_AES __attribute__((target("aes,ssse3")))
#define EACH_KEY(i) _Pragma("GCC unroll 8") for (size_t(i) = 0; (i) < INTERLEAVED_KEYS; (i)++)

/* The rotated, substituted last word plus the round constant, in each of the four words. */
WITH_AES static inline __m128i compute_schedule_term(__m128i key, size_t round) {
    __m128i spread = _mm_shuffle_epi8(key, _mm_set1_epi32(0x0c0f0e0d));
    return _mm_aesenclast_si128(spread, _mm_set1_epi32(lg_aes_round_constants[round]));
}

WITH_AES static inline __m128i compute_next_key(__m128i key, size_t round) {
    __m128i sums = key ^ _mm_slli_si128(key, 4);
    return sums ^ _mm_slli_si128(sums, 8) ^ compute_schedule_term(key, round);
}

WITH_AES static inline __m128i compute_previous_key(__m128i key, size_t round) {
    key ^= _mm_slli_si128(key, 4);
    return key ^ _mm_srli_si128(compute_schedule_term(key, round), 12);
}

WITH_AES static inline void run_encryption_rounds(__m128i key[INTERLEAVED_KEYS],
                                                  __m128i state[INTERLEAVED_KEYS]) {
    for (size_t round = 1; round < 10; round++)
        EACH_KEY(i) {
            key[i] = compute_next_key(key[i], round);
            state[i] = _mm_aesenc_si128(state[i], key[i]);
        }
    EACH_KEY(i) state[i] = _mm_aesenclast_si128(state[i], compute_next_key(key[i], 10));
}

/* From the last round key. */
WITH_AES static inline void run_decryption_rounds(__m128i key[INTERLEAVED_KEYS],
                                                  __m128i state[INTERLEAVED_KEYS]) {
    for (size_t round = 10; round > 1; round--)
        EACH_KEY(i) {
            key[i] = compute_previous_key(key[i], round);
            state[i] = _mm_aesdec_si128(state[i], _mm_aesimc_si128(key[i]));
        }
    EACH_KEY(i) state[i] = _mm_aesdeclast_si128(state[i], compute_previous_key(key[i], 1));
}

WITH_AES static size_t test_aes_128(const void *user, const uint8_t *candidates, size_t count) {
    const lg_key_trial *trial = user;
    bool backwards = lg_target_is_last_round(trial->round->target);
    __m128i from =
        _mm_loadu_si128((const void *)(backwards ? trial->pair.ciphertext : trial->pair.plaintext));
    __m128i to =
        _mm_loadu_si128((const void *)(backwards ? trial->pair.plaintext : trial->pair.ciphertext));
    for (size_t first = 0; first < count; first += INTERLEAVED_KEYS) {
        __m128i key[INTERLEAVED_KEYS], state[INTERLEAVED_KEYS];
        EACH_KEY(i) {
            key[i] =
                _mm_loadu_si128((const void *)&candidates[LG_BLOCK * lg_min(first + i, count - 1)]);
            state[i] = from ^ key[i];
        }
        if (backwards)
            run_decryption_rounds(key, state);
        else
            run_encryption_rounds(key, state);
        EACH_KEY(i) {
            if (_mm_movemask_epi8(_mm_cmpeq_epi8(state[i], to)) == 0xFFFF)
                return first + i;
        }
    }
    return count;
}
#endif

lg_key_test lg_aes_select_key_test(const lg_key_trial *trial, lg_cpu_level level) {
#ifdef __x86_64__
    if (trial->key_size == LG_BLOCK && level > LG_SCALAR && __builtin_cpu_supports("aes") &&
        __builtin_cpu_supports("ssse3"))
        return test_aes_128;
#endif
    (void)trial, (void)level;
    return NULL;
}
