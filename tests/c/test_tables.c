/* Random numbers, histograms and the permutation kernels at every CPU level. */
#include <string.h>

#include "check.h"
#include "permutation/table_weights.h"

enum { TRACES = 1237 };

TEST(random_kernels_agree_across_cpu_levels) {
    enum { COUNT = 1 << 16 };
    static uint32_t words[2][COUNT];
    static float normals[2][COUNT];
    LG_SCOPED(lg_context) context = NULL;
    assert_ok(lg_context_create(&context, &error));
    for (lg_cpu_level level = LG_SCALAR; level < LG_CPU_LEVEL_COUNT; level++) {
        lg_context_configure(context, 1, level);
        lg_random random = lg_random_create_stream(5, LG_FOR_TESTS, 1, 2);
        lg_random_kernels_select(context)->draw_words(&random, words[level > 0], COUNT);
        lg_random_kernels_select(context)->draw_normals(&random, normals[level > 0], COUNT);
        assert_memory_equal(words[0], words[level > 0], sizeof words[0]);
        double moments[5] = {0};
        for (size_t i = 0; i < COUNT; i++) {
            assert_near(normals[level > 0][i], normals[0][i], 1e-5);
            for (int k = 1; k < 5; k++)
                moments[k] += pow(normals[0][i], k) / COUNT;
        }
        assert_near(moments[1], 0, 0.015);
        assert_near(moments[2], 1, 0.02);
        assert_near(moments[3], 0, 0.06);
        assert_near(moments[4], 3, 0.15);
    }
}

/* Counts the column twice: all waiting, and in two merged halves. */
static void count_column(lg_context *context, const float *samples, const uint16_t *labels,
                         size_t classes, lg_levels *levels, uint32_t *table) {
    LG_SCOPED(lg_histograms) whole = NULL;
    LG_SCOPED(lg_histograms) first = NULL;
    LG_SCOPED(lg_histograms) second = NULL;
    lg_histograms **all[] = {&whole, &first, &second};
    const lg_span rows[] = {{0, TRACES}, {0, 500}, {500, TRACES - 500}};
    for (size_t i = 0; i < 3; i++) {
        assert_ok(lg_histograms_create((lg_histograms_layout){1, NULL, 1, classes, SIZE_MAX},
                                       all[i], &error));
        assert_ok(lg_histograms_update(
            *all[i], context, lg_matrix_of(samples + rows[i].first, LG_F32, rows[i].count, 1),
            (lg_labels){labels + rows[i].first, 1, classes}, &error));
    }
    lg_accumulator *merged = (lg_accumulator *)first;
    assert_ok(merged->kind->merge(merged, (lg_accumulator *)second, context, &error));
    static uint32_t tables[2][LG_MAX_LEVELS * LG_TABLE_CLASSES];
    memset(tables, 0, sizeof tables);
    for (size_t i = 0; i < 2; i++) {
        LG_OWNED lg_column_reader **readers = NULL;
        assert_ok(lg_column_readers_create(*all[i], context, &readers, &error));
        *levels = *lg_column_open(readers[0], 0);
        lg_column_count_classes(readers[0], 0, NULL, LG_TABLE_CLASSES, tables[i]);
    }
    assert_memory_equal(tables[0], tables[1], sizeof tables[0]);
    memcpy(table, tables[0], sizeof tables[0]);
}

TEST(histograms_count_all_traces_and_merge_exactly) {
    LG_SCOPED(lg_context) context = NULL;
    assert_ok(lg_context_create(&context, &error));
    static uint32_t table[LG_MAX_LEVELS * LG_TABLE_CLASSES];
    static const double SCALES[] = {1e-30, 1, 1e30};
    for (size_t trial = 0; trial < 3 * LG_CPU_LEVEL_COUNT; trial++) {
        lg_context_configure(context, 1, (lg_cpu_level)(trial % LG_CPU_LEVEL_COUNT));
        lg_random random = lg_random_create_stream(trial, LG_FOR_TESTS, 0, 0);
        float samples[TRACES];
        uint16_t labels[TRACES];
        for (size_t i = 0; i < TRACES; i++) {
            samples[i] = (float)(lg_random_draw_normal(&random) *
                                 SCALES[trial / LG_CPU_LEVEL_COUNT] * (i < 500 ? 1 : 3));
            labels[i] = (uint16_t)lg_random_draw_below(&random, 9);
        }
        lg_levels levels;
        count_column(context, samples, labels, 9, &levels, table);
        assert_in_range(levels.count, LG_MAX_LEVELS / 2, LG_MAX_LEVELS);
        for (size_t i = 0; i < TRACES; i++) {
            size_t level = levels.count - 1;
            while (level && levels.value[level] > samples[i])
                level--;
            assert_true(samples[i] < levels.value[level] + ldexp(1, levels.exponent));
            assert_true(table[level * LG_TABLE_CLASSES + labels[i]]-- > 0);
        }
    }
}

/* Checks the cut against counting, and returns the statistics of its table. */
static void evaluate_shuffled_table(lg_context *context, const lg_margins *margins,
                                    lg_table_weights *const designs[3], uint32_t rotation,
                                    lg_table_value values[3]) {
    static uint32_t running[(TRACES + 1) * LG_TABLE_CLASSES],
        table[LG_MAX_LEVELS * LG_TABLE_CLASSES];
    uint8_t labels[TRACES];
    lg_shuffled_labels ring = {rotation % 7, labels, running};
    lg_random random = lg_random_create_stream(rotation, LG_FOR_TESTS, 0, 0);
    const lg_table_kernels *kernels = lg_table_kernels_select(context);
    kernels->shuffle_labels(margins, lg_random_kernels_select(context), &random, &ring);
    kernels->build_table(margins, &ring, designs[0], rotation, table);
    for (size_t i = 0; i < 3; i++)
        values[i] = kernels->evaluate_table(margins, designs[i], table);
    uint32_t counts[LG_TABLE_CLASSES] = {0};
    for (size_t i = 0, bin = 0; i < TRACES; i++) {
        bin += i == designs[0]->ends[bin];
        uint8_t label = labels[(rotation + i) % TRACES];
        table[bin * margins->stride + label]--;
        counts[label]++;
    }
    assert_memory_equal(counts, margins->counts, sizeof counts);
    for (size_t i = 0; i < (size_t)designs[0]->bins * margins->stride; i++)
        assert_int_equal(table[i], 0);
}

TEST(table_kernels_agree_across_cpu_levels) {
    static const size_t CLASSES[] = {2, 9, 37, 256};
    LG_SCOPED(lg_context) context = NULL;
    assert_ok(lg_context_create(&context, &error));
    for (uint32_t trial = 0; trial < 16; trial++) {
        lg_random random = lg_random_create_stream(trial, LG_FOR_TESTS, 0, 0);
        lg_levels levels = {.count = 41};
        uint64_t counts[LG_TABLE_CLASSES] = {0};
        for (size_t i = 0; i < TRACES; i++) {
            size_t level = i < levels.count ? i
                                            : lg_random_draw_below(&random, 21) +
                                                  lg_random_draw_below(&random, 21);
            levels.value[level] = (double)level;
            levels.total[level]++;
            counts[lg_random_draw_below(&random, CLASSES[trial % 4])]++;
        }
        lg_margins margins;
        lg_bins bins;
        lg_compute_margins(counts, &margins);
        lg_create_uniform_bins(&levels, 1, &bins);
        lg_table_weights *designs[] = {lg_create_smoothed_weights(&bins, 2.2, 1.3),
                                       lg_create_identity_weights(&bins, LG_PEARSON),
                                       lg_create_moment_weights(&levels, &bins, 2)};
        uint32_t rotation =
            trial < 2 ? trial * (TRACES - 1) : (uint32_t)lg_random_draw_below(&random, TRACES);
        lg_table_value values[LG_CPU_LEVEL_COUNT][3];
        for (lg_cpu_level level = LG_SCALAR; level < LG_CPU_LEVEL_COUNT; level++) {
            lg_context_configure(context, 1, level);
            evaluate_shuffled_table(context, &margins, designs, rotation, values[level]);
            for (size_t i = 0; i < 3; i++) {
                lg_table_value scalar = values[0][i];
                assert_near(values[level][i].statistic, scalar.statistic,
                            1e-5 * (scalar.statistic + 1));
                assert_near(values[level][i].ratio, scalar.ratio, 1e-5 * (scalar.ratio + 1));
            }
        }
        for (size_t i = 0; i < 3; i++)
            lg_release(designs[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_kernels_agree_across_cpu_levels),
        cmocka_unit_test(histograms_count_all_traces_and_merge_exactly),
        cmocka_unit_test(table_kernels_agree_across_cpu_levels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
