#include "preprocess/stage.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "util/parse.h"

/* Saved states name a stage, so the order is free. */
static const lg_stage_ops *const STAGES[] = {
    &lg_reject_stage,         &lg_winsorize_stage, &lg_align_stage,      &lg_elastic_stage,
    &lg_normalize_stage,      &lg_centre_stage,    &lg_highpass_stage,   &lg_lowpass_stage,
    &lg_bandpass_stage,       &lg_detrend_stage,   &lg_components_stage, &lg_spectrum_stage,
    &lg_integrate_stage,      &lg_average_stage,   &lg_window_stage,     &lg_blank_stage,
    &lg_align_to_first_stage,
};

const lg_stage_ops *lg_get_stage_ops(size_t index) {
    return index < LG_COUNT(STAGES) ? STAGES[index] : NULL;
}

static lg_status report_unknown_stage(const char *name, size_t length, lg_error *error) {
    char list[1000] = "";
    for (size_t i = 0, used = 0; i < LG_COUNT(STAGES); i++)
        if (STAGES[i]->usage)
            used += (size_t)snprintf(list + used, sizeof list - used, "%s%s%s", used ? ", " : "",
                                     STAGES[i]->name, STAGES[i]->usage);
    return lg_fail(error, LG_BAD_USAGE,
                   "--preprocess: unknown stage \"%.*s\"; expected none, auto, or a list of %s",
                   (int)lg_min(length, 60), name, list);
}

lg_status lg_stage_parse_spec(const char **text, lg_stage_spec *spec, lg_error *error) {
    const char *start = *text, *cursor = start + strcspn(start, ":,");
    size_t length = (size_t)(cursor - start);
    *spec = (lg_stage_spec){0};
    for (size_t i = 0; i < LG_COUNT(STAGES); i++)
        if (STAGES[i]->usage && strlen(STAGES[i]->name) == length &&
            strncmp(STAGES[i]->name, start, length) == 0)
            spec->ops = STAGES[i];
    if (!spec->ops)
        return report_unknown_stage(start, length, error);
    bool is_valid = true;
    for (; is_valid && *cursor == ':'; cursor += length) {
        char number[40];
        length = strcspn(++cursor, ":,");
        snprintf(number, sizeof number, "%.*s", (int)lg_min(length, sizeof number), cursor);
        is_valid = length < sizeof number && spec->argument_count < spec->ops->max_arguments &&
                   lg_parse_number(number, &spec->arguments[spec->argument_count++]);
    }
    if (!is_valid || spec->argument_count < spec->ops->min_arguments)
        return lg_fail(error, LG_BAD_USAGE, "--preprocess %.*s: expected %s%s",
                       (int)lg_min(strcspn(start, ","), 100), start, spec->ops->name,
                       spec->ops->usage);
    *text = cursor + (*cursor == ',');
    return LG_OK;
}

lg_stage_text lg_stage_format_spec(const lg_stage_spec *spec) {
    lg_stage_text result;
    size_t used = (size_t)snprintf(result.text, sizeof result.text, "%s", spec->ops->name);
    for (size_t i = 0; i < spec->argument_count; i++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, ":%.12g",
                                 spec->arguments[i]);
    for (char *comma = result.text; (comma = strchr(comma, ','));) /* the host program's locale */
        *comma = '.';
    return result;
}

lg_status lg_stage_check_argument(const lg_stage *stage, size_t index, double low, double high,
                                  bool is_integer, lg_error *error) {
    double value = lg_stage_get_argument(stage, index, low);
    if (index >= stage->spec.argument_count ||
        (value >= low && value <= high && (!is_integer || value == floor(value))))
        return LG_OK;
    return lg_fail(error, LG_BAD_USAGE,
                   "--preprocess %s: argument %zu must be %s from %.12g to %.12g",
                   lg_stage_format_spec(&stage->spec).text, index + 1,
                   is_integer ? "an integer" : "a number", low, high);
}

void lg_stage_store_doubles(const lg_stage *stage, const lg_row_block *block, size_t row,
                            const double *values) {
    size_t count = stage->output.samples;
    if (stage->output.type == LG_F64) {
        memcpy((double *)block->output + row * count, values, count * sizeof *values);
        return;
    }
    float *output = (float *)block->output + row * count;
    for (size_t i = 0; i < count; i++)
        output[i] = (float)values[i];
}
