#include "command/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "result/capture_result.h"
#include "util/descriptor.h"
#include "util/parse.h"
#include "util/write_policy.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "states are written as memory has them");

enum { FORMAT = 2, MAX_HEADER_LENGTH = 1 << 28 };
static const char MAGIC[8] = "LGSTATE\n";

#define HEADER_FIELDS "s:s, s:I, s:I, s:I, s:I, s:[IIIII]"

static json_t *encode_header(const lg_analysis *analysis) {
    const lg_source_shape *shape =
        analysis->analyzer ? &analysis->analyzer->shape : &(lg_source_shape){0};
    const size_t *width = shape->width;
    return json_pack("{" HEADER_FIELDS ", s:o, s:O, s:O, s:o}", "command", analysis->job->name,
                     "traces", (json_int_t)lg_analysis_count_traces(analysis), "samples",
                     (json_int_t)shape->samples, "first_sample", (json_int_t)shape->first_sample,
                     "sample_step", (json_int_t)shape->sample_step, "widths", (json_int_t)width[0],
                     (json_int_t)width[1], (json_int_t)width[2], (json_int_t)width[3],
                     (json_int_t)width[4], "options", lg_state_encode_options(analysis->job),
                     "notes", analysis->notes, "shared", analysis->shared, "inputs",
                     analysis->summary ? lg_encode_json_inputs(analysis->summary) : json_array());
}

/* Format 1 has none of the accumulators that a t-test keeps from slot 3 on; they stay empty. */
static lg_status transfer_accumulators(lg_analysis *analysis, lg_context *context, uint32_t format,
                                       lg_archive *archive, lg_error *error) {
    size_t slot_count =
        format == 1 && analysis->job->command == LG_DETECT ? 3 : LG_MAX_ACCUMULATORS;
    for (size_t slot = 0; lg_analysis_count_traces(analysis) && slot < slot_count; slot++) {
        lg_accumulator *accumulator = analysis->analyzer->accumulators[slot];
        if (accumulator)
            LG_TRY(accumulator->kind->transfer(accumulator, archive, context, error));
    }
    return LG_OK;
}

/* What format 2 appends to the accumulators. */
static lg_status transfer_trailer(lg_analysis *analysis, lg_archive *archive, lg_error *error) {
    uint64_t has_summary = analysis->summary != NULL;
    LG_TRY(lg_archive_transfer_count(archive, &analysis->look_count, UINT64_MAX, error));
    LG_TRY(lg_archive_transfer_count(archive, &analysis->last_look_trace_count, UINT64_MAX, error));
    if (lg_analysis_count_traces(analysis))
        LG_TRY(lg_saved_history_transfer(&analysis->analyzer->saved_history, archive, error));
    LG_TRY(lg_archive_transfer_count(archive, &has_summary, 1, error));
    if (has_summary && !analysis->summary)
        LG_TRY(lg_capture_summary_create(&analysis->summary, error));
    return has_summary ? lg_capture_summary_transfer(analysis->summary, archive, error) : LG_OK;
}

typedef struct {
    XXH64_state_t hash;
    FILE *stream;
} hashed_stream;

static ssize_t write_hashed(void *cookie, const char *bytes, size_t size) {
    hashed_stream *hashed = cookie;
    XXH64_update(&hashed->hash, bytes, size);
    return (ssize_t)fwrite(bytes, 1, size, hashed->stream);
}

static lg_status write_state(lg_analysis *analysis, lg_context *context, FILE *stream,
                             lg_error *error) {
    hashed_stream hashed = {.stream = stream};
    XXH64_reset(&hashed.hash, 0);
    if (analysis->analyzer && analysis->type->export_state)
        analysis->type->export_state(analysis);
    json_auto_t *header = encode_header(analysis);
    char *text = json_dumps(header, JSON_COMPACT);
    lg_archive archive = {
        fopencookie(&hashed, "w", (cookie_io_functions_t){.write = write_hashed})};
    lg_status status = text && archive.sink ? LG_OK : lg_fail(error, LG_NO_MEMORY, "out of memory");
    if (status == LG_OK) {
        uint32_t prefix[] = {FORMAT, (uint32_t)strlen(text)};
        fwrite(MAGIC, sizeof MAGIC, 1, archive.sink);
        fwrite(prefix, sizeof prefix, 1, archive.sink);
        fputs(text, archive.sink);
        status = transfer_accumulators(analysis, context, FORMAT, &archive, error);
    }
    if (status == LG_OK)
        status = transfer_trailer(analysis, &archive, error);
    if (archive.sink)
        fclose(archive.sink); /* a failure shows on `stream` */
    free(text);
    uint64_t checksum = XXH64_digest(&hashed.hash);
    fwrite(&checksum, sizeof checksum, 1, stream);
    return status;
}

lg_status lg_state_write(lg_analysis *analysis, lg_context *context, const char *path,
                         lg_error *error) {
    lg_write_policy *policy = lg_context_get_write_policy(context);
    lg_output *output = NULL;
    LG_TRY(lg_write_policy_open_file(policy, path, true, &output, error));
    LG_TRY(write_state(analysis, context, output->stream, error));
    return lg_write_policy_commit(policy, error);
}

lg_status lg_analysis_save(lg_analysis *analysis, lg_context *context, void **bytes, size_t *size,
                           lg_error *error) {
    lg_job_configure_context(analysis->job, context);
    char *written = NULL;
    FILE *stream = open_memstream(&written, size);
    if (!stream)
        return lg_fail(error, LG_NO_MEMORY, "out of memory");
    lg_status status = write_state(analysis, context, stream, error);
    bool is_complete = !ferror(stream);
    is_complete = fclose(stream) == 0 && is_complete;
    if (status == LG_OK && !(is_complete && (*bytes = lg_alloc(*size, 1, error))))
        status = lg_fail(error, LG_NO_MEMORY, "out of memory for the state");
    if (status == LG_OK)
        memcpy(*bytes, written, *size);
    free(written);
    return status;
}

static lg_status open_archive(const unsigned char *bytes, size_t size, lg_archive *archive,
                              json_t **header, uint32_t *format, lg_error *error) {
    uint32_t prefix[2];
    uint64_t checksum = 0;
    size_t fixed = sizeof MAGIC + sizeof prefix;
    if (size < sizeof MAGIC || memcmp(bytes, MAGIC, sizeof MAGIC) != 0)
        return lg_fail(error, LG_BAD_INPUT, "this is not a state that --save wrote");
    if (size >= fixed + sizeof checksum)
        memcpy(&checksum, bytes + size - sizeof checksum, sizeof checksum);
    if (size < fixed + sizeof checksum || XXH64(bytes, size - sizeof checksum, 0) != checksum)
        return lg_fail(error, LG_BAD_INPUT,
                       "the state is damaged or cut short: its checksum does not match");
    memcpy(prefix, bytes + sizeof MAGIC, sizeof prefix);
    if ((*format = prefix[0]) == 0 || *format > FORMAT)
        return lg_fail(
            error, LG_BAD_INPUT,
            "the state has format %u and this version reads formats 1 to %d; upgrade leakgauge",
            prefix[0], FORMAT);
    size_t remaining_size = size - fixed - sizeof checksum;
    if (prefix[1] > lg_min(remaining_size, MAX_HEADER_LENGTH) ||
        !(*header = json_loadb((const char *)bytes + fixed, prefix[1], 0, NULL)))
        return lg_fail(error, LG_BAD_INPUT, "the state's header cannot be read");
    *archive = (lg_archive){NULL, bytes + fixed + prefix[1], remaining_size - prefix[1]};
    return LG_OK;
}

/* Format 1 lists its input files in the header, and has no other integrity data. */
static lg_status migrate_inputs(lg_analysis *analysis, const json_t *inputs, lg_error *error) {
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *name = NULL, *identity = NULL;
        json_int_t trace_count = 0;
        if (json_unpack(json_array_get(inputs, i), "{s:s, s:I, s:s}", "name", &name, "traces",
                        &trace_count, "id", &identity) != 0)
            return lg_fail(error, LG_BAD_INPUT, "the state's header is incomplete");
        if (!analysis->summary)
            LG_TRY(lg_capture_summary_create(&analysis->summary, error));
        LG_TRY(lg_capture_summary_add_input(analysis->summary, name, (uint64_t)trace_count,
                                            strtoull(identity, NULL, 16), error));
    }
    return LG_OK;
}

static lg_status load_state(const void *bytes, size_t size, const lg_job *request,
                            lg_analysis **analysis, lg_error *error) {
    lg_archive archive;
    json_auto_t *header = NULL;
    uint32_t format = 0;
    LG_TRY(open_archive(bytes, size, &archive, &header, &format, error));
    const char *command = NULL;
    json_int_t traces = 0, samples = 0, first = 0, step = 0, width[LG_FIELD_COUNT] = {0};
    json_t *options = NULL, *notes = NULL, *shared = NULL, *inputs = NULL;
    if (json_unpack(header, "{" HEADER_FIELDS ", s:o, s:o, s:o, s:o}", "command", &command,
                    "traces", &traces, "samples", &samples, "first_sample", &first, "sample_step",
                    &step, "widths", &width[0], &width[1], &width[2], &width[3], &width[4],
                    "options", &options, "notes", &notes, "shared", &shared, "inputs",
                    &inputs) != 0 ||
        (uint64_t)samples > UINT32_MAX)
        return lg_fail(error, LG_BAD_INPUT, "the state's header is incomplete");
    LG_SCOPED(lg_job) job = NULL;
    LG_SCOPED(lg_analysis) created = NULL;
    LG_TRY(lg_state_create_job(command, options, request, &job, error));
    LG_TRY(lg_analysis_create(job, &created, error));
    json_object_update(created->notes, notes);
    json_object_update(created->shared, shared);

    if (traces > 0) {
        lg_source_shape shape = {LG_UNKNOWN, (size_t)samples, LG_F64,
                                 {0},        (size_t)first,   (size_t)step};
        for (lg_field field = 0; field < LG_FIELD_COUNT; field++)
            shape.width[field] = (size_t)width[field];
        LG_TRY(lg_analysis_start_stream(created, &shape, error));
        created->analyzer->trace_count = (uint64_t)traces;
        LG_TRY(transfer_accumulators(created, NULL, format, &archive, error));
    }
    lg_analysis_count_look(created); /* format 1 does not say how many there were */
    LG_TRY(format == 1 ? migrate_inputs(created, inputs, error)
                       : transfer_trailer(created, &archive, error));
    /* The earlier verdicts spent another alpha, so a new sequence of them starts. */
    double saved_alpha = 0;
    const char *alpha_text = json_string_value(json_object_get(options, "alpha"));
    if (alpha_text && lg_parse_number(alpha_text, &saved_alpha) && saved_alpha != job->detect.alpha)
        created->look_count = created->last_look_trace_count = 0;
    *analysis = LG_TAKE(created);
    return LG_OK;
}

lg_status lg_analysis_load(const void *bytes, size_t size, lg_analysis **analysis,
                           lg_error *error) {
    return load_state(bytes, size, NULL, analysis, error);
}

lg_status lg_state_read(const char *path, const lg_job *job, lg_analysis **analysis,
                        lg_error *error) {
    LG_DESCRIPTOR file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat file_status;
    if (file < 0 || fstat(file, &file_status) != 0)
        return lg_fail(error, LG_FILE_ERROR, "%s: cannot open: %s", path, strerror(errno));
    size_t size = (size_t)file_status.st_size;
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);

    lg_error cause;
    lg_status status = load_state(bytes, bytes == MAP_FAILED ? 0 : size, job, analysis, &cause);
    if (bytes != MAP_FAILED)
        munmap(bytes, size);
    return status == LG_OK ? LG_OK : lg_fail(error, status, "%s: %s", path, cause.message);
}
