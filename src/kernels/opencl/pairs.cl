/* The sums of the products of all pairs of samples, and of their squares, for one group. */

#define PAIR_SIDE 64 /* of the square of pairs that a work group of 64 items computes */
#define PAIR_PART 8  /* of the square that one item computes */
#define PAIR_ROWS 16 /* traces in local memory */

/* `type` is an lg_type: 0 to 3 for the short integers, and anything else for float32. */
static float load_sample(global const uchar *samples, uint type, size_t index) {
    return type == 0   ? ((global const char *)samples)[index]
           : type == 1 ? samples[index]
           : type == 2 ? ((global const short *)samples)[index]
           : type == 3 ? ((global const ushort *)samples)[index]
                       : ((global const float *)samples)[index];
}

/* `scaling` has each sample's centre and scale, by group. Pair x < y of group 0 is at [x][y] of
 * `sums`, and that of group 1 at [y][x]. `errors` holds what rounding took from the sums (Kahan).
 */
kernel __attribute__((reqd_work_group_size(PAIR_SIDE, 1, 1))) void
add_pair_products(global const uchar *samples, uint type, uint sample_count,
                  global const uint *rows, uint first_row, uint row_count, uint group,
                  uint is_first, global const float2 *scaling, global float2 *sums,
                  global float2 *errors) {
    local float4 tiles[2][PAIR_ROWS][PAIR_SIDE / 4];
    const uint side = (sample_count + PAIR_SIDE - 1) / PAIR_SIDE, item = get_local_id(0);
    const uint top = get_group_id(0) / side * PAIR_SIDE, left = get_group_id(0) % side * PAIR_SIDE;
    if (group ? top < left : top > left)
        return;
    const uint columns[2] = {min(top + item, sample_count - 1), min(left + item, sample_count - 1)};
    const float2 scalings[2] = {scaling[group * sample_count + columns[0]],
                                scaling[group * sample_count + columns[1]]};
    float8 products[PAIR_PART], squares[PAIR_PART];
#pragma unroll
    for (uint i = 0; i < PAIR_PART; i++)
        products[i] = squares[i] = 0;
    for (uint start = 0; start < row_count; start += PAIR_ROWS) {
#pragma unroll
        for (uint k = 0; k < PAIR_ROWS; k++) {
            size_t offset = (size_t)rows[first_row + min(start + k, row_count - 1)] * sample_count;
#pragma unroll
            for (uint part = 0; part < 2; part++) {
                float value = load_sample(samples, type, offset + columns[part]) - scalings[part].x;
                ((local float *)tiles[part][k])[item] =
                    start + k < row_count ? value * scalings[part].y : 0;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < PAIR_ROWS; k++) {
            /* An item takes two runs of four, which keeps the reads free of bank conflicts. */
            float4 low = tiles[0][k][item / 8], high = tiles[0][k][8 + item / 8];
            const float xs[PAIR_PART] = {low.x,  low.y,  low.z,  low.w,
                                         high.x, high.y, high.z, high.w};
            float8 ys = (float8)(tiles[1][k][item % 8], tiles[1][k][8 + item % 8]),
                   y_squares = ys * ys;
#pragma unroll
            for (uint i = 0; i < PAIR_PART; i++) {
                products[i] = fma((float8)xs[i], ys, products[i]);
                squares[i] = fma((float8)(xs[i] * xs[i]), y_squares, squares[i]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#pragma unroll
    for (uint i = 0; i < PAIR_PART; i++) {
        const float8 p = products[i], s = squares[i];
        const float2 values[PAIR_PART] = {
            (float2)(p.s0, s.s0), (float2)(p.s1, s.s1), (float2)(p.s2, s.s2), (float2)(p.s3, s.s3),
            (float2)(p.s4, s.s4), (float2)(p.s5, s.s5), (float2)(p.s6, s.s6), (float2)(p.s7, s.s7)};
#pragma unroll
        for (uint j = 0; j < PAIR_PART; j++) {
            uint row = top + i / 4 * 32 + item / 8 * 4 + i % 4;
            uint column = left + j / 4 * 32 + item % 8 * 4 + j % 4;
            if (max(row, column) >= sample_count || (group ? row <= column : row >= column))
                continue;
            size_t index = (size_t)row * sample_count + column;
            float2 previous = is_first ? (float2)0 : sums[index];
            float2 term = values[j] - (is_first ? (float2)0 : errors[index]), sum = previous + term;
            errors[index] = (sum - previous) - term;
            sums[index] = sum;
        }
    }
}
