/* Options as data. Each module has a table; parsing, help, saved state and Python all read it. */
#pragma once

#include "util/matrix.h"

typedef enum {
    LG_EVALUATE = 1 << 0,
    LG_INFO = 1 << 1,
    LG_DETECT = 1 << 2,
    LG_SNR = 1 << 3,
    LG_ATTACK = 1 << 4,
    LG_RANK = 1 << 5,
    LG_GE = 1 << 6,
    LG_PLAN = 1 << 7,
    LG_SIMULATE = 1 << 8,
    LG_MERGE = 1 << 9,
    LG_REPORT = 1 << 10,
    LG_DEVICES = 1 << 11,
    LG_BELIEFS = 1 << 12,
    LG_ANALYSES = LG_DETECT | LG_SNR | LG_ATTACK,
    LG_TRACE_READERS = LG_ANALYSES | LG_EVALUATE | LG_INFO | LG_GE,
    LG_ALL_COMMANDS = (1 << 13) - 1,
} lg_command;

/* The type of the field, and what it holds when there is neither a value nor a default. */
typedef enum {
    LG_FLAG,        /* bool; false */
    LG_INTEGER,     /* uint64_t within low..high; 0 */
    LG_NUMBER,      /* double strictly between low and high; NaN */
    LG_CHOICE,      /* int or an enum, the position in `value`; -1 */
    LG_TEXT,        /* const char *; NULL */
    LG_RANGE,       /* lg_span from "A:B", reaching SIZE_MAX for "A:"; count 0 */
    LG_WINDOW,      /* lg_sample_window from "A:B,C:D"; count 0 */
    LG_SIZE,        /* uint64_t bytes from "256MB"; 0 */
    LG_BYTE_LIST,   /* lg_byte_selection from "0,3-5"; count 0 */
    LG_HEX,         /* lg_byte_string; size 0 */
    LG_CIPHER,      /* const lg_cipher *; NULL */
    LG_ASSIGNMENTS, /* no field: each KEY=VALUE is appended to the job's `given` */
    LG_SOURCE,      /* lg_sources with at most one item */
    LG_SOURCES,     /* lg_sources */
} lg_option_kind;

typedef struct {
    const char *name; /* NULL ends a table */
    lg_option_kind kind;
    size_t offset; /* in lg_job */
    unsigned commands;
    const char *value;
    const char *fallback;
    const char *help;
    double low, high;
} lg_option;

/* Parses `text` into `field`, which it leaves alone on failure. Not for sources. */
lg_status lg_option_parse(const lg_option *option, const char *text, void *field, lg_error *error);
/* Compares parsed values, so "0,1" equals "0-1". Not for sources. */
bool lg_option_compare_fields(const lg_option *option, const void *field, const void *other);

void lg_option_clear(const lg_option *option, void *field);

extern const lg_option lg_partition_option_table[], lg_detect_option_table[],
    lg_plan_option_table[];

/* Whether an option with this name and `value` placeholder takes a secret key. */
bool lg_is_key_option(const char *name, const char *placeholder);
