#include "io/npy_writer.h"

void lg_npy_write_header(FILE *stream, lg_type type, const size_t *shape, size_t dimensions) {
    enum { PREFIX = 10, TOTAL = 192 }; /* room for four dimensions; the data start aligned */
    char text[TOTAL];
    int length =
        snprintf(text, sizeof text, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                 __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>', lg_get_type_name(type)[0],
                 lg_get_type_size(type));
    for (size_t i = 0; i < dimensions; i++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%zu, ", shape[i]);
    fwrite((const unsigned char[PREFIX]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, TOTAL - PREFIX, 0}, 1,
           PREFIX, stream);
    fprintf(stream, "%s%-*s\n", text, TOTAL - PREFIX - length - 1, ")}");
}
