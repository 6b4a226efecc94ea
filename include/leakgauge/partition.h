/* How a trace's metadata determine its class. */
#ifndef LEAKGAUGE_PARTITION_H
#define LEAKGAUGE_PARTITION_H

#include <stdbool.h>

#include "cipher.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A plaintext or key. A size of 0 means that it is not set. */
typedef struct {
    size_t size;
    uint8_t bytes[32];
} lg_byte_string;

/* With nothing set, the classes are the labels, else fixed against random inputs, else a target. */
typedef struct {
    const lg_cipher *cipher;
    lg_target target;
    lg_model model;
    lg_byte_selection bytes; /* of the text, or columns of the labels */
    uint64_t round;          /* from 1 */
    uint64_t class_count;    /* if not 0, labels must be below it */
    /* Traces with this value are group 0, and the others group 1. */
    lg_byte_string fixed_plaintext, fixed_key;
    bool use_labels; /* apply `model` and `bytes` to the labels, even if there are texts */
    /* If negative, the label of class 0, from which `class_count` counts. Else a whole source is
     * scanned for it. */
    double min_label;
} lg_partition_params;

LG_API void lg_partition_params_init(lg_partition_params *params);

#ifdef __cplusplus
}
#endif

#endif
