#include "plan/leakage.h"

#include <math.h>
#include <strings.h>
#include <unistd.h>

#include "cipher/cipher.h"
#include "io/table.h"

/* Multiplies in GF(2^8) as a schoolbook circuit does, and counts the gate outputs that are 1. */
static uint8_t multiply_field_elements(uint8_t a, uint8_t b, int *ones) {
    uint8_t product = 0;
    for (int bit = 0; bit < 8; bit++) {
        uint8_t partial = b >> bit & 1 ? a : 0;
        product ^= partial;
        a = (uint8_t)(a << 1 ^ (a >> 7) * 0x1b);
        *ones += __builtin_popcount(partial);                /* AND gates */
        *ones += bit > 0 ? __builtin_popcount(product) : 0;  /* XOR gates that sum */
        *ones += bit < 7 ? __builtin_popcount(a & 0x1a) : 0; /* XOR gates that reduce */
    }
    return product;
}

/* The gates that toggle when an S-box goes from input 0, where all are 0, to this output. It
 * inverts by raising to the power 254, in eleven multipliers, and then applies the affine map. */
static double count_toggles(uint8_t output) {
    static const uint8_t CHAIN[][2] = {{0, 0}, {1, 0}, {2, 2}, {3, 3}, {4, 2}, {5, 5},
                                       {6, 6}, {7, 7}, {8, 8}, {9, 4}, {10, 1}};
    uint8_t powers[LG_COUNT(CHAIN) + 1] = {
        lg_find_cipher("aes")->compute_value(LG_LAST_ROUND, 0, output, 0)};
    int ones = 0;
    for (size_t i = 0; i < LG_COUNT(CHAIN); i++)
        powers[i + 1] = multiply_field_elements(powers[CHAIN[i][0]], powers[CHAIN[i][1]], &ones);
    uint8_t inverse = powers[LG_COUNT(CHAIN)], sum = inverse;
    for (int turn = 1; turn <= 4; turn++)
        ones += __builtin_popcount(sum ^= (uint8_t)(inverse << turn | inverse >> (8 - turn)));
    return ones;
}

static double compute_weight(uint8_t value) {
    return __builtin_popcount(value);
}

static double compute_uneven_weight(uint8_t value) {
    return compute_weight(value) + 9 * (value & 1);
}

static double compute_nonzero_flag(uint8_t value) {
    return value != 0;
}

bool lg_leakage_set_levels(const double values[256], lg_leakage *leakage) {
    double mean = 0, variance = 0;
    for (size_t i = 0; i < 256; i++)
        mean += values[i] / 256;
    for (size_t i = 0; i < 256; i++)
        variance += (values[i] - mean) * (values[i] - mean) / 256;
    if (!(variance > 1e-24 * mean * mean && isfinite(variance)))
        return false;
    for (size_t i = 0; i < 256; i++)
        leakage->level[i] = (float)((values[i] - mean) / sqrt(variance * (1 + leakage->is_masked)));
    return true;
}

static lg_status read_values(const char *path, double values[256], lg_error *error) {
    LG_SCOPED(lg_table) table = NULL;
    lg_error cause;
    if (lg_table_open(&(lg_source){.text = path}, "leakage", &table, &cause) != LG_OK)
        return lg_fail(error, access(path, F_OK) == 0 ? cause.status : LG_BAD_USAGE,
                       "--leakage takes hw, weighted, toggle, zero, variance, none or a file: %s",
                       cause.message);
    lg_table_shape shape = lg_table_get_shape(table);
    if (shape.rows * shape.columns != 256)
        return lg_fail(error, LG_BAD_INPUT, "%s holds %zu x %zu values; a leakage model has 256",
                       shape.name, shape.rows, shape.columns);
    lg_matrix view;
    LG_TRY(
        lg_table_read(table, (lg_span){0, shape.rows}, (lg_span){0, shape.columns}, &view, error));
    lg_matrix_convert_to_doubles(view, values, shape.columns);
    return LG_OK;
}

lg_status lg_leakage_create(const char *name, size_t value_bits, lg_leakage *leakage,
                            lg_error *error) {
    static const struct {
        const char *name;
        double (*of)(uint8_t value);
    } MODELS[] = {{"hw", compute_weight},
                  {"weighted", compute_uneven_weight},
                  {"toggle", count_toggles},
                  {"zero", compute_nonzero_flag},
                  {"variance", compute_weight}};
    name = name ? name : "hw";
    *leakage = (lg_leakage){name, strcasecmp(name, "variance") == 0, strcasecmp(name, "none") == 0};
    if (leakage->is_silent)
        return LG_OK;
    double values[256];
    size_t model = 0;
    while (model < LG_COUNT(MODELS) && strcasecmp(MODELS[model].name, name) != 0)
        model++;
    if (model == LG_COUNT(MODELS))
        LG_TRY(read_values(name, values, error));
    for (size_t value = 0; value < 256 && model < LG_COUNT(MODELS); value++)
        values[value] = MODELS[model].of((uint8_t)value);
    for (size_t value = 0; value < 256; value++)
        values[value] = values[value % (1U << value_bits)];
    if (!lg_leakage_set_levels(values, leakage))
        return lg_fail(error, LG_BAD_INPUT, "%s: the 256 values must be finite and not all alike",
                       name);
    return LG_OK;
}

size_t lg_leakage_find_strongest_bit(const lg_leakage *leakage, double *difference) {
    size_t best = 0;
    *difference = 0;
    for (size_t bit = 0; bit < 8 && !leakage->is_masked; bit++) {
        double sum = 0;
        for (size_t value = 0; value < 256; value++)
            sum += (value >> bit & 1 ? 1 : -1) * (double)leakage->level[value] / 128;
        if (fabs(sum) > *difference + 1e-6) {
            *difference = fabs(sum);
            best = bit;
        }
    }
    return best;
}
