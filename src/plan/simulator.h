/* A simulated device. Each trace depends on the seed and its own number alone. */
#pragma once

#include "analysis/partition.h"
#include "plan/leakage.h"
#include "plan/params.h"

enum { LG_MAX_SIMULATED_ROUNDS = 5 };

typedef struct {
    const lg_plan_params *options;
    uint64_t seed;
    lg_leakage leakage;
    double snr;
    const lg_cipher *cipher;
    lg_target target;
    /* The leaking rounds: one for AES, else all that an attack on the key needs. */
    size_t round_count;
    lg_value_calculator calculators[LG_MAX_SIMULATED_ROUNDS];
    lg_byte_selection bytes;
    size_t key_length;
    uint8_t key[LG_MAX_KEY_LENGTH], fixed[LG_MAX_BLOCK_SIZE];
    size_t leak_count; /* runs of leaking samples: per round and byte, one or one a share */
    lg_type type;
} lg_simulator;

/* Borrows `options`. `partition` gives the target and its bytes. Without a `key`, one is drawn. */
lg_status lg_simulator_create(const lg_plan_params *options, const lg_partition_params *partition,
                              const lg_byte_string *key, uint64_t seed, lg_simulator *simulator,
                              lg_error *error);

/* The first sample of a spot, before jitter. */
size_t lg_simulator_get_leak_sample(const lg_simulator *simulator, size_t leak_index);

/* Packed rows of each field; labels are the group, and there is a key for each trace. */
lg_status lg_simulator_generate_rows(const lg_simulator *simulator, lg_context *context,
                                     lg_span rows, void *const out[LG_FIELD_COUNT],
                                     lg_error *error);
