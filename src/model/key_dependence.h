/* Under one key the input determines the intermediate value, so a template can learn any function
 * of the input and then "find" the key that it was given. This tests it against wrong keys. */
#pragma once

#include "model/poi_reader.h"

/* `reader` holds traces that took no part in the selection of POIs. log_ratios[subkey] is the sum
 * of the correct classes' scores over them. */
lg_status lg_test_key_dependence(const lg_poi_reader *reader, const double *log_ratios,
                                 lg_key_dependence *dependence, lg_error *error);
