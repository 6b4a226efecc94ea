#include "report/cairo_drawing.h"

#include <math.h>
#include <string.h>

enum { FONT_SIZE = 11, MAP_PIXELS = 600, MAX_DASHED = 200 };

/* After Okabe and Ito, darkened or lightened so that neighbours also differ in grey. */
static const uint32_t COLORS[] = {
    0x005a9c,
    0xe8710a,
    0x009e73,
    0xcc79a7,
    0x56b4e9,
    0x5c4300,
    [LG_BLACK] = 0x1a1a1a,
    [LG_GREY] = 0x767676,
    [LG_SILVER] = 0xbfc5cc,
    [LG_AMBER] = 0xf0b400,
};
static const double DASHES[LG_DASH_COUNT][4] = {
    {0}, {6, 3, 6, 3}, {1.5, 2.5, 1.5, 2.5}, {7, 2.5, 1.5, 2.5}, {11, 3, 11, 3}, {3, 3, 3, 3},
};

#ifdef __SANITIZE_ADDRESS__
/* Fontconfig keeps its settings for the life of the process, behind offsets that LeakSanitizer
 * cannot follow. */
LG_API const char *__lsan_default_suppressions(void) {
    return "leak:libfontconfig";
}

LG_API const char *__lsan_default_options(void) {
    return "print_suppressions=0";
}
#endif

void lg_drawing_init(cairo_t *cairo) {
    cairo_set_source_rgb(cairo, 1, 1, 1);
    cairo_paint(cairo);
    cairo_select_font_face(cairo, "DejaVu Sans", CAIRO_FONT_SLANT_NORMAL, CAIRO_FONT_WEIGHT_NORMAL);
    cairo_set_font_size(cairo, FONT_SIZE);
    /* Without hinting, text has the same width in every format. */
    cairo_font_options_t *options = cairo_font_options_create();
    cairo_font_options_set_hint_metrics(options, CAIRO_HINT_METRICS_OFF);
    cairo_font_options_set_hint_style(options, CAIRO_HINT_STYLE_NONE);
    cairo_font_options_set_antialias(options, CAIRO_ANTIALIAS_GRAY);
    cairo_set_font_options(cairo, options);
    cairo_font_options_destroy(options);
    cairo_set_line_join(cairo, CAIRO_LINE_JOIN_ROUND);
    cairo_set_line_width(cairo, 0.6);
}

void lg_drawing_set_color(cairo_t *cairo, lg_color color, double opacity) {
    uint32_t rgb = COLORS[color];
    cairo_set_source_rgba(cairo, (rgb >> 16) / 255.0, (rgb >> 8 & 255) / 255.0, (rgb & 255) / 255.0,
                          opacity);
}

void lg_draw_line(cairo_t *cairo, double x0, double y0, double x1, double y1) {
    cairo_move_to(cairo, x0, y0);
    cairo_line_to(cairo, x1, y1);
    cairo_stroke(cairo);
}

typedef struct {
    cairo_glyph_t *glyphs;
    int count;
    double width;
} shaped_text;

/* Release the text. */
static char *convert_to_ascii(const char *text) {
    static const char *const REPLACEMENTS[][2] = {
        {"−", "-"}, {"±", "+/-"}, {"²", "^2"}, {"µ", "u"}, {"χ", "chi"}, {"…", "..."},
        {"₀", "0"}, {"₁", "1"},   {"₂", "2"},  {"×", "x"}, {"σ", "sd"}};
    char *ascii = lg_alloc(2 * strlen(text) + 1, 1, NULL), *end = ascii;
    while (ascii && *text) {
        size_t i = 0;
        while (i < LG_COUNT(REPLACEMENTS) &&
               strncmp(text, REPLACEMENTS[i][0], strlen(REPLACEMENTS[i][0])) != 0)
            i++;
        if (i == LG_COUNT(REPLACEMENTS)) {
            *end++ = *text++;
            continue;
        }
        end = stpcpy(end, REPLACEMENTS[i][1]);
        text += strlen(REPLACEMENTS[i][0]);
    }
    return ascii;
}

/* Unlike cairo_show_text, this does not put the context in an error state on invalid text. */
static shaped_text shape_text(cairo_t *cairo, const char *text) {
    shaped_text shaped = {0};
    /* Without any installed font, cairo uses a built-in one that has only ASCII. */
    bool is_built_in =
        cairo_scaled_font_get_type(cairo_get_scaled_font(cairo)) == CAIRO_FONT_TYPE_USER;
    LG_OWNED char *ascii = is_built_in && text ? convert_to_ascii(text) : NULL;
    text = ascii ? ascii : text;
    if (cairo_scaled_font_text_to_glyphs(cairo_get_scaled_font(cairo), 0, 0, text, -1,
                                         &shaped.glyphs, &shaped.count, NULL, NULL,
                                         NULL) != CAIRO_STATUS_SUCCESS)
        return (shaped_text){0};
    cairo_text_extents_t extents;
    cairo_glyph_extents(cairo, shaped.glyphs, shaped.count, &extents);
    shaped.width = extents.x_advance;
    return shaped;
}

double lg_measure_text_width(cairo_t *cairo, const char *text) {
    shaped_text shaped = shape_text(cairo, text);
    cairo_glyph_free(shaped.glyphs);
    return shaped.width;
}

static void elide_text(cairo_t *cairo, shaped_text *text, double max_width) {
    shaped_text ellipsis = shape_text(cairo, "…");
    double half = (max_width - ellipsis.width) / 2;
    int head = 0, tail = text->count;
    while (head + 1 < tail && text->glyphs[head + 1].x <= half)
        head++;
    while (tail > head + 1 && text->width - text->glyphs[tail - 1].x <= half)
        tail--;
    double end = tail < text->count ? text->glyphs[tail].x : text->width;
    double cut = end - text->glyphs[head].x - ellipsis.width;
    if (ellipsis.count)
        text->glyphs[head++].index = ellipsis.glyphs[0].index;
    for (; tail < text->count; tail++, head++) {
        text->glyphs[head] = text->glyphs[tail];
        text->glyphs[head].x -= cut;
    }
    text->count = head;
    text->width -= cut;
    cairo_glyph_free(ellipsis.glyphs);
}

void lg_draw_text(cairo_t *cairo, const char *text, double x, double y, double anchor,
                  double max_width) {
    shaped_text shaped = shape_text(cairo, text);
    if (shaped.count && shaped.width > max_width)
        elide_text(cairo, &shaped, max_width);
    for (int i = 0; i < shaped.count; i++) {
        shaped.glyphs[i].x += x - anchor * shaped.width;
        shaped.glyphs[i].y += y;
    }
    lg_drawing_set_color(cairo, LG_BLACK, 1);
    cairo_show_glyphs(cairo, shaped.glyphs, shaped.count);
    cairo_glyph_free(shaped.glyphs);
}

typedef struct {
    cairo_t *cairo;
    const lg_scale *x, *y;
} plotter;

/* Eighths of a point are finer than print, and halve the size of an SVG file. */
static double map_coordinate(const lg_scale *scale, double value) {
    return round(8 * lg_scale_map_value(scale, value)) / 8;
}

static bool is_gap(lg_point point) {
    return isnan(point.x) || isnan(point.low) || isnan(point.high);
}

static void add_circle(plotter to, double x, double y, double radius) {
    cairo_new_sub_path(to.cairo);
    cairo_arc(to.cairo, map_coordinate(to.x, x), map_coordinate(to.y, y), radius, 0, 2 * M_PI);
}

/* Along the highs and, for an area, back along the lows. */
static void add_outline(plotter to, const lg_point *points, size_t count, bool is_area) {
    cairo_new_sub_path(to.cairo);
    for (size_t i = 0; i < count; i++)
        cairo_line_to(to.cairo, map_coordinate(to.x, points[i].x),
                      map_coordinate(to.y, points[i].high));
    for (size_t i = count; is_area && i-- > 0;)
        cairo_line_to(to.cairo, map_coordinate(to.x, points[i].x),
                      map_coordinate(to.y, points[i].low));
    if (is_area)
        cairo_close_path(to.cairo);
    if (count == 1)
        add_circle(to, points->x, points->high, 0.9);
}

static void draw_curve(plotter to, const lg_series *series) {
    bool is_band = series->style.mark == LG_BAND, is_area = is_band;
    for (size_t i = 0; i < series->count; i++)
        is_area |= series->points[i].low < series->points[i].high;
    for (size_t first = 0, end = 0; first < series->count; first = ++end) {
        while (end < series->count && !is_gap(series->points[end]))
            end++;
        if (end > first)
            add_outline(to, series->points + first, end - first, is_area);
    }
    bool is_dense = is_area || series->count > MAX_DASHED;
    if (is_dense)
        cairo_set_dash(to.cairo, NULL, 0, 0);
    /* Later results of a comparison let the earlier ones show through. */
    double opacity = is_band && series->style.color != LG_SILVER ? 0.27
                     : is_dense && series->style.dash            ? 0.65
                                                                 : 1;
    lg_drawing_set_color(to.cairo, series->style.color, opacity);
    if (is_area)
        cairo_fill_preserve(to.cairo);
    cairo_set_line_width(to.cairo, is_band ? 0.4 : is_dense ? 0.8 : 1.5);
    cairo_stroke(to.cairo);
}

static void draw_infinities(plotter to, const lg_series *series) {
    for (size_t i = 0; i < 2 * series->count; i++) {
        lg_point point = series->points[i / 2];
        double side = i % 2 ? 1 : -1, value = i % 2 ? point.high : point.low;
        if (value != side * INFINITY)
            continue;
        cairo_move_to(to.cairo, map_coordinate(to.x, point.x), map_coordinate(to.y, value));
        cairo_rel_line_to(to.cairo, 4, 7 * side);
        cairo_rel_line_to(to.cairo, -8, 0);
    }
    lg_drawing_set_color(to.cairo, series->style.color, 1);
    cairo_fill(to.cairo);
}

/* A tint, and a dark bar at its foot that also shows in grey. A single sample gets some width. */
static void draw_stripes(plotter to, const lg_series *series) {
    for (int is_bar = 0; is_bar < 2 - (series->style.color == LG_GREY); is_bar++) {
        for (const lg_point *at = series->points; at < series->points + series->count; at++) {
            if (!(at->high > to.x->low && at->low < to.x->high))
                continue;
            double left = map_coordinate(to.x, at->low), right = map_coordinate(to.x, at->high);
            double width = fmax(2, right - left);
            cairo_rectangle(to.cairo, (left + right - width) / 2, to.y->from, width,
                            is_bar ? -3 : to.y->to - to.y->from);
        }
        lg_drawing_set_color(to.cairo, is_bar ? LG_BLACK : series->style.color, is_bar ? 1 : 0.22);
        cairo_fill(to.cairo);
    }
}

static void draw_points(plotter to, const lg_series *series) {
    lg_mark mark = series->style.mark;
    for (const lg_point *at = series->points; at < series->points + series->count; at++) {
        if (is_gap(*at))
            continue;
        if (mark == LG_LEVEL)
            lg_draw_line(to.cairo, to.x->from, map_coordinate(to.y, at->high), to.x->to,
                         map_coordinate(to.y, at->high));
        else
            add_circle(to, at->x, at->high, mark == LG_RINGS ? 5 : 2.4);
    }
    (mark == LG_DOTS ? cairo_fill : cairo_stroke)(to.cairo);
}

void lg_draw_series(cairo_t *cairo, const lg_series *series, const lg_scale *x, const lg_scale *y) {
    plotter to = {cairo, x, y};
    lg_style style = series->style;
    cairo_save(cairo);
    cairo_set_dash(cairo, DASHES[style.dash], style.dash && style.mark != LG_RINGS ? 4 : 0, 0);
    cairo_set_line_width(cairo, style.mark == LG_RINGS ? 1.4 : 1);
    lg_drawing_set_color(cairo, style.color, 1);
    if (style.mark == LG_STRIPES) {
        draw_stripes(to, series);
    } else if (style.mark == LG_BAND || style.mark == LG_LINE) {
        draw_curve(to, series);
        draw_infinities(to, series);
    } else {
        draw_points(to, series);
    }
    cairo_restore(cairo);
}

/* White through blue to nearly black, darker all the way. Noise stays pale. */
static uint32_t compute_heatmap_color(double fraction) {
    static const double STOPS[][3] = {{255, 255, 255}, {150, 200, 228}, {0, 90, 156}, {8, 16, 48}};
    if (isnan(fraction))
        return 0xe6dcc8;
    double position = 3 * pow(fmin(fmax(fraction, 0), 0.9999), 1.5),
           weight = position - floor(position);
    const double *from = STOPS[(int)position], *to = STOPS[(int)position + 1];
    uint32_t rgb = 0;
    for (int i = 0; i < 3; i++)
        rgb = rgb << 8 | (uint32_t)(from[i] + weight * (to[i] - from[i]));
    return rgb;
}

/* Enlarged here, since viewers blur the cells of a small image. */
void lg_draw_heatmap(cairo_t *cairo, lg_grid map, double max_value, const lg_scale *x,
                     const lg_scale *y) {
    size_t zoom = lg_ceil_div(MAP_PIXELS, map.rows);
    size_t width = map.columns * zoom, height = map.rows * zoom;
    cairo_surface_t *image =
        cairo_image_surface_create(CAIRO_FORMAT_RGB24, (int)width, (int)height);
    unsigned char *data = cairo_image_surface_get_data(image);
    for (size_t row = 0; data && row < height; row++) {
        uint32_t *pixels = (uint32_t *)(data + row * (size_t)cairo_image_surface_get_stride(image));
        for (size_t i = 0; i < width; i++)
            pixels[i] =
                compute_heatmap_color(map.values[row / zoom * map.columns + i / zoom] / max_value);
    }
    cairo_surface_mark_dirty(image);
    cairo_save(cairo);
    cairo_translate(cairo, x->from, y->from);
    cairo_scale(cairo, (x->to - x->from) / (double)width, (y->to - y->from) / (double)height);
    cairo_set_source_surface(cairo, image, 0, 0);
    cairo_paint(cairo);
    cairo_restore(cairo);
    cairo_surface_destroy(image);
}
