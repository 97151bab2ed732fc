// Real rows for the float16 product. ../reals.py derives what is stored, and its error.
// The launcher supplies DISTANCE, which is 1 if rows keep their lengths, for the Euclidean distance.
#include "rows.cuh"

// What a search needs of each row beside its float16 values.
struct Measures {
    double *norms, *radii;  // xx, and the distance of the unit row from the centre
    float4* rough;          // in float32: the radius, its share of a cosine, and the row's length
};

__device__ inline double inverse_length(double norm) { return DISTANCE ? 1 : norm > 0 ? 1 / sqrt(norm) : 0; }

// A cosine is the two rows' shares, plus the product of their offsets from the centre.
__device__ inline double share_of_cosine(double norm, double radius) {
    return ((norm > 0) - radius * radius) / 2;
}
