/* The parser of one format, which the build names as READER. */
#include "entries.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    read_bytes(bytes, size, &READER, NULL, size % 2 ? "traces" : "plaintext");
    return 0;
}
