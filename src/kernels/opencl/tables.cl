/* The permutation null in OpenCL 1.2. kernels/tables.h explains the method.
 * GROUP, WINDOW and the names of the statistics come from the host, as build options. */

/* Indexes each shuffle (ring) of the labels. An entry covers one class in a block of 32 positions:
 * the count before the block, and a bit for each of the block's positions that has the class. */
kernel void index_rings(global const uchar16 *labels, uint ring_count, uint block_count,
                        uint stride, global uint2 *index) {
    uint ring = get_global_id(0) / stride, label = get_global_id(0) % stride, count = 0;
    if (ring >= ring_count)
        return;
    const int16 bits = (int16)(1) << (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    for (size_t block = (size_t)ring * block_count, end = block + block_count; block < end;
         block++) {
        int16 low = (convert_int16(labels[2 * block]) == (int)label) & bits;
        int16 high = (convert_int16(labels[2 * block + 1]) == (int)label) & bits;
        uint16 both = as_uint16(low) | as_uint16(high) << 16;
        uint8 eight = both.lo | both.hi;
        uint4 four = eight.lo | eight.hi;
        uint mask = four.x | four.y | four.z | four.w;
        index[block * stride + label] = (uint2)(count, mask);
        count += popcount(mask);
    }
}

/* A column is a run of words: this header, then the arrays of its lg_table_weights in their order.
 */
enum { KIND, BINS, POINTS, TAPS, TILTS, RING, HEADER_WORDS };

/* One class's way round one ring, bin by bin. */
typedef struct {
    global const uint2 *index; /* this class's entries, `stride` apart */
    global const uint *ends;   /* of the bins still to come */
    uint traces, stride, total, rotation, before;
} walk;

uint count_before(const walk *at, uint end) {
    bool wraps = end > at->traces - at->rotation;
    uint position = at->rotation + end - (wraps ? at->traces : 0);
    uint2 entry = at->index[(size_t)position / 32 * at->stride];
    return entry.x + popcount(entry.y & ((1U << position % 32) - 1)) + (wraps ? at->total : 0);
}

float advance_bin(walk *at) {
    uint through = count_before(at, *at->ends++), count = through - at->before;
    at->before = through;
    return (float)count;
}

/* Each returns the class's part of the statistic and of the likelihood ratio. */
float2 compare_cells(walk *at, global const uint *table_weights, float share, float inverse_share) {
    uint points = table_weights[POINTS], taps = table_weights[TAPS], taken = 0;
    global const uint *first = at->ends + table_weights[BINS];
    global const float *totals = (global const float *)first + points, *weights = totals + points;
    float window[WINDOW] = {
        0}; /* the latest bins, newest first; fixed indices keep it in registers */
    float squares = 0, ratio = 0;
    for (uint point = 0; point < points; point++, weights += taps) {
        for (; taken < first[point] + taps; taken++) {
            for (int age = WINDOW - 1; age > 0; age--)
                window[age] = window[age - 1];
            window[0] = advance_bin(at);
        }
        float observed = 0;
        for (uint age = 0; age < WINDOW; age++)
            observed += age < taps ? weights[taps - 1 - age] * window[age] : 0;
        float r = observed / totals[point] * inverse_share + 1e-12F;
        ratio += totals[point] * fma(r, log(r), 1 - r);
        squares += totals[point] * (r - 1) * (r - 1);
    }
    return share * (float2)(table_weights[KIND] == LG_PEARSON ? squares : ratio, ratio);
}

float2 compare_means(walk *at, global const uint *table_weights, float share) {
    global const float *tilts = (global const float *)at->ends + table_weights[BINS];
    global const float *cumulants = tilts + table_weights[TILTS],
                       *scores = cumulants + table_weights[TILTS];
    float sum = 0, best = 0, traces = (float)at->traces;
    for (uint bin = 0; bin < table_weights[BINS]; bin++)
        sum += scores[bin] * advance_bin(at);
    for (uint k = 0; k < table_weights[TILTS]; k++)
        best = fmax(best, tilts[k] * sum - traces * cumulants[k] * share);
    return best;
}

/* `lanes` work items share the classes of one column under one shuffle. `columns` starts with each
 * column's offset in it. */
kernel void permute_tables(global const uint *margins, global const uint *columns,
                           uint column_count, global const uint2 *ring_index, uint block_count,
                           uint rings_per_shuffle, global const uint *rotations, uint value_count,
                           uint lanes, global float2 *values) {
    local float2 parts[GROUP];
    uint item = get_local_id(0), index = get_global_id(0) / lanes;
    uint traces = margins[0], stride = margins[1];
    global const uint *counts = margins + 2;
    global const float *shares = (global const float *)counts + LG_TABLE_CLASSES;
    float2 part = 0;
    for (uint c = item % lanes; c < stride && index < value_count; c += lanes) {
        if (counts[c] == 0)
            continue;
        global const uint *table_weights = columns + columns[index % column_count];
        size_t ring = index / column_count * rings_per_shuffle + table_weights[RING];
        walk at = {ring_index + ring * block_count * stride + c,
                   table_weights + HEADER_WORDS,
                   traces,
                   stride,
                   counts[c],
                   rotations[index],
                   0};
        at.before = count_before(&at, 0);
        float share = shares[c], inverse_share = shares[LG_TABLE_CLASSES + c];
        part += table_weights[KIND] == LG_SCORE_MEANS
                    ? compare_means(&at, table_weights, share)
                    : compare_cells(&at, table_weights, share, inverse_share);
    }
    parts[item] = part;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item % lanes != 0 || index >= value_count)
        return;
    for (uint lane = 1; lane < lanes; lane++)
        part += parts[item + lane];
    values[index] = part;
}
