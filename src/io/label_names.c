#include "io/label_names.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

void lg_label_names_clear(lg_label_names *labels) {
    for (size_t i = 0; labels->count && i < LG_MAX_LABEL_NAMES; i++)
        lg_release(LG_TAKE(labels->names[i]));
    labels->count = 0;
}

size_t lg_label_names_find(const lg_label_names *labels, const char *name) {
    size_t number = 0;
    while (number < LG_MAX_LABEL_NAMES &&
           (!labels->names[number] || strcasecmp(labels->names[number], name) != 0))
        number++;
    return number;
}

static bool is_utf8(const char *text) {
    for (const unsigned char *byte = (const unsigned char *)text; *byte;) {
        if (*byte >= 0x80 && (*byte < 0xC2 || *byte > 0xF4))
            return false;
        size_t tail = *byte < 0x80 ? 0 : *byte < 0xE0 ? 1 : *byte < 0xF0 ? 2 : 3;
        for (byte++; tail; tail--)
            if ((*byte++ & 0xC0) != 0x80)
                return false;
    }
    return true;
}

/* Names count up as they appear, except that "random" is 1, which leaves 0 to "fixed". */
bool lg_label_names_assign(lg_label_names *labels, const char *name, double *number) {
    size_t index = lg_label_names_find(labels, name);
    if (index == LG_MAX_LABEL_NAMES) {
        index = labels->count == 0 && (!strncasecmp(name, "rand", 4) || !strcasecmp(name, "rnd") ||
                                       !strcasecmp(name, "r") || !strcasecmp(name, "true"));
        while (index < LG_MAX_LABEL_NAMES && labels->names[index])
            index++;
        if (index == LG_MAX_LABEL_NAMES || !*name || strlen(name) > LG_MAX_LABEL_NAME_LENGTH ||
            !is_utf8(name) || !(labels->names[index] = lg_format_string("%s", name)))
            return false;
        for (char *letter = labels->names[index]; *letter; letter++)
            *letter = *letter & 0x80 ? *letter : (char)tolower((unsigned char)*letter);
        labels->count++;
    }
    *number = (double)index;
    return true;
}

lg_status lg_label_names_merge(lg_label_names *labels, const lg_label_names *other,
                               lg_error *error) {
    for (size_t i = 0; other->count && i < LG_MAX_LABEL_NAMES; i++) {
        const char *name = other->names[i];
        size_t number = name ? lg_label_names_find(labels, name) : i;
        if (number != i && (number < LG_MAX_LABEL_NAMES || labels->names[i]))
            return lg_fail(
                error, LG_BAD_INPUT,
                "label %zu is \"%.80s\" in the added traces and \"%.80s\" in the earlier "
                "ones; use --resume, which keeps the numbers of label names",
                i, name, labels->names[i] ? labels->names[i] : "(unused)");
    }
    for (size_t i = 0; other->count && i < LG_MAX_LABEL_NAMES; i++) {
        if (!other->names[i] || labels->names[i])
            continue;
        if (!(labels->names[i] = lg_format_string("%s", other->names[i])))
            return lg_fail(error, LG_NO_MEMORY, "out of memory");
        labels->count++;
    }
    return LG_OK;
}
