/* From "file" or "file:name" to the arrays that are meant. */
#pragma once

#include "io/segment_list.h"

/* Appends what `source` names. Without a name, that is the array with this role, or else the
 * only one that could have it. */
lg_status lg_source_add_segments(lg_reader_context *reader_context, const lg_source *source,
                                 const char *role, lg_segment_list *segments, lg_error *error);

/* The same for a file or directory and a name, which may be "". */
lg_status lg_source_add_path(lg_reader_context *reader_context, const char *path, const char *name,
                             const char *role, lg_segment_list *segments, lg_error *error);

/* Appends the metadata with this role that goes with `traces`: in their file, or in a file beside
 * it. Finding none is no error. */
lg_status lg_source_add_companion(const lg_entry *traces, const char *role,
                                  lg_segment_list *segments, lg_error *error);

/* Whether `text` is a file, or a file followed by ":name". */
bool lg_source_exists(const char *text);

/* Ends `text` after its file and returns the name that follows, or NULL. Both may have colons. */
char *lg_source_split_name(char *text);
