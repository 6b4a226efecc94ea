/* Pieces of HTML. Text from a result reaches the page through lg_html_write_text alone. */
#pragma once

#include <stdio.h>

#include "report/view.h"

void lg_html_write_text(FILE *out, const char *text);
void lg_html_write_element(FILE *out, const char *tag, const char *text);

/* One of a result's summary.tables. */
void lg_html_write_table(FILE *out, const json_t *table);

/* Any JSON value, as nested lists of names and values. */
void lg_html_write_properties(FILE *out, const json_t *properties);

/* A capture's files, in lines that `sha256sum --check` reads. */
void lg_html_write_checksums(FILE *out, const json_t *files);

/* The command that gave `result`, quoted for a POSIX shell. */
void lg_html_write_command(FILE *out, const lg_view *view);
