// The launcher supplies FORMULA, CEILING, LOWEST and HIGHEST from the metric's Python definition.
#include "primitives.cuh"

// IEEE division for integers below 2**19, in half the instructions and with no branch. Such a quotient is at
// least 2**-44 (in double, 2**-73) of itself from a rounding boundary. Before its last rounding, this errs by
// under 2**-45 (2**-88), because the remainder is exact.
template <typename Real>
__device__ inline Real divide_counts(Real numerator, Real denominator) {
    Real reciprocal = rough_reciprocal(denominator);
    if (sizeof(Real) == sizeof(double))
        reciprocal = fma(fma(-denominator, reciprocal, Real(1)), reciprocal, reciprocal);
    const Real guess = numerator * reciprocal;
    return fma(fma(-denominator, guess, numerator), reciprocal, guess);
}

template <typename Real>
__device__ inline Real clip(Real value, Real lowest, Real highest) {
    return value < lowest ? lowest : value > highest ? highest : value;
}

#define WITH_PARAMETERS [[maybe_unused]] const Real n = width, alpha = first_weight, beta = second_weight

// Each function computes in the type that it is given. A bound may be NaN, which rules nothing out.
struct Formula {
    double width, first_weight, second_weight;

    template <typename Real>
    __device__ Real score(Real xy, Real xx, Real yy) const {
        WITH_PARAMETERS;
        return FORMULA;
    }

    // A score that no row of `fewest` to `most` bits beats with at most `count` in common.
    template <typename Real>
    __device__ Real ceiling(Real count, Real xx, Real fewest, Real most) const {
        WITH_PARAMETERS;
        return CEILING;
    }

    // Bounds on the score when xy is from `low` to `high`.
    template <typename Real>
    __device__ Real lowest(Real low, Real high, Real xx, Real yy) const {
        WITH_PARAMETERS;
        return LOWEST;
    }

    template <typename Real>
    __device__ Real highest(Real low, Real high, Real xx, Real yy) const {
        WITH_PARAMETERS;
        return HIGHEST;
    }
};
