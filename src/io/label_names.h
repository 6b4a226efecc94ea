/* The numbers that stand for named labels, such as "fixed" and "random". */
#pragma once

#include "util/base.h"

enum { LG_MAX_LABEL_NAMES = 256, LG_MAX_LABEL_NAME_LENGTH = 4096 };

/* Starts zeroed. */
typedef struct {
    char *names[LG_MAX_LABEL_NAMES]; /* by number, in lower case; NULL where unassigned */
    size_t count;
} lg_label_names;

void lg_label_names_clear(lg_label_names *labels);

/* LG_MAX_LABEL_NAMES if `name` has no number. Case is ignored. */
size_t lg_label_names_find(const lg_label_names *labels, const char *name);

/* Sets `number`, assigning one to a new name. False if `name` is empty, too long or not UTF-8, or
 * if no number is left. */
bool lg_label_names_assign(lg_label_names *labels, const char *name, double *number);

/* Adds the names of `other`. If a name or number conflicts, fails and changes nothing. */
lg_status lg_label_names_merge(lg_label_names *labels, const lg_label_names *other,
                               lg_error *error);
