/* The tests of single samples that the stages run, collected into one detection result. */
#pragma once

#include "evaluate/stages.h"

enum { LG_MAX_REQUESTS = 16 };

typedef struct {
    size_t count;
    struct {
        lg_test test;
        size_t first_order, last_order;
        lg_partition_params partition;
    } items[LG_MAX_REQUESTS];
} lg_test_requests;

/* Runs the tests on `source` in shared passes. A test that the traces do not allow gets a NULL
 * result and a warning. Only p-values near `alpha`, after correction, are exact. */
lg_status lg_run_requests(lg_evaluator *evaluator, lg_batch_source *source,
                          const lg_test_requests *requests, double alpha,
                          lg_detect_result *results[LG_MAX_REQUESTS], lg_error *error);

/* Runs the tests on the source of that kind, if there is one, and adds them to the running stage.
 * With `columns`, only those are tested. */
lg_status lg_add_requests(lg_evaluator *evaluator, lg_source_kind kind,
                          const lg_test_requests *requests, const lg_index_list *columns,
                          lg_error *error);

/* Takes over `member.detection`, which needs only its arrays, `params` and `traces`. */
lg_status lg_add_member(lg_evaluator *evaluator, lg_family_member member,
                        const lg_index_list *columns, lg_error *error);

/* Applies the correction to the tests that the running stage added, at the stage's alpha. */
lg_status lg_correct_stage(lg_evaluator *evaluator, lg_error *error);

/* Creates `result->detection` from all rows, if there are any. */
lg_status lg_complete_family(lg_evaluator *evaluator, lg_error *error);

void lg_clear_family(lg_evaluator *evaluator);
