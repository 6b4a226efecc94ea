#include "kernels/messages.h"

#include "kernels/vector.h"

enum { LANES = LG_MESSAGE_LANES };

typedef int64_t element_mask __attribute__((vector_size(8 * LANES)));

/* A macro, since a function cannot pass this vector on every CPU level. */
#define SELECT_LARGER(a, b)                                                                        \
    ((lg_element)(((element_mask)(a) & ((a) > (b))) | ((element_mask)(b) & ~((a) > (b)))))

static bool interleave_logs(const double *rows, size_t count, lg_element *out) {
    const lg_element zero = {0}, floor = zero + LG_LOG_MESSAGE_FLOOR;
    lg_element top = zero - INFINITY;
    element_mask is_valid = top < zero;
    for (size_t i = 0; i < count; i++) {
        lg_element value = {rows[i], rows[count + i], rows[2 * count + i], rows[3 * count + i]};
        is_valid &= value < zero + INFINITY;
        top = SELECT_LARGER(value, top);
        out[i] = value;
    }
    is_valid &= top > zero - INFINITY;
    for (size_t i = 0; i < count; i++) {
        lg_element value = out[i] - top;
        out[i] = SELECT_LARGER(value, floor);
    }
    return is_valid[0] && is_valid[1] && is_valid[2] && is_valid[3];
}

static void split_lanes(const lg_element *in, size_t count, size_t lane_count, double *rows) {
    for (size_t lane = 0; lane < lane_count; lane++)
        for (size_t i = 0; i < count; i++)
            rows[lane * count + i] = ((const double *)in)[i * LANES + lane];
}

static void multiply_elements(const lg_element *a, const lg_element *b, size_t count,
                              lg_element *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = a[i] * b[i];
}

static void divide_elements(const double *numerators, const lg_element *in, size_t count,
                            lg_element *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = numerators[i] / in[i];
}

static void normalise_message(lg_element *message, size_t count, double floor) {
    lg_element totals[4] = {0};
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        LG_EACH(k, 4) totals[k] += message[i + k];
    for (; i < count; i++)
        totals[0] += message[i];
    const lg_element floors = (lg_element){0} + floor, smallest = (lg_element){0} + 1e-305;
    lg_element total = totals[0] + totals[1] + totals[2] + totals[3];
    lg_element scale = 1 / SELECT_LARGER(total, smallest);
    for (i = 0; i < count; i++) {
        lg_element value = message[i] * scale;
        message[i] = SELECT_LARGER(value, floors);
    }
}

/* Does `stage_count` stages at once, on elements that are `stride` apart. */
LG_INLINE void apply_hadamard_stages(lg_element *values, size_t count, size_t stride,
                                     size_t stage_count) {
    const size_t radix = (size_t)1 << stage_count;
    for (size_t block = 0; block < count; block += radix * stride)
        for (lg_element *first = values + block; first < values + block + stride; first++) {
            lg_element x[8];
            LG_EACH(i, radix) x[i] = first[i * stride];
            LG_EACH(stage, stage_count) LG_EACH(i, radix) {
                size_t j = i | (size_t)1 << stage;
                lg_element difference = x[i] - x[j];
                if (i != j)
                    x[i] += x[j], x[j] = difference;
            }
            LG_EACH(i, radix) first[i * stride] = x[i];
        }
}

static void apply_hadamard(lg_element *values, size_t count) {
    size_t stride = 1;
    for (; 8 * stride <= count; stride *= 8)
        apply_hadamard_stages(values, count, stride, 3);
    if (4 * stride == count)
        apply_hadamard_stages(values, count, stride, 2);
    if (2 * stride == count)
        apply_hadamard_stages(values, count, stride, 1);
}

static void apply_zeta(lg_element *values, size_t count, bool supersets, double sign) {
    for (size_t half = 1; half < count; half *= 2)
        for (size_t block = 0; block < count; block += 2 * half) {
            lg_element *to = values + block + (supersets ? 0 : half);
            const lg_element *from = values + block + (supersets ? half : 0);
            for (size_t i = 0; i < half; i++)
                to[i] += sign * from[i];
        }
}

/* One stage on `count` real parts and then as many imaginary ones: decimation in frequency forward,
 * and in time backward, so that neither reorders. `size` is that of the twiddles. */
LG_INLINE void apply_fourier_stage(lg_element *real, size_t count, size_t half,
                                   const double *twiddles, size_t size, bool is_inverse) {
    lg_element *imaginary = real + count;
    for (size_t k = 0, step = size / half; k < half; k++) {
        double cosine = twiddles[k * step], sine = twiddles[k * step + 1];
        for (size_t i = k, j = k + half; i < count; i += 2 * half, j += 2 * half) {
            lg_element a = real[i], b = imaginary[i], c = real[j], d = imaginary[j];
            if (is_inverse) {
                lg_element rotated = c * cosine - d * sine;
                d = c * sine + d * cosine;
                c = rotated;
            }
            real[i] = a + c;
            imaginary[i] = b + d;
            real[j] = is_inverse ? a - c : (a - c) * cosine + (b - d) * sine;
            imaginary[j] = is_inverse ? b - d : (b - d) * cosine - (a - c) * sine;
        }
    }
}

/* A real polynomial modulo x^(2 count) + 1 is a complex one modulo x^count - i, and a rotation of
 * each coefficient makes that cyclic. */
LG_INLINE void apply_twist(lg_element *real, size_t count, const double *twiddles, size_t size,
                           bool is_inverse) {
    for (size_t k = 0, step = size / count / 2; k < count; k++) {
        double cosine = (is_inverse ? 2 : 1) * twiddles[k * step];
        double sine = (is_inverse ? -2 : 1) * twiddles[k * step + 1];
        lg_element a = real[k], b = real[count + k];
        real[k] = a * cosine - b * sine;
        real[count + k] = a * sine + b * cosine;
    }
}

LG_INLINE void split_halves(lg_element *values, size_t half) {
    for (size_t i = 0; i < half; i++) {
        lg_element difference = values[i] - values[half + i];
        values[i] += values[half + i];
        values[half + i] = difference;
    }
}

/* x^(2m) - 1 splits into x^m - 1, which splits further, and x^m + 1. */
static void apply_fourier(lg_element *values, size_t count, const double *twiddles,
                          bool is_inverse) {
    for (size_t m = count / 2; m && !is_inverse; m /= 2) {
        split_halves(values, m);
        if (m > 1)
            apply_twist(values + m, m / 2, twiddles, count, false);
        for (size_t half = m / 4; half; half /= 2)
            apply_fourier_stage(values + m, m / 2, half, twiddles, count, false);
    }
    for (size_t m = 1; m < count && is_inverse; m *= 2) {
        for (size_t half = 1; half < m / 2; half *= 2)
            apply_fourier_stage(values + m, m / 2, half, twiddles, count, true);
        if (m > 1)
            apply_twist(values + m, m / 2, twiddles, count, true);
        split_halves(values, m);
    }
}

static void multiply_spectra(const lg_element *a, const lg_element *b, size_t count,
                             lg_element *out) {
    multiply_elements(a, b, 2, out);
    for (size_t m = 2; m < count; m *= 2)
        for (size_t i = m, j = m + m / 2; j < 2 * m; i++, j++) {
            lg_element real = a[i] * b[i] - a[j] * b[j];
            out[j] = a[i] * b[j] + a[j] * b[i];
            out[i] = real;
        }
}

static void propagate_product(const lg_element *x, const lg_element *other, size_t count,
                              bool is_forward, lg_element *out) {
    memset(out, 0, count * sizeof *out);
    for (size_t a = 0; a < count; a++) {
        const lg_element weight = x[a];
        if (weight[0] + weight[1] + weight[2] + weight[3] == 0)
            continue; /* as most values of a public operand are */
        for (size_t b = 0, z = 0; is_forward && b < count; b++, z += a, z -= z >= count ? count : 0)
            out[z] += weight * other[b];
        for (size_t b = 0, z = 0; !is_forward && b < count;
             b++, z += a, z -= z >= count ? count : 0)
            out[b] += weight * other[z];
    }
}

LG_DEFINE_KERNELS(lg_message_kernels) = {
    interleave_logs, split_lanes, multiply_elements, divide_elements,  normalise_message,
    apply_hadamard,  apply_zeta,  apply_fourier,     multiply_spectra, propagate_product};
