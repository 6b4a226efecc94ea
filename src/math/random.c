#include "math/random.h"

#include <Random123/philox.h>
#include <math.h>
#include <string.h>

lg_random lg_random_create_stream(uint64_t seed, lg_random_domain purpose, uint32_t family,
                                  uint64_t stream) {
    return (lg_random){
        .key = {(uint32_t)seed, (uint32_t)(seed >> 32)},
        .counter = {0, (uint32_t)stream, (uint32_t)(stream >> 32),
                    (uint32_t)purpose << 24 | family},
    };
}

uint32_t lg_random_draw_word(lg_random *random) {
    if (random->left == 0) {
        philox4x32_ctr_t counter;
        memcpy(counter.v, random->counter, sizeof counter.v);
        philox4x32_key_t key = {{random->key[0], random->key[1]}};
        philox4x32_ctr_t block = philox4x32(counter, key);
        memcpy(random->words, block.v, sizeof block.v);
        random->counter[0]++;
        random->left = 4;
    }
    return random->words[4 - random->left--];
}

static uint64_t draw_long_word(lg_random *random) {
    uint64_t high = lg_random_draw_word(random);
    return high << 32 | lg_random_draw_word(random);
}

uint64_t lg_random_draw_below(lg_random *random, uint64_t limit) {
    return (uint64_t)((unsigned __int128)draw_long_word(random) * limit >> 64);
}

double lg_random_draw_uniform(lg_random *random) {
    return ((double)(draw_long_word(random) >> 12) + 0.5) * 0x1p-52;
}

double lg_random_draw_normal(lg_random *random) {
    double radius = sqrt(-2 * log(lg_random_draw_uniform(random)));
    return radius * cos(2 * M_PI * lg_random_draw_uniform(random));
}
