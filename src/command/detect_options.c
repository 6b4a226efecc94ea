#include "command/job.h"
#include "detect/tests.h"

#define TEST_CHOICE(name, descriptor) "|" name

enum {
    TESTS = LG_DETECT | LG_PLAN,
    VERDICTS = LG_DETECT | LG_EVALUATE | LG_MERGE | LG_PLAN,
    TABLES = LG_DETECT | LG_MERGE | LG_PLAN,
};

const lg_option lg_detect_option_table[] = {
    {"test", LG_CHOICE, LG_JOB_OFFSET(detect.test), TESTS, &(LG_TEST_TABLE(TEST_CHOICE))[1], "t",
     "the test"},
    {"order", LG_INTEGER, LG_JOB_OFFSET(detect.order), TESTS, "N", "1",
     "test orders 1 to N: up to 6 for t, 2 for anova", 1, 6},
    {"alpha", LG_NUMBER, LG_JOB_OFFSET(detect.alpha), VERDICTS, "A", "0.05",
     "false-alarm rate of the whole run", 0, 1},
    {"correction", LG_CHOICE, LG_JOB_OFFSET(detect.correction), VERDICTS,
     "holm|bonferroni|sidak|bh|by|none", "holm", "correction for the number of tests"},
    {"threshold", LG_NUMBER, LG_JOB_OFFSET(detect.threshold), LG_DETECT | LG_MERGE, "T", NULL,
     "a fixed threshold on |t|, in place of --alpha and --correction", 0, 1000},
    {"require-effect", LG_NUMBER, LG_JOB_OFFSET(detect.required_effect),
     LG_DETECT | LG_EVALUATE | LG_MERGE, "D", NULL,
     "no leak found only if an effect of D sigma would have been found with 95% power", 0, 1e6},
    {"gate-order", LG_INTEGER, LG_JOB_OFFSET(detect.gate_order), LG_DETECT | LG_EVALUATE | LG_MERGE,
     "N", NULL, "only leaks up to order N count for the verdict; higher ones are still shown", 1,
     6},
    {"sequential", LG_FLAG, LG_JOB_OFFSET(is_sequential), LG_DETECT, NULL, NULL,
     "stop reading as soon as a leak is established"},
    {"tvla", LG_FLAG, LG_JOB_OFFSET(detect.tvla), LG_DETECT | LG_EVALUATE | LG_PLAN, NULL, NULL,
     "a leak is |t| above 4.5, with the same sign, in each of two sets of traces"},
    {"null", LG_CHOICE, LG_JOB_OFFSET(detect.null), TESTS, "auto|fitted|counted|chi2", "auto",
     "p-values from permutations (with a fitted tail, or only counted) or the textbook formula"},
    {"permutations", LG_INTEGER, LG_JOB_OFFSET(detect.permutation_count), TABLES, "N", NULL,
     "run N permutations at every sample, instead of stopping early", 1, 1e9},
    {"bandwidth", LG_NUMBER, LG_JOB_OFFSET(detect.bandwidth), TABLES, "X", "1",
     "cmi: a factor on Silverman's bandwidth", 0.009, 101},
    {"bins", LG_INTEGER, LG_JOB_OFFSET(detect.bin_count), TABLES, "N", NULL,
     "dmi and chi2: merge a sample's levels into at most N evenly filled bins", 2, 1024},
    {"pairs", LG_TEXT, LG_JOB_OFFSET(pairs), LG_DETECT, "A:B,C:D", NULL,
     "t2d: the pairs of samples to test; all pairs in the window if not given"},
    {"tuples", LG_TEXT, LG_JOB_OFFSET(tuples), LG_DETECT, "A:B:C,D:E:F|FILE", NULL,
     "multivariate: the tuples of 2 to 6 samples to test, or a file with one in each row"},
    {"search-pairs", LG_FLAG, LG_JOB_OFFSET(searches_pairs), LG_DETECT, NULL, NULL,
     "search the pairs of samples for masked leakage of the groups, the text or its intermediates"},
    {"pair-cost", LG_NUMBER, LG_JOB_OFFSET(pair_cost), LG_DETECT | LG_EVALUATE, "N", "4e11",
     "multiplications that the pair search may use; longer traces are reduced", 1e5, 1e20},
    {"max-distance", LG_INTEGER, LG_JOB_OFFSET(max_pair_distance), LG_DETECT | LG_EVALUATE, "N",
     NULL, "search only pairs at most N samples apart", 1, 1e12},
    {"device", LG_TEXT, LG_JOB_OFFSET(detect.device), TABLES | LG_EVALUATE, "NAME", "cpu",
     "where histograms and permutations run: cpu, opencl, or opencl:0,2 for some devices"},
    {0},
};
