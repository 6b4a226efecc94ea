/* A job's parsed options. Each module declares its own in its options.h and options.c. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "analysis/partition.h"
#include "command/attack_options.h"

#include "command/option.h"
#include "command/rank_options.h"
#include "leakgauge/capture.h"
#include "leakgauge/detect.h"
#include "leakgauge/job.h"
#include "plan/params.h"
#include "report/params.h"
#include "result/result.h"
#include "util/context.h"

extern const lg_option lg_capture_option_table[];

typedef struct {
    uint64_t seed;
    uint64_t threads;
    uint64_t memory;
    lg_cpu_level cpu;
    const char *output;
    uint64_t every;
    const char *save;
    const char *resume;
    const char *state; /* lg_job_run turns it into `save` and `resume` */
    const char *junit;
    bool force, show_key, redact_key;
} lg_common_options;

struct lg_job {
    lg_command command;
    const char *name;
    json_t *given; /* option name -> its text, or a list of them for sources */
    json_t *texts; /* owns every string that a field points to */
    lg_sources inputs;
    lg_common_options common;
    lg_capture_params capture;
    lg_partition_params partition;
    lg_detect_params detect; /* see lg_job_get_detect_params */
    const char *pairs, *tuples;
    bool is_sequential;
    bool searches_pairs;
    double pair_cost;
    uint64_t max_pair_distance;
    lg_attack_options attack;
    lg_rank_params rank;
    lg_plan_params plan;
    lg_report_params report;
    struct lg_write_policy *write_policy; /* borrowed; set for the duration of lg_job_run */
    bool has_sources, spares_arrays;
    atomic_size_t sharers;
};

LG_DEFINE_SCOPED(lg_job)

/* For another owner, once nothing will change it. Each owner destroys it. */
lg_job *lg_job_share(lg_job *job);

/* For option tables: {"alpha", LG_NUMBER, LG_JOB_OFFSET(detect.alpha), ...} */
#define LG_JOB_OFFSET(field) offsetof(lg_job, field)

static inline bool lg_job_needs_arrays(const lg_job *job) {
    return !job->spares_arrays || job->common.output;
}

/* Whether the user set the option, as opposed to its default standing. */
bool lg_job_is_option_set(const lg_job *job, const char *option);

/* The option's text as given, else its default, else NULL. Not for sources. */
const char *lg_job_get_option_text(const lg_job *job, const char *option);

/* The sources given for `option`; NULL if the command has no such source option. */
const lg_sources *lg_job_get_sources(const lg_job *job, const char *option);

/* Returns an option (not a source) to its default. */
void lg_job_reset_option(lg_job *job, const char *option);

/* Whether two jobs of one command have the same parsed value for an option that is no source. */
bool lg_job_compare_option(const lg_job *job, const lg_job *other, const char *option);

/* A job for `command` with the inputs of `job` and each given option that `command` has too. */
lg_status lg_job_derive(const lg_job *job, const char *command, lg_job **derived, lg_error *error);

/* Every option that has a value, as name -> text. With `sources` false, file names stay out. */
json_t *lg_job_list_settings(const lg_job *job, bool sources);

/* Readies `context` for the job's --threads and --cpu. */
void lg_job_configure_context(const lg_job *job, lg_context *context);

/* Stamps a result with what is needed to repeat it: version, inputs, options and seed. */
void lg_job_record_run(const lg_job *job, lg_result *result);

/* A command fills the result that it is handed. */
typedef lg_status lg_command_function(const lg_job *job, lg_context *context, lg_result *result,
                                      lg_error *error);

typedef struct {
    lg_command command;
    lg_command_help help;
    lg_command_function *run;
} lg_command_entry;

/* NULL when there is no such command. */
const lg_command_entry *lg_find_command(const char *name);
