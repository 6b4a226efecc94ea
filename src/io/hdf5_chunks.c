#include "io/hdf5_chunks.h"

#include <string.h>

enum {
    LAYOUT_MESSAGE = 0x08,
    CONTINUATION_MESSAGE = 0x10,
    MAX_READS = 64, /* of header blocks: a damaged file may link them in a ring */
    MAX_BLOCK_LENGTH = 1 << 16,
    BLOCK_PREFIX = 14, /* of an array's blocks: signature, version, client, owner's address */
    CHECKSUM = 4,
};

static bool read_bytes(const lg_chunks *chunks, uint64_t address, size_t count, void *out) {
    return lg_read_at_offset(chunks->descriptor, chunks->base + address, count, out) == 0;
}

static void read_layout(lg_chunks *chunks, const uint8_t *body, size_t size) {
    if (size < 11 || body[1] != 2 || body[0] < 3 || body[0] > 5)
        return;
    size_t offset_in_block = 3;
    lg_chunk_index index = LG_CHUNK_TREE;
    if (body[0] > 3) {
        offset_in_block = 5 + (size_t)body[3] * body[4];
        uint8_t type = offset_in_block < size ? body[offset_in_block] : 0;
        index = type == 3 ? LG_FIXED_ARRAY : type == 4 ? LG_EXTENSIBLE_ARRAY : LG_NO_CHUNKS;
        offset_in_block += index == LG_FIXED_ARRAY ? 2 : 6;
    }
    if (offset_in_block + 8 > size)
        return;
    chunks->index = index;
    chunks->root = lg_read_little_endian(body + offset_in_block, 8);
}

/* `prefix` is the bytes before each message's body: 8 in the old kind of header, else 4 or 6. */
static void read_messages(lg_chunks *chunks, lg_span block, size_t prefix, int *reads) {
    LG_OWNED uint8_t *bytes =
        block.count <= MAX_BLOCK_LENGTH ? lg_alloc(block.count, 1, NULL) : NULL;
    if (++*reads > MAX_READS || !bytes || !read_bytes(chunks, block.first, block.count, bytes))
        return;
    size_t type_size = prefix == 8 ? 2 : 1, frame = prefix == 8 ? 0 : CHECKSUM;
    for (size_t offset_in_block = 0, size = 0; offset_in_block + prefix <= block.count;
         offset_in_block += prefix + size) {
        uint64_t type = lg_read_little_endian(bytes + offset_in_block, type_size);
        const uint8_t *body = bytes + offset_in_block + prefix;
        size = lg_min(lg_read_little_endian(bytes + offset_in_block + type_size, 2),
                      block.count - offset_in_block - prefix);
        if (type == LAYOUT_MESSAGE)
            read_layout(chunks, body, size);
        if (type == CONTINUATION_MESSAGE && size >= 16)
            read_messages(chunks,
                          (lg_span){lg_read_little_endian(body, 8) + frame,
                                    lg_read_little_endian(body + 8, 8) - 2 * frame},
                          prefix, reads);
    }
}

void lg_chunks_find_index(lg_chunks *chunks, uint64_t header) {
    uint8_t head[34];
    int reads = 0;
    chunks->index = LG_NO_CHUNKS;
    if (!read_bytes(chunks, header, sizeof head, head))
        return;
    if (head[0] == 1)
        read_messages(chunks, (lg_span){header + 16, lg_read_little_endian(head + 8, 4)}, 8,
                      &reads);
    if (memcmp(head, "OHDR\2", 5) != 0)
        return;
    size_t flags = head[5], width = 1U << (flags & 3);
    size_t offset_in_block = 6 + (flags & 0x20 ? 16 : 0) + (flags & 0x10 ? 4 : 0);
    read_messages(chunks,
                  (lg_span){header + offset_in_block + width,
                            lg_read_little_endian(head + offset_in_block, width)},
                  flags & 4 ? 6 : 4, &reads);
}

typedef struct {
    const lg_chunks *chunks;
    lg_span down, across;
    uint64_t *offsets;
    size_t found_count, nodes;
    bool is_cold; /* a node was not cached, so the rest are read ahead */
} chunk_search;

/* A key is a size, a filter mask and three coordinates; the address of its child follows it. */
enum { KEY = 32, ENTRY = KEY + 8, NODE_PREFIX = 24, MAX_ENTRIES = 256, MAX_TREE_DEPTH = 8 };
enum { DEFAULT_NODE = NODE_PREFIX + 64 * ENTRY };

/* Chunks count only in their order, so that one that is listed twice stands for no other. */
static void record_chunk(chunk_search *search, const uint8_t *key, uint64_t address) {
    size_t row = lg_read_little_endian(key + 8, 8), column = lg_read_little_endian(key + 16, 8);
    if (search->found_count < search->down.count * search->across.count &&
        row == (search->down.first + search->found_count / search->across.count) *
                   search->chunks->rows &&
        column == (search->across.first + search->found_count % search->across.count) *
                      search->chunks->columns)
        search->offsets[search->found_count++] = address;
}

/* Nodes lie among the chunks. Read alone, each would cost a trip to the disk, and its small page
 * would keep the system from caching the chunks around it in large ones. */
static bool read_node(chunk_search *search, uint64_t address, uint8_t *node, size_t *count) {
    const lg_chunks *chunks = search->chunks;
    uint64_t offset = chunks->base + address;
    if (offset >= chunks->file_size)
        return false;
    ssize_t available =
        search->is_cold ? -1 : lg_read_cached_bytes(chunks->descriptor, offset, DEFAULT_NODE, node);
    if (available < 0 && chunks->reads_ahead) {
        search->is_cold = true;
        lg_prefetch_file_range(chunks->descriptor, offset, 1);
    }
    if (available < NODE_PREFIX && !read_bytes(chunks, address, NODE_PREFIX, node))
        return false;
    *count = lg_read_little_endian(node + 6, 2);
    size_t bytes = NODE_PREFIX + *count * ENTRY;
    return memcmp(node, "TREE\1", 5) == 0 && *count <= MAX_ENTRIES &&
           ((ssize_t)bytes <= available || read_bytes(chunks, address, bytes, node));
}

/* A child holds the chunks from its key up to the next one. */
static bool search_node(chunk_search *search, uint64_t address, size_t level_above) {
    uint8_t node[NODE_PREFIX + MAX_ENTRIES * ENTRY];
    size_t count = 0, rows = search->chunks->rows;
    if (!read_node(search, address, node, &count) || node[5] >= level_above ||
        ++search->nodes > search->chunks->file_size / (NODE_PREFIX + ENTRY))
        return false;
    const uint8_t level = node[5], *entries = node + NODE_PREFIX;
    for (const uint8_t *key = entries; key < entries + count * ENTRY; key += ENTRY) {
        uint64_t child = lg_read_little_endian(key + KEY, 8);
        bool is_last = key + ENTRY == entries + count * ENTRY;
        if (lg_read_little_endian(key + 8, 8) >= (search->down.first + search->down.count) * rows)
            break;
        if (level == 0)
            record_chunk(search, key, child);
        else if ((is_last ||
                  lg_read_little_endian(key + ENTRY + 8, 8) >= search->down.first * rows) &&
                 !search_node(search, child, level))
            return false;
    }
    return true;
}

/* The addresses that follow each other on the disk, from some element of an array on. */
typedef struct {
    uint64_t address;
    size_t count;
} address_run;

/* A block of more than a page is cut into pages, each after a checksum. */
static address_run locate_in_block(uint64_t start, size_t length, size_t page, size_t element) {
    if (length <= page)
        return (address_run){start + 8 * element, length - element};
    return (address_run){start + (element / page + 1) * CHECKSUM + 8 * element,
                         lg_min(page - element % page, length - element)};
}

static address_run locate_in_fixed_array(const lg_chunks *chunks, size_t element) {
    uint8_t head[24];
    if (!read_bytes(chunks, chunks->root, sizeof head, head) ||
        memcmp(head, "FAHD\0\0\x08", 7) != 0)
        return (address_run){0};
    size_t page = (size_t)1 << lg_min(head[7], 32), length = lg_read_little_endian(head + 8, 8);
    size_t bitmap = length > page ? lg_ceil_div(lg_ceil_div(length, page), 8) : 0;
    uint64_t start = lg_read_little_endian(head + 16, 8) + BLOCK_PREFIX + bitmap;
    return element < length ? locate_in_block(start, length, page, element) : (address_run){0};
}

static bool dereference_address(const lg_chunks *chunks, uint64_t *address) {
    uint8_t bytes[8];
    if (!read_bytes(chunks, *address, sizeof bytes, bytes))
        return false;
    *address = lg_read_little_endian(bytes, sizeof bytes);
    return *address != UINT64_MAX;
}

/* The index block holds the first elements. The rest lie in levels, each twice as long as the
 * last; the index block lists the data blocks of the low levels, and a list for each higher one. */
static address_run locate_in_extensible_array(const lg_chunks *chunks, size_t element) {
    uint8_t head[68];
    if (!read_bytes(chunks, chunks->root, sizeof head, head) ||
        memcmp(head, "EAHD\0\0\x08", 7) != 0 || !head[9] || !head[10])
        return (address_run){0};
    size_t prefix = BLOCK_PREFIX + lg_ceil_div(head[7], 8), inline_count = head[8],
           min_block_length = head[9];
    size_t low_levels = 2 * (size_t)__builtin_ctz(head[10]), low_blocks = 2 * (head[10] - 1UL);
    size_t page = (size_t)1 << lg_min(head[11], 32);
    uint64_t address = lg_read_little_endian(head + 60, 8) + BLOCK_PREFIX;
    if (element < inline_count)
        return (address_run){address + 8 * element, inline_count - element};
    element -= inline_count;
    address += 8 * inline_count;
    size_t level = 0, blocks = 1, length = min_block_length;
    for (; element >= blocks * length; *(level++ % 2 ? &blocks : &length) *= 2) {
        element -= blocks * length;
        address += level < low_levels ? 8 * blocks : 0;
    }
    if (level >= low_levels) {
        address = lg_read_little_endian(head + 60, 8) + BLOCK_PREFIX +
                  8 * (inline_count + low_blocks + level - low_levels);
        if (!dereference_address(chunks, &address))
            return (address_run){0};
        address += prefix + (length > page ? blocks * lg_ceil_div(length / page, 8) : 0);
    }
    address += 8 * (element / length);
    return dereference_address(chunks, &address)
               ? locate_in_block(address + prefix, length, page, element % length)
               : (address_run){0};
}

static bool search_array(chunk_search *search) {
    const lg_chunks *chunks = search->chunks;
    size_t width = search->across.count, requested = search->down.count * width;
    while (search->found_count < requested) {
        size_t element = (search->down.first + search->found_count / width) * chunks->across +
                         search->across.first + search->found_count % width;
        address_run next = chunks->index == LG_FIXED_ARRAY
                               ? locate_in_fixed_array(chunks, element)
                               : locate_in_extensible_array(chunks, element);
        size_t count =
            lg_min(next.count, width == chunks->across ? requested - search->found_count
                                                       : width - search->found_count % width);
        uint64_t *out = search->offsets + search->found_count;
        if (count == 0 || !read_bytes(chunks, next.address, 8 * count, out))
            return false;
        for (size_t i = 0; i < count; i++)
            out[i] = lg_read_little_endian(out + i, 8);
        search->found_count += count;
    }
    return true;
}

bool lg_chunks_locate(const lg_chunks *chunks, lg_span down, lg_span across, uint64_t *offsets) {
    chunk_search search = {chunks, down, across, offsets};
    if (chunks->index == LG_NO_CHUNKS ||
        !(chunks->index == LG_CHUNK_TREE ? search_node(&search, chunks->root, MAX_TREE_DEPTH)
                                         : search_array(&search)) ||
        search.found_count < down.count * across.count)
        return false;
    for (size_t i = 0; i < search.found_count; i++) {
        if (offsets[i] >= chunks->file_size)
            return false;
        offsets[i] += chunks->base;
    }
    return true;
}
