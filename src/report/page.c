#include "report/page.h"

#include <nettle/base64.h>
#include <string.h>

#include "report/markup.h"
#include "report/render.h"

static const char *const TITLES[][2] = {
    {"info", "The capture"},      {"detect", "Leakage detection"}, {"snr", "Signal-to-noise ratio"},
    {"attack", "Key recovery"},   {"ge", "Guessing entropy"},      {"rank", "Key rank"},
    {"plan", "Measurement plan"}, {"evaluate", "Evaluation"},
};

static bool is_key_recovered(const json_t *result) {
    return lg_json_get_number(result, "key_verified") == 1 ||
           lg_json_get_number(result, "attack.key_verified") == 1;
}

static bool is_negative_result(const json_t *result) {
    return !lg_json_has_text(result, "verdict", "inconclusive") &&
           lg_json_get_number(result, "leak") == 0 && lg_json_get_number(result, "tests") != 0 &&
           lg_json_get_number(result, "detect.tests") != 0;
}

static const char *get_headline(const json_t *result) {
    if (lg_json_get_number(result, "leak") == 1)
        return is_key_recovered(result) ? "Leak found, key recovered" : "Leak found";
    if (is_key_recovered(result))
        return "Key recovered";
    if (lg_json_has_text(result, "verdict", "inconclusive"))
        return "Inconclusive";
    if (lg_json_get_member(result, "leak"))
        return is_negative_result(result) ? "No leak found" : "Nothing could be tested";
    for (size_t i = 0; i < LG_COUNT(TITLES); i++)
        if (lg_json_has_text(result, "command", TITLES[i][0]))
            return TITLES[i][1];
    return "Result";
}

static bool contains_item(const json_t *list, const json_t *item) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return true;
    return false;
}

/* The sentences from `first` on, except those in `omitted`. */
static void write_list(FILE *out, const char *kind, const json_t *sentences, size_t first,
                       const json_t *omitted) {
    fprintf(out, "<ul class=\"%s\">", kind);
    for (size_t i = first; i < json_array_size(sentences); i++)
        if (!contains_item(omitted, json_array_get(sentences, i)))
            lg_html_write_element(out, "li", lg_json_get_text(json_array_get(sentences, i), ""));
    fputs("</ul>\n", out);
}

static void write_label(FILE *out, const lg_view *view) {
    if (view->label)
        lg_html_write_element(out, "h3", view->label);
}

/* The user's own names and values, which lg_html_write_properties would reformat. */
static void write_notes(FILE *out, json_t *notes) {
    const char *name = NULL;
    json_t *value = NULL;
    fputs(json_object_size(notes) ? "<dl>\n" : "", out);
    json_object_foreach (notes, name, value) {
        fputs("<div>", out);
        lg_html_write_element(out, "dt", name);
        lg_html_write_element(out, "dd", lg_json_get_text(value, ""));
        fputs("</div>\n", out);
    }
    fputs(json_object_size(notes) ? "</dl>\n" : "", out);
}

static void write_verdict(FILE *out, const lg_view *view) {
    const json_t *result = view->json;
    bool leaks = lg_json_get_number(result, "leak") == 1 || is_key_recovered(result);
    fprintf(out, "<section class=\"verdict%s\">\n",
            leaks                                                 ? " leak"
            : lg_json_has_text(result, "verdict", "inconclusive") ? " inconclusive"
                                                                  : "");
    write_label(out, view);
    lg_html_write_element(out, "h1", get_headline(result));
    fputs("<p class=\"headline\">", out);
    lg_html_write_text(out, lg_json_get_text(result, "summary.verdict.0"));
    fputs("</p>\n", out);
    if (!view->label)
        write_list(out, "grounds", lg_json_get_member(result, "summary.verdict"), 1, NULL);
    if (is_negative_result(result))
        fputs("<p>A weaker leak, or one of a kind that was not tested, may still be there.</p>\n",
              out);
    size_t warnings = json_array_size(lg_json_get_member(result, "warnings"));
    if (warnings)
        fprintf(out, "<p><a href=\"#checks\">Read %zu warning%s</a> before you rely on this.</p>\n",
                warnings, warnings > 1 ? "s" : "");
    fputs("</section>\n", out);
    write_notes(out, lg_json_get_member(result, "about"));
}

static void write_tables(FILE *out, const json_t *result) {
    const json_t *tables = lg_json_get_member(result, "summary.tables");
    for (size_t i = 0; i < json_array_size(tables); i++)
        lg_html_write_table(out, json_array_get(tables, i));
}

static void write_checks(FILE *out, const lg_view *view) {
    const json_t *warnings = lg_json_get_member(view->json, "warnings");
    write_label(out, view);

    if (json_array_size(warnings))
        write_list(out, "warnings", warnings, 0, NULL);
    else
        fputs("<p>The run raised no warnings.</p>\n", out);
    json_auto_t *properties = json_copy(lg_json_get_member(view->json, "capture"));
    json_object_del(properties, "files"); /* these close the report */
    json_t *checks = lg_json_get_member(
        view->json, lg_json_get_member(view->json, "checks") ? "checks" : "info.checks");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (checks, name, value) /* a list of samples may be long: count it */
        json_object_set_new(properties, name,
                            json_is_array(value) ? json_integer((json_int_t)json_array_size(value))
                                                 : json_incref(value));
    lg_html_write_properties(out, properties);
}

static lg_status write_image(FILE *out, const lg_chart *chart, const char *kind, double width,
                             lg_error *error) {
    LG_OWNED char *svg = NULL, *encoded = NULL;
    LG_TRY(lg_chart_render_svg(chart, width, &svg, error));
    LG_TRY(LG_NEW(encoded, BASE64_ENCODE_RAW_LENGTH(strlen(svg)) + 1, error));
    base64_encode_raw(encoded, strlen(svg), (const uint8_t *)svg);
    fprintf(out, "<img class=\"%s\" src=\"data:image/svg+xml;base64,%s\" alt=\"", kind, encoded);
    lg_html_write_text(out, chart->title);
    fputs("\">\n", out);
    return LG_OK;
}

/* Drawn twice, so that its text can be read on a narrow screen too. The style sheet chooses: with
 * <picture>, Chromium prints the narrow one. */
static lg_status write_figure(FILE *out, const lg_chart *chart, size_t number, lg_error *error) {
    fprintf(out, "<figure>\n<figcaption><b>Figure %zu. ", number);
    lg_html_write_text(out, chart->title);
    fputs(".</b> ", out);
    lg_html_write_text(out, chart->caption);
    fputs("</figcaption>\n", out);
    LG_TRY(write_image(out, chart, "full", LG_WIDE_FIGURE, error));
    LG_TRY(write_image(out, chart, "narrow", LG_NARROW_FIGURE, error));
    fputs("</figure>\n", out);
    return LG_OK;
}

static void write_details(FILE *out, const lg_view *view) {
    const json_t *omitted = lg_json_get_member(view->json, "summary.verdict");
    write_label(out, view);
    if (view->label)
        write_list(out, "grounds", omitted, 1, NULL);
    write_tables(out, view->json);
    for (size_t i = 0; i < LG_COUNT(TITLES); i++) {
        const json_t *part = lg_json_get_member(view->json, TITLES[i][0]);
        if (!lg_json_get_member(part, "summary.verdict.0"))
            continue;
        lg_html_write_element(out, "h3", TITLES[i][1]);
        write_list(out, "grounds", lg_json_get_member(part, "summary.verdict"), 0, omitted);
        write_tables(out, part);
    }
}

static bool has_details(const lg_views *views) {
    const json_t *result = views->at[0].json;
    return views->count > 1 || lg_json_get_member(result, "summary.tables.0") ||
           lg_json_has_text(result, "command", "evaluate");
}

static void write_property_section(FILE *out, const char *heading, const char *kind,
                                   const json_t *properties) {
    if (json_array_size(properties) + json_object_size(properties) == 0)
        return;
    fprintf(out, "<h3>%s</h3>\n<div class=\"%s\">\n", heading, kind);
    lg_html_write_properties(out, properties);
    fputs("</div>\n", out);
}

static void write_provenance(FILE *out, const lg_view *view) {
    fputs("<h2>To repeat ", out);
    lg_html_write_text(out, view->label ? view->label : "this");
    fputs("</h2>\n", out);
    lg_html_write_command(out, view);
    json_auto_t *run =
        json_pack("{s:O*, s:O*}", "version", lg_json_get_member(view->json, "run.version"), "seed",
                  lg_json_get_member(view->json, "run.settings.seed"));
    lg_html_write_properties(out, run);
    const json_t *files = lg_json_get_member(view->json, "capture.files");
    files = files ? files : lg_json_get_member(view->json, "files");
    if (json_array_size(files)) {
        fputs("<h3>SHA-256 checksums of the inputs</h3>\n", out);
        lg_html_write_checksums(out, files);
    }
    write_property_section(out, "Traces in the saved state", "inputs",
                           lg_json_get_member(view->json, "state_inputs"));
    write_property_section(out, "Settings, defaults included", "settings",
                           lg_json_get_member(view->json, "run.settings"));
}

static void write_subject(FILE *out, const lg_views *views) {
    const json_t *inputs = lg_json_get_member(views->at[0].json, "run.inputs");
    if (views->count > 1) {
        fprintf(out, "leakgauge comparison of %zu results", views->count);
        return;
    }
    fputs(json_array_size(inputs) ? "leakgauge report on " : "leakgauge report", out);
    const char *path = lg_json_get_text(inputs, "0"), *slash = strrchr(path, '/');
    lg_html_write_text(out, slash && slash[1] && !strchr(path, ':') ? slash + 1 : path);
    if (json_array_size(inputs) > 1)
        fprintf(out, " and %zu more", json_array_size(inputs) - 1);
}

static void write_each_view(FILE *out, const char *heading, const lg_views *views,
                            void (*write_view)(FILE *, const lg_view *)) {
    fputs(heading, out);
    for (size_t i = 0; i < views->count; i++)
        write_view(out, &views->at[i]);
}

lg_status lg_page_write(const lg_views *views, const lg_charts *charts, lg_context *context,
                        FILE *out, lg_error *error) {
    fprintf(out, "%s<title>", lg_page_head);
    write_subject(out, views);
    fputs("</title>\n<body>\n<header>", out);
    write_subject(out, views);
    write_each_view(out, "</header>\n", views, write_verdict);
    write_each_view(out, "<h2 id=\"checks\">Checks</h2>\n", views, write_checks);
    fputs(charts->count ? "<h2>Figures</h2>\n" : "", out);
    for (size_t i = 0; i < charts->count; i++) {
        LG_TRY(lg_context_report_progress(context, "writing the report", "figures", (double)i,
                                          (double)charts->count, error));
        LG_TRY(write_figure(out, &charts->at[i], i + 1, error));
    }
    if (has_details(views))
        write_each_view(out, "<h2>Details</h2>\n", views, write_details);
    write_each_view(out, "", views, write_provenance);
    fputs("</body>\n</html>\n", out);
    return LG_OK;
}
