/* Reading back a directory that -o wrote. */
#pragma once

#include "result/result.h"
#include "util/context.h"

/* Validates the document's schema and the array shapes; the lg_view getters tolerate the rest. */
lg_status lg_read_stored_result(const char *directory, lg_context *context, lg_result **result,
                                lg_error *error);
