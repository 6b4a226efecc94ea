#include "plan/test_vectors.h"

#include <math.h>
#include <string.h>

#include "io/npy_writer.h"
#include "math/random.h"
#include "util/parse.h"

enum {
    GENERATOR_BLOCK = 16,
    SEMI_FIXED_FREE_BYTES = 4,
    ROWS_PER_POLL = 1 << 14,
    ORDER_STREAM = 16
};
enum { PLAINTEXT_FILE, LABELS_FILE, KEY_FILE, CSV_FILE, FILE_COUNT };

/* Published for AES with keys of 16, 24 and 32 bytes. Other ciphers take their leading bytes. */
static const struct {
    const char *device_key, *generator_key, *fixed_input;
} PUBLISHED[] = {
    {"0123456789abcdef123456789abcdef0", "123456789abcdef123456789abcde0f0",
     "da39a3ee5e6b4b0d3255bfef95601890"},
    {"0123456789abcdef123456789abcdef023456789abcdef01",
     "123456789abcdef123456789abcdef023456789abcde0f01", "da39a3ee5e6b4b0d3255bfef95601888"},
    {"0123456789abcdef123456789abcdef023456789abcdef013456789abcdef012",
     "123456789abcdef123456789abcdef023456789abcdef013456789abcde0f012",
     "da39a3ee5e6b4b0d3255bfef95601895"},
};
static const char PUBLISHED_FIXED_KEY[] =
    "811e3731b0120a7842781e22b25cddf994f4d92cd2fae64537b940ea5e1af112";

typedef struct {
    lg_vector_kind kind;
    const lg_cipher *cipher, *aes;
    size_t key_size, middle_round;
    lg_byte_string generator_key;
    uint8_t keys[2][LG_MAX_KEY_LENGTH], inputs[2][GENERATOR_BLOCK]; /* the next of each group */
    uint8_t semi_fixed_chain[GENERATOR_BLOCK];
} vector_generator;

static void advance_chain(const vector_generator *generator, const uint8_t *block, uint8_t *next) {
    uint8_t copy[GENERATOR_BLOCK];
    memcpy(copy, block, sizeof copy);
    generator->aes->encrypt_blocks(generator->generator_key.bytes, generator->generator_key.size,
                                   copy, 1, next);
}

static lg_status create_generator(const lg_vector_params *params, vector_generator *generator,
                                  lg_error *error) {
    const lg_cipher *cipher = lg_resolve_cipher(params->cipher);
    size_t key_size = params->key.size   ? params->key.size
                      : params->key_size ? params->key_size
                                         : cipher->key_variants[0].size;
    const lg_key_variant *variant = lg_cipher_find_key_variant(cipher, key_size);
    if (!variant || (params->key_size && params->key_size != key_size))
        return lg_fail(error, LG_BAD_USAGE, "--key and --key-size: expected %s bytes for %s",
                       lg_cipher_format_key_sizes(cipher).text, cipher->title);
    if (params->kind == LG_SEMI_FIXED_INPUT && !cipher->derive_plaintext)
        return lg_fail(error, LG_BAD_USAGE, "--vectors semi-fixed is not defined for %s; use fixed",
                       cipher->title);
    *generator = (vector_generator){params->kind, cipher, lg_find_cipher("aes"), key_size,
                                    variant->round_count / 2};
    size_t index = (lg_max(key_size, GENERATOR_BLOCK) - GENERATOR_BLOCK + 7) / 8;
    generator->generator_key.size = lg_parse_hex(PUBLISHED[index].generator_key,
                                                 generator->generator_key.bytes, LG_MAX_KEY_LENGTH);
    lg_parse_hex(params->kind == LG_FIXED_KEY ? PUBLISHED_FIXED_KEY : PUBLISHED[index].device_key,
                 generator->keys[0], LG_MAX_KEY_LENGTH);
    memcpy(generator->keys[0], params->key.bytes, params->key.size);
    memcpy(generator->keys[1], generator->keys[0], key_size);
    lg_parse_hex(PUBLISHED[index].fixed_input, generator->inputs[0], GENERATOR_BLOCK);
    memcpy(generator->semi_fixed_chain, generator->inputs[0], GENERATOR_BLOCK);
    if (params->kind == LG_FIXED_KEY) {
        memset(generator->keys[1], 0x53, LG_MAX_KEY_LENGTH);
        memset(generator->inputs[0], 0xAA, GENERATOR_BLOCK);
        memset(generator->inputs[1], 0xCC, GENERATOR_BLOCK);
    }
    return LG_OK;
}

/* The input that leaves most bytes of a middle round's state zero. */
static void generate_semi_fixed_input(vector_generator *generator) {
    uint8_t state[LG_MAX_BLOCK_SIZE] = {0};
    advance_chain(generator, generator->semi_fixed_chain, generator->semi_fixed_chain);
    memcpy(state, generator->semi_fixed_chain, SEMI_FIXED_FREE_BYTES);
    generator->cipher->derive_plaintext(generator->keys[0], generator->key_size,
                                        generator->middle_round, state, generator->inputs[0]);
}

static void advance_group(vector_generator *generator, size_t group) {
    if (group == 1 || generator->kind == LG_FIXED_KEY)
        advance_chain(generator, generator->inputs[group], generator->inputs[group]);
    if (group == 0 || generator->kind != LG_FIXED_KEY)
        return;
    uint8_t *key = generator->keys[1];
    bool is_long = generator->key_size > GENERATOR_BLOCK;
    advance_chain(generator, key + (is_long ? GENERATOR_BLOCK : 0), key);
    if (is_long)
        advance_chain(generator, key, key + GENERATOR_BLOCK);
}

static void write_row(const vector_generator *generator, uint8_t group, lg_output *const *files) {
    size_t block_size = generator->cipher->block_size;
    char plaintext[2 * GENERATOR_BLOCK + 1], key[2 * LG_MAX_KEY_LENGTH + 1];
    fwrite(generator->inputs[group], block_size, 1, files[PLAINTEXT_FILE]->stream);
    fwrite(&group, 1, 1, files[LABELS_FILE]->stream);
    fwrite(generator->keys[group], generator->key_size, 1, files[KEY_FILE]->stream);
    lg_format_hex(generator->inputs[group], block_size, plaintext);
    lg_format_hex(generator->keys[group], generator->key_size, key);
    fprintf(files[CSV_FILE]->stream, "%d,%s,%s\n", group, plaintext, key);
}

lg_status lg_write_test_vectors(lg_context *context, const lg_vector_params *params,
                                lg_write_policy *policy, const char *directory, lg_error *error) {
    static const char *const NAMES[FILE_COUNT] = {"plaintext.npy", "labels.npy", "key.npy",
                                                  "inputs.csv"};
    size_t trace_count = params->trace_count;
    if (trace_count > UINT32_MAX)
        return lg_fail(error, LG_BAD_USAGE, "--traces %zu: test vectors are written for at most %u",
                       trace_count, UINT32_MAX);
    vector_generator generator;
    LG_TRY(create_generator(params, &generator, error));
    lg_output *files[FILE_COUNT];
    for (size_t i = 0; i < FILE_COUNT; i++) {
        LG_OWNED char *path = lg_format_string("%s/%s", directory, NAMES[i]);
        LG_TRY(path ? lg_write_policy_open_file(policy, path, i != LABELS_FILE, &files[i], error)
                    : lg_fail(error, LG_NO_MEMORY, "out of memory"));
    }
    lg_npy_write_header(files[PLAINTEXT_FILE]->stream, LG_U8,
                        (size_t[]){trace_count, generator.cipher->block_size}, 2);
    lg_npy_write_header(files[LABELS_FILE]->stream, LG_U8, &trace_count, 1);
    lg_npy_write_header(files[KEY_FILE]->stream, LG_U8, (size_t[]){trace_count, generator.key_size},
                        2);
    fputs("label,plaintext,key\n", files[CSV_FILE]->stream);
    lg_random random = lg_random_create_stream(params->seed, LG_FOR_SIMULATION, ORDER_STREAM, 0);
    /* Sampling without replacement gives exact group sizes in a uniformly random order. */
    for (size_t row = 0, fixed_count = (size_t)round((double)trace_count * params->fixed_fraction);
         row < trace_count; row++) {
        if (row % ROWS_PER_POLL == 0)
            LG_TRY(lg_context_report_progress(context, "writing inputs", "traces", (double)row,
                                              (double)trace_count, error));
        uint8_t group = lg_random_draw_below(&random, trace_count - row) >= fixed_count;
        fixed_count -= group == 0;
        if (group == 0 && params->kind == LG_SEMI_FIXED_INPUT)
            generate_semi_fixed_input(&generator);
        write_row(&generator, group, files);
        advance_group(&generator, group);
    }
    return LG_OK;
}
