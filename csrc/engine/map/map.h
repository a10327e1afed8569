// A map is dst = function(inputs), element by element, as plain data: a Transfer with more sides.
#pragma once

#include <vector>

#include "engine/core/transfer.h"

namespace typedcopy {

inline constexpr int kMaxOperands = 10;  // dst, eight inputs and a gradient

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
using Parameters = Untyped<256>;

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

// An input either shares no byte with dst, or is dst element for element.
struct Map {
  Map() {}  // not `= default`: see Layout
  explicit Map(const Transfer& transfer);

  int count = 0;
  Operand operands[kMaxOperands];  // dst comes first
  std::vector<MapDim> dims;        // none is empty
  TorchCastRules cast_rules = {};  // those of dst
  bool streams = false;            // on the CPU, dst is written past the cache
  Parameters parameters;           // the function object

  int rank() const { return dims.size(); }
  int64_t numel() const;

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

// The types of a function object's operands.
template <class Function, class = decltype(&Function::operator())>
struct Signature;
template <class Function, class Out, class... In>
struct Signature<Function, Out (Function::*)(In...) const> {
  using Result = Out;
  using Inputs = List<In...>;
  static constexpr int count = 1 + sizeof...(In);
};

}  // namespace typedcopy
