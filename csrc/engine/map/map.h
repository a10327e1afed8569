// A map is outputs = function(inputs), element by element, as plain data: a Transfer with more
// sides. The first output is called dst. Only a declared kernel's map has others.
#pragma once

#include <utility>
#include <vector>

#include "engine/core/transfer.h"

namespace typedcopy {

inline constexpr int kMaxOutputs = 6;
inline constexpr int kMaxInputs = 8;
// For each output there may also be its noise, or its gradient.
inline constexpr int kMaxOperands = kMaxInputs + 2 * kMaxOutputs;

// Room for a value whose type only its writer and its reader know.
template <int Bytes>
struct alignas(16) Untyped {
  char bytes[Bytes];

  template <class T>
  void set(const T& value, int index = 0) {
    static_assert(sizeof(T) <= Bytes);
    __builtin_memcpy(bytes + index * sizeof(T), &value, sizeof(T));
  }

  template <class T>
  TYPEDCOPY_INLINE T get(int index = 0) const {
    struct alignas(T) Bits {
      char bytes[sizeof(T)];
    };
    return __builtin_bit_cast(T, reinterpret_cast<const Bits*>(bytes)[index]);
  }
};

using Constant = Untyped<16>;
// A declared kernel has a Constant for each of its scalars.
using Scalars = Untyped<16 * sizeof(Constant)>;
using Parameters = Untyped<sizeof(Scalars) + 16 * kMaxOutputs>;

enum class Source : uint8_t {
  Memory,
  Constant,
  Noise,  // its constant is a NoiseStart, and its strides count positions
};

struct NoiseStart {
  uint64_t seed;
  uint64_t position;  // of the first element
};

// How a CPU kernel takes an operand.
enum class Taken : uint8_t {
  InRuns,    // with adjacent columns
  ByRow,     // one value for each row, at any stride
  AsItLies,  // in its own memory, never through a buffer
};

struct Operand {
  Source source;
  char* data;
  StoredType stored;
  const ScalarInfo* seen;  // the type that the function takes or gives it as
  Constant constant;
  bool is_per_block = false;  // it has one element for each block: see ScaleGrid
  Taken taken = Taken::InRuns;
  TorchCastRules cast_rules = {};  // of an output

  // Moves the operand's start by `offset`, in the unit of its strides.
  void advance(int64_t offset) {
    if (source == Source::Memory) data += offset;
    if (source == Source::Noise) {
      const auto [seed, position] = constant.get<NoiseStart>();
      constant.set(NoiseStart{seed, position + offset});
    }
  }
};

struct MapDim {
  int64_t size;
  int64_t strides[kMaxOperands];
};

// No two outputs share a byte. An input either shares none with an output, or is that output
// element for element.
struct Map {
  Map() {}  // not `= default`: see Layout
  explicit Map(const Transfer& transfer);

  int count = 0, outputs = 1;
  Operand operands[kMaxOperands];  // the outputs come first
  std::vector<MapDim> dims;        // none is empty
  bool streams = false;            // on the CPU, dst is written past the cache
  Parameters parameters;           // the function object

  int rank() const { return dims.size(); }
  int64_t numel() const;
  bool is_input(int operand) const { return operand >= outputs; }

  // Puts the dimensions in the order that one operand stores them, innermost first, and merges
  // them. At least one remains.
  void simplify(int leader);

  // Keeps `length` elements of a dimension, from `start` on.
  void narrow(int dim, int64_t start, int64_t length);

  // Makes the innermost dimension count packets of that many elements, which must divide it.
  void in_packets(int length);

  // Describes a copy from operand `src` to operand `dst`.
  Transfer transfer(int dst, int src) const;
};

// What a function with several outputs returns. Devices lack std::tuple.
template <int K, class T>
struct Output {
  T value;
};
template <class Indices, class... T>
struct OutputsAt;
template <int... K, class... T>
struct OutputsAt<std::integer_sequence<int, K...>, T...> : Output<K, T>... {};

template <int Count>
using UpTo = std::make_integer_sequence<int, Count>;
template <class... T>
using Outputs = OutputsAt<UpTo<sizeof...(T)>, T...>;

template <class T>
struct TypesOf {
  using type = List<T>;
};
template <class Indices, class... T>
struct TypesOf<OutputsAt<Indices, T...>> {
  using type = List<T...>;
};

template <int K, class T>
TYPEDCOPY_INLINE T value_of(const Output<K, T>& output) {
  return output.value;
}

// Output K of what a function returned, which may be one plain value.
template <int K, class Returned>
TYPEDCOPY_INLINE auto output_of(const Returned& returned) {
  if constexpr (std::is_same_v<typename TypesOf<Returned>::type, List<Returned>>) {
    return returned;
  } else {
    return value_of<K>(returned);
  }
}

template <class... T>
constexpr int length_of(List<T...>) {
  return sizeof...(T);
}

// The types of a function object's operands.
template <class Function, class = decltype(&Function::operator())>
struct Signature;
template <class Function, class Returned, class... In>
struct Signature<Function, Returned (Function::*)(In...) const> {
  using Result = Returned;
  using Results = typename TypesOf<Returned>::type;
  using Inputs = List<In...>;
  static constexpr int outputs = length_of(Results{});
  static constexpr int count = outputs + sizeof...(In);
};

}  // namespace typedcopy
