/* Bare samples: the input's first line is the value of --raw. */
#include <string.h>

#include "entries.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    char layout[64] = "";
    memcpy(layout, bytes, lg_min(size, sizeof layout - 1));
    layout[strcspn(layout, "\n")] = '\0';
    read_bytes(bytes, size, &lg_raw_reader, &(lg_capture_params){.raw = layout}, "traces");
    return 0;
}
