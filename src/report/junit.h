/* The verdict as JUnit XML, which CI systems display. */
#pragma once

#include <stdio.h>

#include "report/view.h"

/* One test case: a leak is a failure, and an inconclusive or missing verdict an error. */
void lg_write_junit(FILE *out, const json_t *result);
