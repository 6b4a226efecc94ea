#include "util/archive.h"

#include <string.h>

static lg_status report_header_mismatch(lg_error *error) {
    return lg_fail(error, LG_BAD_INPUT, "the state's contents do not match its header");
}

lg_status lg_archive_transfer_bytes(lg_archive *archive, void *bytes, size_t size,
                                    lg_error *error) {
    if (size == 0)
        return LG_OK;
    if (archive->sink) {
        fwrite(bytes, 1, size, archive->sink); /* a failure sets the error flag of `sink` */
        return LG_OK;
    }
    if (size > archive->remaining_bytes)
        return report_header_mismatch(error);
    memcpy(bytes, archive->next, size);
    archive->next += size;
    archive->remaining_bytes -= size;
    return LG_OK;
}

lg_status lg_archive_transfer_count(lg_archive *archive, uint64_t *count, uint64_t max_count,
                                    lg_error *error) {
    uint64_t value = *count;
    LG_TRY(lg_archive_transfer_bytes(archive, &value, sizeof value, error));
    if (value > max_count)
        return report_header_mismatch(error);
    *count = value;
    return LG_OK;
}
