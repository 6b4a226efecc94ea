/* Text inside binary files. */
#pragma once

#include "io/file.h"

/* Makes `entry` the numbers that `strings`, a spool with one a line, gives for `role`. */
lg_status lg_text_decode_strings(lg_byte_source *strings, const char *role, lg_entry *entry,
                                 lg_error *error);
