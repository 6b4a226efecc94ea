/* Each kernel source is compiled once for each CPU level and exports one table of functions. */
#pragma once

#include "util/context.h"

/* In a kernel's header: LG_DECLARE_KERNELS(lg_sum_kernels) gives lg_sum_kernels_select(context). */
#ifdef __x86_64__
#define LG_WIDE_KERNELS(type) &type##_avx2, &type##_avx512
#else
#define LG_WIDE_KERNELS(type) NULL, NULL
#endif

#define LG_DECLARE_KERNELS(type)                                                                   \
    extern const type type##_scalar, type##_baseline, type##_avx2, type##_avx512;                  \
    static inline const type *type##_select(const lg_context *context) {                           \
        const type *const tables[LG_CPU_LEVEL_COUNT] = {&type##_scalar, &type##_baseline,          \
                                                        LG_WIDE_KERNELS(type)};                    \
        return tables[lg_context_get_cpu_level(context)];                                          \
    }

/* In its source: LG_DEFINE_KERNELS(lg_sum_kernels) = {.add = add}; */
#define LG_DEFINE_KERNELS(type) const type LG_JOIN(type, LG_LEVEL_SUFFIX)
#define LG_JOIN(a, b) LG_JOIN_EXPANDED(a, b)
#define LG_JOIN_EXPANDED(a, b) a##b
