// The launcher supplies Real, and FORMULA and CEILING from the metric's Python definition.
#include "primitives.cuh"

// IEEE division for integers below 2**19, in half the instructions and with no branch. Such a quotient is at
// least 2**-44 (in double, 2**-73) of itself from a rounding boundary. Before its last rounding, this errs by
// under 2**-45 (2**-88), because the remainder is exact.
__device__ inline Real divide_counts(Real numerator, Real denominator) {
    Real reciprocal = rough_reciprocal(denominator);
    if (sizeof(Real) == sizeof(double))
        reciprocal = fma(fma(-denominator, reciprocal, Real(1)), reciprocal, reciprocal);
    const Real guess = numerator * reciprocal;
    return fma(fma(-denominator, guess, numerator), reciprocal, guess);
}

__device__ inline Real clip(Real value, Real lowest, Real highest) {
    return value < lowest ? lowest : value > highest ? highest : value;
}

struct Formula {
    Real n, alpha, beta;

    __device__ Formula(double n, double alpha, double beta) : n(n), alpha(alpha), beta(beta) {}

    __device__ Real operator()(Real xy, Real xx, Real yy) const { return FORMULA; }
};
