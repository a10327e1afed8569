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

// 0 to count - 1.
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

// Every pattern of a short type. For the others, stretches of small numbers, of numbers with few
// bits (which land on ties) and of noise, since a batch picks its way by its worst value.
Bytes values(const ScalarInfo& scalar, int64_t count);

// The patterns of 16 bits in order, so that most batches hold nothing that spoils a short way.
Bytes every_short();

// Small enough to be finite in a float8. Half of them have so few bits that they land on ties.
double ordinary_number();

// One of the elements in `pool`.
Value random_value(const ScalarInfo& scalar, const Bytes& pool);
// One of scalar/hard_values.h, or of `values`.
Value hard_value(const ScalarInfo& scalar);

// Each is at least 2, and their product at most `most`.
Shape random_sizes(int64_t most);
// The same, but now and then with sizes of 1, empty, or of rank 0.
Shape random_shape(int64_t most);
// One that broadcasts to `sizes`.
Shape random_broadcast(Sizes sizes);
// In any order and with gaps. Elements share memory only if it `repeats`, by a stride of 0.
Shape random_strides(Sizes sizes, int width, bool repeats);
// Those of a block: see Blocks.
Shape random_lengths(Sizes sizes);

}  // namespace typedcopy::checks
