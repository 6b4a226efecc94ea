#include "report/output_directory.h"

#include <string.h>

#include "io/npy_writer.h"
#include "report/page.h"
#include "report/render.h"
#include "util/path.h"

enum { VALUES_PER_WRITE = 1 << 21 };

static const char *const EXTENSIONS[LG_FIGURE_FORMAT_COUNT] = {"svg", "png", "pdf"};

const char *lg_get_figure_extension(unsigned format) {
    return EXTENSIONS[format];
}

lg_status lg_parse_figure_formats(const char *list, unsigned *formats, lg_error *error) {
    *formats = 0;
    for (const char *next = list; strcmp(list, "none") != 0; next++) {
        next += strspn(next, " ");
        size_t length = strcspn(next, ", "), format = 0;
        while (format < LG_FIGURE_FORMAT_COUNT &&
               (length != 3 || strncasecmp(next, EXTENSIONS[format], 3) != 0))
            format++;
        if (format == LG_FIGURE_FORMAT_COUNT)
            return lg_fail(error, LG_BAD_USAGE,
                           "--figures: \"%.200s\" is not a list of svg, png and pdf, nor none",
                           list);
        *formats |= 1U << format;
        next += length;
        if (!*next)
            break;
    }
    return LG_OK;
}

typedef struct {
    lg_write_policy *policy;
    const lg_report_contents *contents;
} directory_writer;

static lg_status open_file(directory_writer *writer, const char *name, const char *extension,
                           FILE **out, lg_error *error) {
    LG_OWNED char *path = lg_format_string("%s/%s.%s", writer->contents->path, name, extension);
    if (!path)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    lg_output *output = NULL;
    LG_TRY(lg_write_policy_open_file(writer->policy, path, writer->contents->is_private, &output,
                                     error));
    *out = output->stream;
    return LG_OK;
}

static lg_status write_array(directory_writer *writer, lg_context *context, const lg_array *array,
                             lg_error *error) {
    FILE *out = NULL;
    LG_TRY(open_file(writer, array->name, "npy", &out, error));
    lg_npy_write_header(out, LG_F64, array->shape, array->dimensions);
    size_t size = lg_array_count_values(array);
    for (size_t done = 0; done < size; done += VALUES_PER_WRITE) {
        LG_TRY(lg_context_report_progress(context, "writing", "values", (double)done, (double)size,
                                          error));
        fwrite(array->values + done, sizeof(double), lg_min(VALUES_PER_WRITE, size - done), out);
    }
    return LG_OK;
}

/* The list of shapes tells `report` which of the directory's arrays belong to this result. */
static lg_status write_result(directory_writer *writer, lg_context *context, lg_result *result,
                              lg_error *error) {
    json_t *shapes = json_object();
    lg_result_set_member(result, "saved_arrays", shapes);
    for (size_t i = 0; i < result->array_count; i++) {
        const lg_array *array = result->arrays[i];
        LG_TRY(write_array(writer, context, array, error));
        json_t *shape = json_array();
        for (size_t k = 0; k < array->dimensions; k++)
            json_array_append_new(shape, json_integer((json_int_t)array->shape[k]));
        json_object_set_new(shapes, array->name, shape);
    }
    LG_OWNED char *json = lg_result_json(result);
    if (!json)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    FILE *out = NULL;
    LG_TRY(open_file(writer, "result", "json", &out, error));
    fprintf(out, "%s\n", json);
    return LG_OK;
}

static lg_status write_figures(directory_writer *writer, lg_context *context,
                               const lg_charts *charts, lg_result *result, lg_error *error) {
    json_t *names = json_array();
    lg_result_set_member(result, "saved_figures", names);
    for (size_t i = 0; i < charts->count; i++)
        for (lg_figure_format format = 0; format < LG_FIGURE_FORMAT_COUNT; format++) {
            if (!(writer->contents->figure_formats >> format & 1))
                continue;
            LG_TRY(lg_context_report_progress(context, "drawing", "figures", (double)i,
                                              (double)charts->count, error));
            FILE *out = NULL;
            LG_TRY(open_file(writer, charts->at[i].name, EXTENSIONS[format], &out, error));
            LG_TRY(lg_chart_render(&charts->at[i], format, LG_WIDE_FIGURE, out, error));
            json_array_append_new(names,
                                  json_sprintf("%s.%s", charts->at[i].name, EXTENSIONS[format]));
        }
    return LG_OK;
}

lg_status lg_output_directory_write(lg_write_policy *policy, lg_context *context,
                                    const lg_report_contents *contents, lg_result *result,
                                    lg_error *error) {
    LG_SCOPED(lg_charts) charts = NULL;
    LG_TRY(lg_charts_create(&contents->views, &charts, error));
    LG_TRY(lg_create_directories(contents->path, error));
    directory_writer writer = {policy, contents};
    LG_TRY(write_figures(&writer, context, charts, result, error));
    FILE *page = NULL;
    LG_TRY(open_file(&writer, "report", "html", &page, error));
    LG_TRY(lg_page_write(&contents->views, charts, context, page, error));
    if (contents->saves_result)
        LG_TRY(write_result(&writer, context, result, error));
    return lg_write_policy_commit(policy, error);
}
