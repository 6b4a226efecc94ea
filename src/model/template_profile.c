#include "model/template_profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "math/linear.h"
#include "model/contrasts.h"

struct lg_profiler {
    const lg_template *model;
    size_t subkey_count, class_poi_count;
    lg_model class_model;
    lg_sums *sums;
    lg_products *products;
    lg_pair *pairs; /* those that any subkey needs, sorted */
    size_t pair_count;
    lg_products *by_class[LG_MAX_SUBKEYS];
    lg_profile *profiles;
    double *slopes; /* [subkey][sample] */
    lg_plane *scratch;
    lg_buffer labels, class_values;
    uint32_t (*pois)[LG_MAX_POINTS];
};

static lg_pair order_pair(uint32_t a, uint32_t b) {
    return a < b ? (lg_pair){a, b} : (lg_pair){b, a};
}

static int compare_pairs(const void *a, const void *b) {
    const lg_pair *left = a, *right = b;
    return left->x != right->x ? (left->x > right->x) - (left->x < right->x)
                               : (left->y > right->y) - (left->y < right->y);
}

/* Subkeys often share samples, and then their products are summed once. */
static lg_status list_pairs(lg_profiler *profiler, size_t poi_count, lg_error *error) {
    size_t samples = profiler->model->sample_count;
    size_t word_count = lg_ceil_div(profiler->subkey_count, 64);
    LG_OWNED uint64_t *users = NULL; /* of each sample, as a bit set of subkeys */
    LG_TRY(LG_NEW(users, samples * word_count, error));
    LG_TRY(
        LG_NEW(profiler->pairs, profiler->subkey_count * poi_count * (poi_count + 1) / 2, error));
    for (size_t subkey = 0; subkey < profiler->subkey_count; subkey++)
        for (size_t i = 0; i < poi_count; i++)
            users[profiler->pois[subkey][i] * word_count + subkey / 64] |= (uint64_t)1
                                                                           << subkey % 64;
    for (uint32_t x = 0; x < samples; x++)
        for (uint32_t y = x; y < samples; y++) {
            uint64_t common = 0;
            for (size_t word = 0; word < word_count; word++)
                common |= users[x * word_count + word] & users[y * word_count + word];
            if (common)
                profiler->pairs[profiler->pair_count++] = (lg_pair){x, y};
        }
    lg_products_layout layout = {profiler->pairs, profiler->pair_count, 1, false};
    return lg_products_create(layout, &profiler->products, error);
}

static lg_status create_profile(lg_profiler *profiler, size_t subkey, size_t poi_count,
                                lg_error *error) {
    lg_profile *profile = &profiler->profiles[subkey];
    size_t stride = lg_pad_count(poi_count), count = 0;
    *profile = (lg_profile){profiler->model->subkeys[subkey].admitted_count, stride};
    LG_TRY(LG_NEW(profile->mean, (2 + LG_VALUES + stride) * stride, error));
    profile->common_slope = profile->mean + stride;
    profile->deviations = profile->common_slope + stride;
    profile->scatter = profile->deviations + LG_VALUES * stride;
    if (profiler->class_poi_count == 0)
        return LG_OK;
    lg_pair pairs[LG_MAX_DIMENSIONS * LG_MAX_DIMENSIONS];
    for (uint32_t i = 0; i < profiler->class_poi_count; i++)
        for (uint32_t j = 0; j <= i; j++)
            pairs[count++] = (lg_pair){i, j};
    lg_products_layout layout = {pairs, count, lg_model_count_classes(profiler->class_model),
                                 false};
    LG_TRY(lg_products_create(layout, &profiler->by_class[subkey], error));
    profile->by_class = profiler->by_class[subkey];
    return LG_OK;
}

lg_status lg_profiler_create(const lg_template *model, size_t class_poi_count, lg_model class_model,
                             lg_profiler **profiler, lg_error *error) {
    LG_SCOPED(lg_profiler) created = NULL;
    LG_TRY(LG_NEW(created, 1, error));
    size_t subkey_count = model->hypothesis.subkeys.count, poi_count = model->subkeys[0].poi_count;
    *created = (lg_profiler){model, subkey_count, class_poi_count, class_model};
    LG_TRY(LG_NEW(created->profiles, subkey_count, error));
    LG_TRY(LG_NEW(created->pois, subkey_count, error));
    for (size_t subkey = 0; subkey < subkey_count; subkey++) {
        memcpy(created->pois[subkey], model->subkeys[subkey].pois, sizeof created->pois[subkey]);
        LG_TRY(create_profile(created, subkey, poi_count, error));
    }
    LG_TRY(list_pairs(created, poi_count, error));
    LG_TRY(lg_sums_create((lg_sums_layout){model->sample_count, subkey_count, LG_VALUES, 1},
                          &created->sums, error));
    LG_TRY(LG_NEW(created->slopes, subkey_count * created->sums->panels * LG_PANEL, error));
    *profiler = LG_TAKE(created);
    return LG_OK;
}

void lg_profiler_destroy(lg_profiler *profiler) {
    if (!profiler)
        return;
    for (size_t subkey = 0; profiler->profiles && subkey < profiler->subkey_count; subkey++) {
        lg_products_destroy(profiler->by_class[subkey]);
        lg_release(profiler->profiles[subkey].mean);
    }
    lg_sums_destroy(profiler->sums);
    lg_products_destroy(profiler->products);
    lg_release(profiler->profiles);
    lg_release(profiler->pois);
    lg_release(profiler->pairs);
    lg_release(profiler->slopes);
    lg_release(profiler->labels.bytes);
    lg_release(profiler->class_values.bytes);
    lg_release(profiler);
}

static lg_status add_by_class(lg_profiler *profiler, const lg_poi_reader *reader, lg_labels labels,
                              lg_error *error) {
    lg_context *context = reader->context;
    size_t rows = reader->rows.count, width = profiler->class_poi_count;
    LG_TRY(lg_buffer_reserve(&profiler->class_values, rows * (width + 1) * sizeof(double), error));
    double *class_values = profiler->class_values.bytes;
    uint16_t *classes = (uint16_t *)(class_values + rows * width);
    for (size_t subkey = 0; subkey < profiler->subkey_count; subkey++) {
        for (size_t row = 0; row < rows; row++) {
            const double *values = reader->values + row * profiler->model->sample_count;
            classes[row] =
                lg_model_get_class(profiler->class_model,
                                   (uint8_t)labels.values[row * profiler->subkey_count + subkey]);
            for (size_t i = 0; i < width; i++)
                class_values[row * width + i] = i < profiler->profiles[subkey].poi_count
                                                    ? values[profiler->pois[subkey][i]]
                                                    : 0;
        }
        LG_TRY(lg_products_update(profiler->by_class[subkey], context,
                                  lg_matrix_of(class_values, LG_F64, rows, width),
                                  (lg_labels){classes}, error));
    }
    return LG_OK;
}

lg_status lg_profiler_add_rows(lg_profiler *profiler, const lg_poi_reader *reader,
                               lg_error *error) {
    const lg_template *model = profiler->model;
    lg_context *context = reader->context;
    lg_matrix values =
        lg_matrix_of(reader->values, LG_F64, reader->rows.count, model->sample_count);
    lg_labels labels;
    LG_TRY(lg_compute_correct_labels(&model->hypothesis, reader->inputs, values.rows,
                                     &profiler->labels, &labels, error));
    LG_TRY(lg_sums_update(profiler->sums, context, values, labels, error));
    LG_TRY(lg_products_update(profiler->products, context, values, (lg_labels){0}, error));
    return profiler->class_poi_count ? add_by_class(profiler, reader, labels, error) : LG_OK;
}

static void read_class_sums(lg_profiler *profiler, size_t subkey, lg_plane *plane) {
    lg_profile *profile = &profiler->profiles[subkey];
    lg_contrasts line;
    lg_contrasts_compute(LG_HAMMING_WEIGHT, profile->counts, &line);
    for (size_t panel = 0; panel < profiler->sums->panels; panel++) {
        lg_moments total;
        lg_sums_compute_total_moments(profiler->sums, panel, &total);
        lg_sums_compute_deviations(profiler->sums, panel, subkey, total.mean, plane->at[0]);
        double *slopes = profiler->slopes + (subkey * profiler->sums->panels + panel) * LG_PANEL;
        memset(slopes, 0, LG_PANEL * sizeof *slopes);
        for (size_t value = 0; value < LG_VALUES; value++)
            lg_add_scaled_vector(slopes, plane->at[value],
                                 line.at[0][value] * (line.at[0][1] - line.at[0][0]), LG_PANEL);
        for (size_t i = 0; i < profile->poi_count; i++) {
            size_t lane = profiler->pois[subkey][i] - panel * LG_PANEL;
            if (lane >= LG_PANEL)
                continue;
            profile->mean[i] = total.mean[lane];
            for (size_t value = 0; value < LG_VALUES; value++)
                profile->deviations[value * profile->stride + i] = plane->at[value][lane];
        }
    }
}

static void read_profile(void *shared, size_t subkey, size_t worker) {
    lg_profiler *profiler = shared;
    lg_profile *profile = &profiler->profiles[subkey];
    profile->trace_count = (double)profiler->sums->traces;
    memcpy(profile->counts, lg_sums_get_counts(profiler->sums, subkey), sizeof profile->counts);
    read_class_sums(profiler, subkey, profiler->scratch + worker);
    for (size_t i = 0; i < profile->poi_count; i++)
        for (size_t j = 0; j <= i; j++) {
            lg_pair key = order_pair(profiler->pois[subkey][i], profiler->pois[subkey][j]);
            const lg_pair *pair =
                bsearch(&key, profiler->pairs, profiler->pair_count, sizeof key, compare_pairs);
            double *scatter = &profile->scatter[i * profile->stride + j];
            lg_products_read(profiler->products, 0, (lg_span){(size_t)(pair - profiler->pairs), 1},
                             scatter, NULL);
            profile->scatter[j * profile->stride + i] = *scatter;
        }
    if (profiler->by_class[subkey])
        lg_products_finalize_state(profiler->by_class[subkey]);
}

lg_status lg_profiler_read_profiles(lg_profiler *profiler, lg_context *context,
                                    const lg_profile **profiles, lg_error *error) {
    LG_OWNED lg_plane *scratch = NULL;
    LG_TRY(LG_NEW(scratch, lg_context_get_thread_count(context), error));
    profiler->scratch = scratch;
    lg_sums_finalize_state(profiler->sums, context);
    lg_products_finalize_state(profiler->products);
    LG_TRY(lg_run_tasks(context, profiler->subkey_count, read_profile, profiler, error));
    size_t width = profiler->sums->panels * LG_PANEL;
    for (size_t subkey = 0; subkey < profiler->subkey_count; subkey++)
        for (size_t i = 0; i < profiler->profiles[subkey].poi_count; i++) {
            double sum = 0;
            for (size_t other = 0; other < profiler->subkey_count; other++)
                sum += profiler->slopes[other * width + profiler->pois[subkey][i]];
            profiler->profiles[subkey].common_slope[i] = sum / (double)profiler->subkey_count;
        }
    *profiles = profiler->profiles;
    return LG_OK;
}
