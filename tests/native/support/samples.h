// Seeded types, values and layouts.
#pragma once

#include <vector>

#include "engine/core/array.h"
#include "value.h"

namespace typedcopy::checks {

using Bytes = std::vector<char>;
using Shape = std::vector<int64_t>;

void restart_samples();
uint64_t random_word();
inline int64_t below(int64_t n) { return random_word() % n; }
inline bool one_in(int64_t n) { return below(n) == 0; }

// Returns the numbers from 0 to count - 1, shuffled.
Shape random_order(int64_t count);

inline bool is_number(const ScalarInfo& scalar) { return scalar.kind != Kind::Opaque; }
inline bool is_real(const ScalarInfo& scalar) {
  return is_number(scalar) && scalar.kind != Kind::Complex;
}
inline bool is_integer(const ScalarInfo& scalar) { return scalar.kind == Kind::Integer; }

const ScalarInfo& random_scalar();
const ScalarInfo& random_scalar(bool (*is_wanted)(const ScalarInfo&));
StoredType random_stored_type(const ScalarInfo& scalar);
TorchCastRules random_cast_rules();

// A type of 1 or 2 bytes goes through every bit pattern. A wider type gets separate stretches of
// small numbers, of numbers with few bits (which land on ties) and of noise, since the worst value
// in a batch decides which path the kernel takes.
Bytes values(const ScalarInfo& scalar, int64_t count);

// Returns all 16-bit patterns in order, so that most batches can take a kernel's fast path.
Bytes every_short();

// The number is small enough to be finite in a float8, and half of the time has so few bits that it
// can land on a tie.
double ordinary_number();

// Picks one of the elements in `pool`.
Value random_value(const ScalarInfo& scalar, const Bytes& pool);
// Picks a value from those of scalar/hard_values.h and of `values`.
Value hard_value(const ScalarInfo& scalar);

// Each size is at least 2, and their product is at most `most`.
Shape random_sizes(int64_t most);
// Like random_sizes, but now and then the shape has sizes of 1 or 0, or has rank 0.
Shape random_shape(int64_t most);
// Returns a shape that broadcasts to `sizes`.
Shape random_broadcast(Sizes sizes);
// The strides have any order, and may leave gaps. Elements overlap only if `repeats` allows a 0.
Shape random_strides(Sizes sizes, int width, bool repeats);
// Returns the lengths of a block along each dimension: see ScaleGrid.
Shape random_lengths(Sizes sizes);

}  // namespace typedcopy::checks
