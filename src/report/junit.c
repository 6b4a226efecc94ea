#include "report/junit.h"

#include "report/markup.h"

static void write_attribute(FILE *out, const char *name, const char *text) {
    fprintf(out, " %s=\"", name);
    lg_html_write_text(out, text);
    fputc('"', out);
}

static void write_lines(FILE *out, const char *prefix, const json_t *sentences) {
    for (size_t i = 0; i < json_array_size(sentences); i++) {
        fputs(prefix, out);
        lg_html_write_text(out, lg_json_get_text(json_array_get(sentences, i), ""));
        fputc('\n', out);
    }
}

void lg_write_junit(FILE *out, const json_t *result) {
    bool has_failed = lg_json_get_number(result, "leak") == 1;
    bool has_error = !has_failed && !lg_json_has_text(result, "verdict", "no-leak-found");
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite "
            "name=\"leakgauge\" tests=\"1\" failures=\"%d\" errors=\"%d\">\n<properties>\n",
            has_failed, has_error);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (lg_json_get_member(result, "about"), name, value) {
        fputs("<property", out);
        write_attribute(out, "name", name);
        write_attribute(out, "value", lg_json_get_text(value, ""));
        fputs("/>\n", out);
    }
    fputs("</properties>\n<testcase classname=\"leakgauge\"", out);
    write_attribute(out, "name", lg_json_get_text(result, "command"));
    fputs(">\n", out);
    if (has_failed || has_error) {
        fputs(has_failed ? "<failure type=\"leak\"" : "<error type=\"inconclusive\"", out);
        write_attribute(out, "message", lg_json_get_text(result, "summary.verdict.0"));
        fputs("/>\n", out);
    }
    fputs("<system-out>", out);
    write_lines(out, "", lg_json_get_member(result, "summary.verdict"));
    write_lines(out, "Warning: ", lg_json_get_member(result, "warnings"));
    fputs("</system-out>\n</testcase>\n</testsuite>\n</testsuites>\n", out);
}
