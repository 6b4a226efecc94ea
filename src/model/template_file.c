/* A template file is JSON, with a checksum over its "template" member. Readers ignore unknown
 * members, so format 1 has optional ones. Format 2 adds a cipher other than AES. */
#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "model/template.h"

#include "util/parse.h"

enum { AES_FORMAT = 1, CIPHER_FORMAT = 2, CHECKSUM_SIZE = 17 };
static const char KIND[] = "leakgauge template";

#define FILE_FIELDS "{s:s, s:i, s:s, s:o}"
#define BODY_FIELDS "{s:i, s:s, s:I, s:I, s:I, s:i, s:b, s:o, s:o, s:o, s:o, s:o}"
#define SUBKEY_FIELDS "{s:i, s:I, s:o, s:o, s:o, s:o}"

static json_t *encode_list(const void *values, lg_type type, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, type == LG_F64 ? json_real(((const double *)values)[i])
                                                   : json_integer(((const uint32_t *)values)[i]));
    return list;
}

static json_t *encode_hex(const void *bytes, size_t count) {
    char hex[2 * LG_MAX_FINGERPRINTS * sizeof(uint64_t) + 1];
    lg_format_hex(bytes, count, hex);
    return json_string(hex);
}

static size_t count_coefficients(const lg_template *model, const lg_subkey_template *fitted) {
    return lg_count_features(model->hyperparams, fitted->dimension_count) *
           lg_pad_count(lg_model_count_classes(model->hyperparams.model));
}

static void compute_checksum(const json_t *body, char hex[CHECKSUM_SIZE]) {
    char *text = json_dumps(body, JSON_COMPACT);
    snprintf(hex, CHECKSUM_SIZE, "%016llx",
             text ? (unsigned long long)XXH64(text, strlen(text), 0) : 0);
    free(text);
}

static json_t *encode_subkey(const lg_template *model, size_t subkey) {
    const lg_subkey_template *fitted = &model->subkeys[subkey];
    size_t projection_size = fitted->poi_count * lg_pad_count(fitted->dimension_count);
    return json_pack(
        SUBKEY_FIELDS, "byte", model->hypothesis.subkeys.index[subkey], "dimensions",
        (json_int_t)fitted->dimension_count, "points",
        encode_list(fitted->pois, LG_U32, fitted->poi_count), "projection",
        encode_list(fitted->projection, LG_F64, projection_size), "coefficients",
        encode_list(fitted->coefficients, LG_F64, count_coefficients(model, fitted)), "prior",
        encode_list(fitted->prior, LG_F64, lg_model_count_classes(model->hyperparams.model)));
}

static json_t *encode_cipher(const lg_hypothesis *hypothesis) {
    const lg_cipher_round *round = &hypothesis->round;
    if (round->cipher)
        return json_pack("{s:s, s:i}", "name", round->cipher->name, "depth", (int)round->depth);
    if (hypothesis->kind != LG_TABLE_HYPOTHESIS)
        return json_object();
    json_t *rows = json_array();
    for (size_t input = 0; input < hypothesis->input_count; input++)
        json_array_append_new(
            rows, encode_hex(hypothesis->tables->at[input], hypothesis->candidate_count));
    return json_pack("{s:o}", "intermediates", rows);
}

static json_t *encode_description(const lg_template_info *info) {
    return json_pack("{s:s, s:s, s:s, s:I, s:f, s:f, s:I, s:I, s:o?, s:i}", "target",
                     info->target_name, "model", lg_get_model_name(info->model), "covariance",
                     info->covariance == LG_PER_CLASS ? "per-class" : "pooled", "points",
                     (json_int_t)info->poi_count, "shrinkage", info->shrinkage, "sharing",
                     info->sharing, "trained_on", (json_int_t)info->profiling_count, "validated_on",
                     (json_int_t)info->validation_count, "validated_information",
                     json_real(info->validated_information), "key_dependence",
                     info->key_dependence);
}

static json_t *encode_body(const lg_template *model) {
    const lg_hypothesis *hypothesis = &model->hypothesis;
    json_t *subkeys = json_array();
    for (size_t i = 0; i < hypothesis->subkeys.count; i++)
        json_array_append_new(subkeys, encode_subkey(model, i));
    json_t *body = json_pack(
        BODY_FIELDS, "target", hypothesis->round.target, "round",
        hypothesis->round.depth ? "inner" : "outer", "trace_samples",
        (json_int_t)model->shape.samples, "first_sample", (json_int_t)model->shape.first_sample,
        "sample_step", (json_int_t)model->shape.sample_step, "model", model->hyperparams.model,
        "per_class", model->hyperparams.per_class, "samples",
        encode_list(model->samples, LG_U32, model->sample_count), "means",
        encode_list(model->means, LG_F64, model->sample_count), "cipher", encode_cipher(hypothesis),
        "description", encode_description(&model->info), "bytes", subkeys);
    if (model->deviations)
        json_object_set_new(body, "deviations",
                            encode_list(model->deviations, LG_F64, model->sample_count));
    json_object_set_new(
        body, "fingerprints",
        encode_hex(model->fingerprints, model->fingerprint_count * sizeof *model->fingerprints));
    return body;
}

lg_status lg_template_serialize(const lg_template *model, char **text, lg_error *error) {
    if (model->share_count > 1)
        return lg_fail(error, LG_BAD_USAGE, "a template of two shares has no file format");
    json_t *body = encode_body(model);
    char checksum[CHECKSUM_SIZE];
    compute_checksum(body, checksum);
    bool is_aes = lg_resolve_cipher(model->hypothesis.round.cipher) == lg_get_cipher(0);
    json_auto_t *file =
        json_pack(FILE_FIELDS, "kind", KIND, "format", is_aes ? AES_FORMAT : CIPHER_FORMAT,
                  "checksum", checksum, "template", body);
    char *dumped = json_dumps(file, JSON_COMPACT);
    *text = dumped ? lg_duplicate_bytes(dumped, strlen(dumped) + 1) : NULL;
    free(dumped);
    return *text ? LG_OK : lg_fail(error, LG_NO_MEMORY, "out of memory");
}

static bool decode_reals(const json_t *list, size_t count, double *values) {
    for (size_t i = 0; i < count; i++)
        values[i] = json_number_value(json_array_get(list, i));
    return json_array_size(list) == count;
}

static bool decode_indices(const json_t *list, size_t limit, bool is_ascending, uint32_t *indices) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        uint64_t index = (uint64_t)json_integer_value(json_array_get(list, i));
        if (index >= limit || (is_ascending && i && index <= indices[i - 1]))
            return false;
        indices[i] = (uint32_t)index;
    }
    return json_array_size(list) > 0;
}

static size_t decode_hex(const json_t *hex, void *bytes, size_t capacity) {
    return json_is_string(hex) ? lg_parse_hex(json_string_value(hex), bytes, capacity) : 0;
}

static lg_status report_damage(lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT, "the template is damaged; train it again");
}

static lg_status decode_subkey(json_t *saved, lg_template *model, lg_subkey_template *fitted,
                               lg_error *error) {
    int index = 0;
    json_int_t dimension_count = 0;
    json_t *pois = NULL, *projection = NULL, *coefficients = NULL, *prior = NULL;
    if (json_unpack(saved, SUBKEY_FIELDS, "byte", &index, "dimensions", &dimension_count, "points",
                    &pois, "projection", &projection, "coefficients", &coefficients, "prior",
                    &prior) != 0 ||
        dimension_count < 1 || dimension_count > LG_MAX_DIMENSIONS ||
        json_array_size(pois) > LG_MAX_POINTS ||
        !decode_indices(pois, model->sample_count, false, fitted->pois))
        return report_damage(error);
    fitted->poi_count = json_array_size(pois);
    fitted->dimension_count = (size_t)dimension_count;
    LG_TRY(lg_subkey_template_allocate(fitted, model->hyperparams, error));
    bool is_complete =
        fitted->poi_count == model->subkeys->poi_count &&
        decode_reals(projection, fitted->poi_count * lg_pad_count(fitted->dimension_count),
                     fitted->projection) &&
        decode_reals(coefficients, count_coefficients(model, fitted), fitted->coefficients) &&
        decode_reals(prior, lg_model_count_classes(model->hyperparams.model), fitted->prior);
    return is_complete ? LG_OK : report_damage(error);
}

/* The outer subkeys are not stored; each view gets its own. */
static lg_status create_from_cipher(const json_t *saved, bool is_inner, const json_t *subkeys,
                                    lg_source_shape shape, lg_target target, lg_template **model,
                                    lg_error *error) {
    lg_attack_params params;
    lg_attack_params_init(&params);
    const char *name = json_string_value(json_object_get(saved, "name"));
    const lg_cipher *cipher = name ? lg_find_cipher(name) : lg_get_cipher(0);
    const json_t *rows = json_object_get(saved, "intermediates");
    size_t depth = name ? (size_t)json_integer_value(json_object_get(saved, "depth")) : is_inner;
    if (!cipher || depth > LG_MAX_OUTER_KEY_SIZE / cipher->subkey_count ||
        json_array_size(subkeys) - 1 >= LG_MAX_SUBKEYS || json_array_size(rows) > LG_VALUES)
        return report_damage(error);
    params.outer_key_size = depth * cipher->subkey_count;
    for (params.subkeys.count = 0; params.subkeys.count < json_array_size(subkeys);
         params.subkeys.count++)
        params.subkeys.index[params.subkeys.count] = (uint8_t)json_integer_value(
            json_object_get(json_array_get(subkeys, params.subkeys.count), "byte"));
    LG_OWNED lg_value_table *table = NULL;
    LG_TRY(LG_NEW(table, 1, error));
    for (size_t input = 0; input < json_array_size(rows); input++)
        params.intermediates = lg_matrix_slice_columns(
            lg_matrix_of(table, LG_U8, input + 1, LG_VALUES),
            (lg_span){0, decode_hex(json_array_get(rows, input), table->at[input], LG_VALUES)});
    for (lg_field field = LG_LABELS; field < LG_FIELD_COUNT; field++)
        shape.width[field] = rows || field == LG_LABELS ? LG_VALUES : cipher->block_size;
    return lg_template_create(&params, &shape, (lg_target_choice){cipher, target}, model, NULL) ==
                   LG_OK
               ? LG_OK
               : report_damage(error);
}

static lg_status decode_description(const json_t *saved, lg_template *model, lg_error *error) {
    lg_template_info *info = &model->info;
    const json_t *information = json_object_get(saved, "validated_information");
    info->validated_information =
        json_is_number(information) ? json_number_value(information) : NAN;
    info->profiling_count = (size_t)json_integer_value(json_object_get(saved, "trained_on"));
    info->validation_count = (size_t)json_integer_value(json_object_get(saved, "validated_on"));
    size_t dependence = (size_t)json_integer_value(json_object_get(saved, "key_dependence"));
    info->key_dependence = (lg_key_dependence)lg_min(dependence, LG_INPUT_DEPENDENT);
    model->hyperparams.poi_count = model->subkeys->poi_count;
    model->hyperparams.shrinkage = json_number_value(json_object_get(saved, "shrinkage"));
    model->hyperparams.sharing = json_number_value(json_object_get(saved, "sharing"));
    return lg_template_fill_info(model, error);
}

static lg_status decode_body(json_t *body, lg_template **model, lg_error *error) {
    int target = 0, class_model = 0, per_class = 0;
    const char *round = NULL;
    json_int_t width = 0, first = 0, step = 0;
    json_t *samples = NULL, *means = NULL, *subkeys = NULL, *cipher = NULL, *description = NULL;
    if (json_unpack(body, BODY_FIELDS, "target", &target, "round", &round, "trace_samples", &width,
                    "first_sample", &first, "sample_step", &step, "model", &class_model,
                    "per_class", &per_class, "samples", &samples, "means", &means, "cipher",
                    &cipher, "description", &description, "bytes", &subkeys) != 0 ||
        target < LG_NO_TARGET || target >= LG_TARGETS || class_model < 0 ||
        class_model >= LG_BIT_0 + LG_BITS)
        return report_damage(error);
    lg_source_shape shape = {
        .samples = (size_t)width, .first_sample = (size_t)first, .sample_step = (size_t)step};
    LG_TRY(create_from_cipher(cipher, strcmp(round, "inner") == 0, subkeys, shape, target, model,
                              error));
    lg_template *loaded = *model;
    const json_t *deviations = json_object_get(body, "deviations");
    size_t count = loaded->sample_count = json_array_size(samples);
    loaded->hyperparams = (lg_template_hyperparams){class_model, per_class};
    LG_TRY(LG_NEW(loaded->samples, count, error));
    LG_TRY(LG_NEW(loaded->means, count, error));
    if (deviations)
        LG_TRY(LG_NEW(loaded->deviations, count, error));
    if (!decode_indices(samples, lg_min(shape.samples, UINT32_MAX), true, loaded->samples) ||
        !decode_reals(means, count, loaded->means) ||
        (deviations && !decode_reals(deviations, count, loaded->deviations)))
        return report_damage(error);
    loaded->fingerprint_count = decode_hex(json_object_get(body, "fingerprints"),
                                           loaded->fingerprints, sizeof loaded->fingerprints) /
                                sizeof *loaded->fingerprints;
    for (size_t i = 0; i < json_array_size(subkeys); i++)
        LG_TRY(decode_subkey(json_array_get(subkeys, i), loaded, &loaded->subkeys[i], error));
    return decode_description(description, loaded, error);
}

static lg_status decode_file(json_t *file, lg_template **model, lg_error *error) {
    const char *kind = NULL, *saved_checksum = NULL;
    int format = 0;
    json_t *body = NULL;
    if (json_unpack(file, FILE_FIELDS, "kind", &kind, "format", &format, "checksum",
                    &saved_checksum, "template", &body) != 0 ||
        strcmp(kind, KIND) != 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "this is not a whole template, as attack --method template --save writes");
    if (format < AES_FORMAT || format > CIPHER_FORMAT)
        return lg_fail(error, LG_BAD_INPUT,
                       "the template has format %d and this version reads formats up to %d; "
                       "upgrade leakgauge",
                       format, CIPHER_FORMAT);
    char checksum[CHECKSUM_SIZE];
    compute_checksum(body, checksum);
    if (strcmp(checksum, saved_checksum) != 0)
        return lg_fail(error, LG_BAD_INPUT,
                       "the template (format %d) is damaged: its checksum does not match", format);
    return decode_body(body, model, error);
}

lg_status lg_template_load(const char *path, lg_template **model, lg_error *error) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return lg_fail(error, LG_FILE_ERROR,
                       "%s: cannot open: %s; attack --method template --save writes a template",
                       path, strerror(errno));
    json_auto_t *file = json_loadf(stream, 0, NULL);
    fclose(stream);
    LG_SCOPED(lg_template) loaded = NULL;
    lg_error cause;
    if (decode_file(file, &loaded, &cause) != LG_OK)
        return lg_fail(error, cause.status, "%s: %s", path, cause.message);
    loaded->path = lg_format_string("%s", path);
    *model = LG_TAKE(loaded);
    return LG_OK;
}

bool lg_is_intact_template_file(const char *path) {
    struct stat status;
    LG_SCOPED(lg_template) model = NULL;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           lg_template_load(path, &model, NULL) == LG_OK;
}
