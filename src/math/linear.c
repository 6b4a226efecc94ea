#include "math/linear.h"

#include <math.h>
#include <string.h>

double lg_sum_values(const double *values, size_t count) {
    double lanes[8] = {0}, total = 0;
    size_t i = 0;
    for (; i + LG_COUNT(lanes) <= count; i += LG_COUNT(lanes))
        for (size_t lane = 0; lane < LG_COUNT(lanes); lane++)
            lanes[lane] += values[i + lane];
    for (; i < count; i++)
        total += values[i];
    for (size_t lane = 0; lane < LG_COUNT(lanes); lane++)
        total += lanes[lane];
    return total;
}

double lg_compute_dot_product(const double *a, const double *b, size_t length) {
    double sums[8] = {0};
    size_t i = 0;
    for (; i + 8 <= length; i += 8)
        for (size_t j = 0; j < 8; j++)
            sums[j] += a[i + j] * b[i + j];
    for (; i < length; i++)
        sums[0] += a[i] * b[i];
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) +
           ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

size_t lg_compute_whitening_matrix(double *matrix, size_t size, double tolerance) {
    size_t rank_count = 0;
    for (size_t i = 0; i < size; i++) {
        double *row = matrix + i * size, left = row[i];
        /* First the row of the factor itself, then minus that times the inverse so far. */
        for (size_t j = i; j-- > 0;) {
            row[j] = lg_compute_dot_product(matrix + j * size, row, j + 1);
            left -= row[j] * row[j];
        }
        for (size_t j = 0; j < i; j++) {
            double factor = -row[j];
            row[j] = 0;
            lg_add_scaled_vector(row, matrix + j * size, factor, j + 1);
        }
        bool independent = left > tolerance * row[i] && left > 0;
        row[i] = 1;
        lg_scale_vector(row, independent ? 1 / sqrt(left) : 0, i + 1);
        memset(row + i + 1, 0, (size - i - 1) * sizeof *row);
        rank_count += independent;
    }
    return rank_count;
}

static void rotate_rows(double *restrict a, double *restrict b, size_t count, double cosine,
                        double sine) {
    for (size_t i = 0; i < count; i++) {
        double first = a[i];
        a[i] = cosine * first - sine * b[i];
        b[i] = sine * first + cosine * b[i];
    }
}

/* Householder reflections, which are applied to the rows of `vectors` too. Only the diagonal and
 * the one below it are valid afterwards. */
static void tridiagonalise_matrix(double *matrix, size_t size, double *scratch, double *vectors) {
    for (size_t k = 0; k + 2 < size; k++) {
        size_t count = size - k - 1;
        double *normal = matrix + k * size + k + 1, *block = normal + size;
        double length = -copysign(sqrt(lg_compute_dot_product(normal, normal, count)), normal[0]);
        block[-1] = length;
        if (length == 0)
            continue;
        normal[0] -= length;
        lg_scale_vector(normal, sqrt(2 / lg_compute_dot_product(normal, normal, count)), count);
        for (size_t i = 0; i < count; i++)
            scratch[i] = lg_compute_dot_product(block + i * size, normal, count);
        lg_add_scaled_vector(scratch, normal, -lg_compute_dot_product(scratch, normal, count) / 2,
                             count);
        for (size_t i = 0; i < count; i++) {
            lg_add_scaled_vector(block + i * size, scratch, -normal[i], count);
            lg_add_scaled_vector(block + i * size, normal, -scratch[i], count);
        }
        memset(scratch, 0, size * sizeof *scratch);
        for (size_t i = 0; i < count; i++)
            lg_add_scaled_vector(scratch, vectors + (k + 1 + i) * size, normal[i], size);
        for (size_t i = 0; i < count; i++)
            lg_add_scaled_vector(vectors + (k + 1 + i) * size, scratch, -normal[i], size);
    }
}

/* One QR step with Wilkinson's shift on rows `first` to `last` of a tridiagonal matrix. */
static void run_qr_step(double *diagonal, double *off_diagonal, size_t first, size_t last,
                        double *vectors, size_t size) {
    double gap = (diagonal[last - 1] - diagonal[last]) / 2, coupling = off_diagonal[last - 1];
    double shift =
        diagonal[last] - coupling * coupling / (gap + copysign(hypot(gap, coupling), gap));
    double x = diagonal[first] - shift, bulge = off_diagonal[first];
    for (size_t k = first; k < last; k++) {
        double length = hypot(x, bulge), c = length > 0 ? x / length : 1,
               s = length > 0 ? -bulge / length : 0;
        double a = diagonal[k], b = off_diagonal[k], d = diagonal[k + 1];
        if (k > first)
            off_diagonal[k - 1] = length;
        diagonal[k] = c * c * a - 2 * c * s * b + s * s * d;
        diagonal[k + 1] = a + d - diagonal[k];
        x = off_diagonal[k] = c * s * (a - d) + (c * c - s * s) * b;
        if (k + 1 < last) {
            bulge = -s * off_diagonal[k + 1];
            off_diagonal[k + 1] *= c;
        }
        rotate_rows(vectors + k * size, vectors + (k + 1) * size, size, c, s);
    }
}

void lg_compute_symmetric_eigenpairs(double *matrix, size_t size, double *values, double *vectors) {
    enum { MAX_STEPS_PER_VALUE = 30 };
    for (size_t i = 0; i < size * size; i++)
        vectors[i] = i % (size + 1) == 0;
    tridiagonalise_matrix(matrix, size, values, vectors);
    double *off_diagonal = matrix, tolerance = 0;
    for (size_t i = 0; i < size; i++) {
        values[i] = matrix[i * size + i];
        off_diagonal[i] = i + 1 < size ? matrix[(i + 1) * size + i] : 0;
        tolerance = fmax(tolerance, 0x1p-52 * (fabs(values[i]) + fabs(off_diagonal[i])));
    }
    for (size_t end = size, step = 0; end > 1 && step < MAX_STEPS_PER_VALUE * size; step++) {
        size_t first = end - 1;
        while (first > 0 && fabs(off_diagonal[first - 1]) > tolerance)
            first--;
        if (first == end - 1)
            end--;
        else
            run_qr_step(values, off_diagonal, first, end - 1, vectors, size);
    }
    for (size_t i = 0; i < size; i++) {
        size_t largest = i;
        for (size_t j = i + 1; j < size; j++)
            largest = values[j] > values[largest] ? j : largest;
        if (largest == i)
            continue;
        double value = values[i];
        values[i] = values[largest];
        values[largest] = value;
        rotate_rows(vectors + i * size, vectors + largest * size, size, 0, 1);
    }
}

void lg_orthonormalise_rows(double *rows, size_t count, size_t length) {
    for (double *row = rows; row < rows + count * length; row += length) {
        double before = lg_compute_dot_product(row, row, length);
        for (const double *earlier = rows; earlier < row; earlier += length)
            lg_add_scaled_vector(row, earlier, -lg_compute_dot_product(row, earlier, length),
                                 length);
        double after = lg_compute_dot_product(row, row, length);
        lg_scale_vector(row, after > 1e-16 * before ? 1 / sqrt(after) : 0, length);
    }
}

void lg_apply_hadamard_transform(double *values, size_t count) {
    for (size_t half = 1; half < count; half *= 2)
        for (double *low = values; low < values + count; low += 2 * half)
            for (size_t i = 0; i < half; i++) {
                double high = low[half + i];
                low[half + i] = low[i] - high;
                low[i] += high;
            }
}
