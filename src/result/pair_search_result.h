/* The search for leaking pairs as JSON, an array and sentences. */
#pragma once

#include "detect/pair_search.h"
#include "result/result.h"

/* Sets "leaking_pairs" and "pair_search", takes over the map as the array "pair_map", and adds a
 * sentence on the coverage and a table of the leaks. The caller writes the verdict. */
lg_status lg_write_pair_search(lg_result *result, lg_pair_search_result *search, lg_error *error);
