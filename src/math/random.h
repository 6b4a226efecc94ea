/* Counter-based random numbers (Philox 4x32-10): a stream is named, not carried, so any thread
 * or device draws the same values. */
#pragma once

#include "util/base.h"

/* Keeps the streams of different uses apart. */
typedef enum {
    LG_FOR_SHUFFLES,
    LG_FOR_ROTATIONS,
    LG_FOR_SIMULATION,
    LG_FOR_PLANS,
    LG_FOR_GUESSING,
    LG_FOR_ATTACKS,
    LG_FOR_TESTS,
} lg_random_domain;

typedef struct {
    uint32_t key[2];
    uint32_t counter[4]; /* block, stream (two words), purpose and family */
    uint32_t words[4];
    unsigned left;
} lg_random;

/* Stream number `stream` of a family (below 2^24). Each is 2^34 words long. */
lg_random lg_random_create_stream(uint64_t seed, lg_random_domain purpose, uint32_t family,
                                  uint64_t stream);

uint32_t lg_random_draw_word(lg_random *random);
uint64_t lg_random_draw_below(lg_random *random, uint64_t limit); /* bias under limit / 2^64 */
double lg_random_draw_uniform(lg_random *random);                 /* within (0, 1) */
double lg_random_draw_normal(lg_random *random);
