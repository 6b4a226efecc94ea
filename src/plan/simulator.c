#include "plan/simulator.h"

#include <math.h>
#include <string.h>

#include "kernels/random.h"

/* Families of random streams. */
enum { SECRETS, INPUTS, NOISE };
/* Of the waveform that every trace has, in noise deviations: its standard deviation is 0.58. */
static const float WAVEFORM_AMPLITUDE = 1;
enum { SAMPLES_PER_TASK = 1 << 16 };

static lg_status choose_key_and_plaintext(const lg_byte_string *key, lg_simulator *simulator,
                                          lg_error *error) {
    lg_random random = lg_random_create_stream(simulator->seed, LG_FOR_SIMULATION, SECRETS, 0);
    for (size_t i = 0; i < LG_MAX_BLOCK_SIZE; i++) {
        simulator->key[i] = (uint8_t)lg_random_draw_word(&random);
        simulator->fixed[i] = (uint8_t)lg_random_draw_word(&random);
    }
    const lg_cipher *cipher = simulator->cipher;
    simulator->key_length = cipher->key_variants->size;
    if (key->size)
        memcpy(simulator->key, key->bytes, simulator->key_length = key->size);
    const lg_key_variant *variant = lg_cipher_find_key_variant(cipher, simulator->key_length);
    if (!variant)
        return lg_fail(error, LG_BAD_USAGE, "--key: expected %s bytes",
                       lg_cipher_format_key_sizes(cipher).text);
    bool has_inner_rounds = cipher != lg_get_cipher(0) && lg_target_needs_key(simulator->target);
    simulator->round_count = has_inner_rounds ? variant->attack_count : 1;
    for (size_t i = 0; i < simulator->round_count && lg_target_needs_key(simulator->target); i++)
        lg_value_calculator_init(&simulator->calculators[i], cipher, simulator->target, i + 1);
    return LG_OK;
}

/* The values of one round. `calculator` is not shared between threads. */
static void compute_values(const lg_simulator *simulator, lg_value_calculator *calculator,
                           const uint8_t *text, uint8_t values[LG_MAX_ROUND_SUBKEYS]) {
    size_t size = simulator->cipher->block_size;
    if (lg_target_needs_key(simulator->target))
        lg_compute_intermediates(calculator, lg_matrix_of(text, LG_U8, 1, size),
                                 lg_matrix_of(simulator->key, LG_U8, 1, simulator->key_length),
                                 values);
    else
        memcpy(values, text, size);
}

static uint8_t compute_fixed_value(lg_simulator *simulator, size_t byte) {
    uint8_t text[LG_MAX_BLOCK_SIZE], values[LG_MAX_ROUND_SUBKEYS];
    memcpy(text, simulator->fixed, sizeof text);
    if (lg_target_get_input_field(simulator->target) == LG_CIPHERTEXT)
        simulator->cipher->encrypt_blocks(simulator->key, simulator->key_length, simulator->fixed,
                                          1, text);
    compute_values(simulator, simulator->calculators, text, values);
    return values[byte];
}

/* A fixed value of middling weight looks like the average of random ones, and would not leak. As
 * labs do, choose the plaintext: one that gives the first leaking byte the value 0. */
static void choose_fixed_plaintext(lg_simulator *simulator) {
    if (lg_target_get_input_field(simulator->target) == LG_PLAINTEXT &&
        simulator->cipher->has_byte_inputs && !lg_target_is_state(simulator->target)) {
        for (size_t byte = 0; byte < simulator->cipher->block_size; byte++)
            for (int tries = 0; tries < 256 && compute_fixed_value(simulator, byte) != 0; tries++)
                simulator->fixed[byte]++;
        return;
    }
    for (uint32_t tries = 0;
         tries < 1 << 16 && compute_fixed_value(simulator, simulator->bytes.index[0]) != 0; tries++)
        for (size_t i = 0;
             i < (simulator->cipher->has_byte_inputs ? 1 : simulator->cipher->block_size / 4);
             i++) {
            uint32_t word = tries * (i ? 0x9E3779B1U : 1);
            memcpy(simulator->fixed + 4 * i, &word, sizeof word);
        }
}

lg_status lg_simulator_create(const lg_plan_params *options, const lg_partition_params *partition,
                              const lg_byte_string *key, uint64_t seed, lg_simulator *simulator,
                              lg_error *error) {

    *simulator = (lg_simulator){options, seed, .snr = isnan(options->snr) ? 1 : options->snr};
    simulator->target = partition->target == LG_NO_TARGET ? LG_SBOX_OUT : partition->target;
    simulator->type = options->adc == 0 ? LG_F32 : options->adc <= 8 ? LG_I8 : LG_I16;
    const lg_cipher *cipher = simulator->cipher = lg_resolve_cipher(partition->cipher);
    size_t value_count = 0;
    LG_TRY(
        lg_check_target(cipher, simulator->target, 1, cipher->block_size, 0, &value_count, error));
    LG_TRY(lg_leakage_create(options->leakage,
                             lg_target_needs_key(simulator->target) ? cipher->value_bits : 8,
                             &simulator->leakage, error));
    LG_TRY(choose_key_and_plaintext(key, simulator, error));
    LG_TRY(lg_resolve_byte_selection(&partition->bytes, value_count, &simulator->bytes, error));
    if (simulator->leakage.is_masked && options->shares > 1)
        return lg_fail(error, LG_BAD_USAGE,
                       "the variance model has two shares already; drop --shares");
    size_t per_byte =
        simulator->round_count * (options->shares_apart ? lg_max(1, options->shares) : 1);
    size_t capacity =
        (options->samples - lg_min(options->samples, options->jitter)) / options->width / per_byte;
    if (!partition->bytes.count)
        simulator->bytes.count = lg_max(1, lg_min(simulator->bytes.count, capacity));
    simulator->leak_count = simulator->bytes.count * per_byte;
    if (simulator->bytes.count > capacity)
        return lg_fail(error, LG_BAD_USAGE,
                       "these leaks and their jitter need --samples %zu or more",
                       simulator->leak_count * options->width + options->jitter);
    choose_fixed_plaintext(simulator);
    return LG_OK;
}

size_t lg_simulator_get_leak_sample(const lg_simulator *simulator, size_t leak_index) {
    const lg_plan_params *options = simulator->options;
    size_t pitch = (options->samples - options->jitter) / simulator->leak_count;
    return leak_index * pitch + (pitch - options->width) / 2;
}

typedef struct {
    const lg_simulator *simulator;
    const lg_random_kernels *draw;
    lg_span rows;
    size_t rows_per_task, scratch_stride;
    void *const *out;
    float *scratch;
} generate_args;

/* The activity that does not depend on data: a fixed pseudorandom pattern, as a program gives. */
static void add_waveform(float *samples, size_t count, size_t delay) {
    for (size_t i = 0; i < count; i++) {
        uint32_t hash = ((uint32_t)(i - delay) + 1) * 0x9E3779B1U;
        hash = (hash ^ hash >> 15) * 0x85EBCA77U;
        samples[i] += (float)(int32_t)hash * (WAVEFORM_AMPLITUDE * 0x1p-31F);
    }
}

static void add_leaks(const lg_simulator *simulator, lg_value_calculator *calculators,
                      const uint8_t *text, lg_random *random, float *samples) {
    const lg_plan_params *options = simulator->options;
    float gain = (float)sqrt(simulator->snr);
    size_t delay = options->jitter ? lg_random_draw_below(random, options->jitter + 1) : 0;
    add_waveform(samples, options->samples, delay);
    samples += delay;
    uint8_t values[LG_MAX_ROUND_SUBKEYS];
    size_t byte_count = simulator->bytes.count;
    for (size_t i = 0; i < simulator->round_count * byte_count; i++) {
        if (i % byte_count == 0)
            compute_values(simulator, &calculators[i / byte_count], text, values);
        uint8_t rest = values[simulator->bytes.index[i % byte_count]];
        for (size_t share = 0; share < options->shares; share++) {
            bool last = share == options->shares - 1;
            uint8_t mask =
                !last || simulator->leakage.is_masked ? (uint8_t)lg_random_draw_word(random) : 0;
            float level =
                gain * lg_leakage_get_level(&simulator->leakage, last ? rest : mask, mask);
            rest ^= mask;
            size_t first = lg_simulator_get_leak_sample(
                simulator, options->shares_apart ? i * options->shares + share : i);
            for (size_t sample = first; sample < first + options->width; sample++)
                samples[sample] += level;
        }
    }
}

static void digitise_samples(const lg_simulator *simulator, const float *samples, void *out) {
    const lg_plan_params *options = simulator->options;
    size_t count = options->samples;
    if (simulator->type == LG_F32) {
        memcpy(out, samples, count * sizeof *samples);
        return;
    }
    double signals = simulator->leakage.is_silent ? 0
                     : options->shares_apart      ? 1
                                                  : (double)options->shares;
    int half = 1 << (options->adc - 1);
    float gain = (float)(half / (options->full_scale * sqrt(1 + signals * simulator->snr)));
    float middle = (float)half + 0.5F, top = (float)(2 * half - 1);
    for (size_t i = 0; i < count; i++) {
        float level = samples[i] * gain + middle;
        level = level > 0 ? level : 0;
        int code = (int)(level < top ? level : top) - half;
        if (simulator->type == LG_I8)
            ((int8_t *)out)[i] = (int8_t)code;
        else
            ((int16_t *)out)[i] = (int16_t)code;
    }
}

static void generate_rows(void *shared, size_t index, size_t worker) {
    const generate_args *args = shared;
    const lg_simulator *simulator = args->simulator;
    const lg_plan_params *options = simulator->options;
    lg_span rows = lg_get_chunk_span(args->rows.count, args->rows_per_task, index);
    float *samples = args->scratch + worker * args->scratch_stride;
    size_t block_size = simulator->cipher->block_size;
    lg_value_calculator calculators[LG_MAX_SIMULATED_ROUNDS];
    memcpy(calculators, simulator->calculators, simulator->round_count * sizeof *calculators);
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        uint8_t *plaintext = (uint8_t *)args->out[LG_PLAINTEXT] + row * block_size;
        uint8_t *ciphertext = (uint8_t *)args->out[LG_CIPHERTEXT] + row * block_size;
        lg_random random = lg_random_create_stream(simulator->seed, LG_FOR_SIMULATION, INPUTS,
                                                   args->rows.first + row);
        for (size_t i = 0; i < block_size; i += 4)
            memcpy(plaintext + i, &(uint32_t){lg_random_draw_word(&random)}, 4);
        bool is_fixed =
            options->fixed_vs_random && lg_random_draw_uniform(&random) < options->share;
        if (is_fixed)
            memcpy(plaintext, simulator->fixed, block_size);
        ((uint8_t *)args->out[LG_LABELS])[row] = !is_fixed;
        memcpy((uint8_t *)args->out[LG_KEY] + row * simulator->key_length, simulator->key,
               simulator->key_length);
        simulator->cipher->encrypt_blocks(simulator->key, simulator->key_length, plaintext, 1,
                                          ciphertext);
        lg_random noise = lg_random_create_stream(simulator->seed, LG_FOR_SIMULATION, NOISE,
                                                  args->rows.first + row);
        args->draw->draw_normals(&noise, samples, args->scratch_stride);
        add_leaks(simulator, calculators,
                  lg_target_get_input_field(simulator->target) == LG_PLAINTEXT ? plaintext
                                                                               : ciphertext,
                  &random, samples);
        digitise_samples(simulator, samples,
                         (char *)args->out[LG_TRACES] +
                             row * options->samples * lg_get_type_size(simulator->type));
    }
}

lg_status lg_simulator_generate_rows(const lg_simulator *simulator, lg_context *context,
                                     lg_span rows, void *const out[LG_FIELD_COUNT],
                                     lg_error *error) {
    size_t stride = lg_round_up(simulator->options->samples, LG_RANDOM_RUN);
    LG_OWNED float *scratch = NULL;
    LG_TRY(LG_NEW(scratch, lg_context_get_thread_count(context) * stride, error));
    generate_args args = {simulator, lg_random_kernels_select(context),
                          rows,      lg_ceil_div(SAMPLES_PER_TASK, stride),
                          stride,    out,
                          scratch};
    return lg_run_tasks(context, lg_ceil_div(rows.count, args.rows_per_task), generate_rows, &args,
                        error);
}
