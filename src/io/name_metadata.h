/* Metadata in a file's name, as in wave__k=HEX_m=HEX_c=HEX.csv. */
#pragma once

#include "io/segment_list.h"

/* Appends the value with this role, if the name has one. A text needs a file of one trace. */
lg_status lg_add_name_metadata(const lg_entry *traces, const char *role, lg_segment_list *segments,
                               lg_error *error);
