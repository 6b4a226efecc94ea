/* A batch source over one batch in memory. */
#pragma once

#include "batch/source.h"

typedef struct {
    lg_batch_source base;
    lg_batch batch;
} lg_memory_source;

/* Borrows the matrices. Plaintexts, ciphertexts and keys must be packed bytes. */
lg_memory_source lg_create_memory_source(const lg_batch *batch);
