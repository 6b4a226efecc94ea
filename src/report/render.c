#include "report/render.h"

#include <cairo-pdf.h>
#include <cairo-svg.h>
#include <stdlib.h>
#include <string.h>

#include "leakgauge/figure.h"
#include "report/layout.h"

enum { PIXELS_PER_POINT = 2 };

static cairo_status_t write_bytes(void *out, const unsigned char *data, unsigned length) {
    fwrite(data, 1, length, out);
    return CAIRO_STATUS_SUCCESS;
}

/* Takes ownership of `surface`. */
static cairo_t *create_drawing(cairo_surface_t *surface) {
    cairo_t *cairo = cairo_create(surface);
    cairo_surface_destroy(surface);
    lg_drawing_init(cairo);
    return cairo;
}

static cairo_surface_t *create_surface(lg_figure_format format, double width, double height,
                                       FILE *out) {
    if (format == LG_SVG)
        return cairo_svg_surface_create_for_stream(write_bytes, out, width, height);
    if (format == LG_PDF)
        return cairo_pdf_surface_create_for_stream(write_bytes, out, width, height);
    cairo_surface_t *image = cairo_image_surface_create(
        CAIRO_FORMAT_RGB24, (int)width * PIXELS_PER_POINT, (int)height * PIXELS_PER_POINT);
    cairo_surface_set_device_scale(image, PIXELS_PER_POINT, PIXELS_PER_POINT);
    return image;
}

lg_status lg_chart_render(const lg_chart *chart, lg_figure_format format, double width, FILE *out,
                          lg_error *error) {
    cairo_t *cairo = create_drawing(create_surface(LG_PNG, 1, 1, NULL));
    double height = lg_chart_compute_height(cairo, chart, width);
    cairo_destroy(cairo);
    cairo = create_drawing(create_surface(format, width, height, out));
    lg_chart_draw(cairo, chart, width);
    cairo_surface_t *surface = cairo_get_target(cairo);
    cairo_status_t status = cairo_status(cairo);
    if (!status && format == LG_PNG)
        status = cairo_surface_write_to_png_stream(surface, write_bytes, out);
    cairo_surface_finish(surface);
    status = status ? status : cairo_surface_status(surface);
    cairo_destroy(cairo);
    if (status)
        return lg_fail(error, LG_FILE_ERROR, "cannot draw the figure \"%s\": %s", chart->name,
                       cairo_status_to_string(status));
    return LG_OK;
}

lg_status lg_chart_render_svg(const lg_chart *chart, double width, char **svg, lg_error *error) {
    char *buffer = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&buffer, &length);
    if (!out)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    lg_status status = lg_chart_render(chart, LG_SVG, width, out, error);
    *svg = fclose(out) == 0 && status == LG_OK ? lg_format_string("%s", buffer) : NULL;
    free(buffer);
    return *svg || status != LG_OK ? status : lg_fail(error, LG_NO_MEMORY, "out of memory");
}

lg_status lg_result_figure(const lg_result *result, const char *name, char **svg, lg_error *error) {
    LG_SCOPED(lg_charts) charts = NULL;
    const lg_chart *chart = NULL;
    *svg = NULL;
    LG_TRY(lg_result_find_chart(result, name, &charts, &chart, error));
    return chart ? lg_chart_render_svg(chart, LG_WIDE_FIGURE, svg, error) : LG_OK;
}
