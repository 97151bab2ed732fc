enum Pairs { ALL_PAIRS, NOT_OWN, UPPER_TRIANGLE };

// The pairs of rows of x and of y that one launch takes. Those of y are its columns.
struct Region {
    int first_row, end_row, first_column, end_column, pairs;

    __device__ int height() const { return end_row - first_row; }

    __device__ int width() const { return end_column - first_column; }

    __device__ bool has(int row, int column) const {
        const bool wanted = pairs == UPPER_TRIANGLE ? column > row : pairs == ALL_PAIRS || column != row;
        return wanted && column < end_column;
    }
};
