/* A saved state, with its checksum mended so that changes reach the parser. */
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "command/analysis.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!bytes)
        return 0;
    uint64_t checksum = XXH64(bytes, size, 0);
    LG_OWNED uint8_t *whole = lg_alloc(size + sizeof checksum, 1, NULL);
    LG_SCOPED(lg_analysis) analysis = NULL;
    memcpy(whole, bytes, size);
    memcpy(whole + size, &checksum, sizeof checksum);
    lg_analysis_load(whole, size + sizeof checksum, &analysis, NULL);
    return 0;
}
