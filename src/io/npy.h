/* NPY arrays, alone or inside another file. */
#pragma once

#include "io/file.h"

/* Adds the array that starts at `offset`; each field of a structured one becomes name/field. */
lg_status lg_npy_add_entries(lg_file *file, lg_byte_source *byte_source, uint64_t offset,
                             const char *name, lg_error *error);

/* A reader's `decode` for the arrays of strings among them. */
lg_status lg_npy_decode_strings(lg_entry *entry, const char *role, lg_error *error);

/* Parses a code such as "<i2". False unless it is a type of real numbers. */
bool lg_npy_parse_number_type(const char *code, lg_type *type, bool *is_swapped);
