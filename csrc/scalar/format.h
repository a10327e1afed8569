// Scalar formats: what an element's bits mean. The generated scalars.h gives one to each type.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define TYPEDCOPY_INLINE __host__ __device__ __forceinline__
#else
#define TYPEDCOPY_INLINE [[gnu::always_inline]] inline
#endif

namespace typedcopy {

template <int Bytes>
using Word = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;

enum class Kind : uint8_t { Bool, Integer, Float, Complex, Opaque };

// How values are cast to one narrow float, in the points on which torch's releases differ.
struct alignas(4) TorchCastRules {
  bool saturates = false;          // settles Overflow::AskTorch
  bool rounds_once = false;        // a double is not rounded to float32 first
  bool lowest_to_nearest = false;  // between the two lowest powers of two; if false, round up
};

namespace format {

// P3109 has its NaN where NegativeZero has, and an infinity at the largest magnitude.
enum class Nan { Ieee, AllOnes, NegativeZero, P3109, None };
enum class Overflow { Nonfinite, Saturate, AskTorch };
enum class Sign { Bit, None };
// torch rounds an integer to float32 on its way to a narrow float.
enum class FromIntegers { Twice, Once };
enum class Fact : uint8_t { No, Yes, AskTorch };

template <Kind K, int Bits>
struct Base {
  static constexpr Kind kind = K;
  static constexpr int bits = Bits;
  static constexpr int bytes = (Bits + 7) / 8;
  static constexpr bool has_sign_bit = false;
  static constexpr bool rounds_integers_once = false;
  static constexpr Overflow overflow = Overflow::Nonfinite;
  using Component = void;
};

struct Bool : Base<Kind::Bool, 8> {};

template <int Bits>
struct Opaque : Base<Kind::Opaque, Bits> {};

// A code of fewer than 8 bits lies in the low bits of its byte. The others are written as 0, and
// ignored when they are read.
template <int Bits, bool IsSigned>
struct Integer : Base<Kind::Integer, Bits> {
  static constexpr bool is_signed = IsSigned;
};

template <int Bits>
using Signed = Integer<Bits, true>;
template <int Bits>
using Unsigned = Integer<Bits, false>;

// A float without a sign bit takes the magnitude of what is cast to it. One with 8 exponent bits
// and no mantissa is a bare power of two: it has no zero. One without NaN must saturate.
template <int E, int M, int Bias, Nan N = Nan::Ieee, Overflow O = Overflow::Nonfinite,
          Sign S = Sign::Bit, FromIntegers I = FromIntegers::Twice>
struct Float : Base<Kind::Float, (S == Sign::Bit) + E + M> {
  static constexpr int exponent_bits = E;
  static constexpr int mantissa_bits = M;
  static constexpr int bias = Bias;
  static constexpr Nan nan = N;
  static constexpr Overflow overflow = O;
  static constexpr bool has_sign_bit = S == Sign::Bit;
  static constexpr bool nan_is_negative_zero = N == Nan::NegativeZero || N == Nan::P3109;
  static constexpr bool rounds_integers_once = I == FromIntegers::Once;
  static_assert(N != Nan::None || O == Overflow::Saturate);

  using Code = Word<(E + M < 32) ? 4 : 8>;
  static constexpr Code sign = Code{has_sign_bit} << (E + M);
  static constexpr Code magnitude = (Code{1} << (E + M)) - 1;
  static constexpr Code mantissa = (Code{1} << M) - 1;
  // The code after the largest finite one. In every encoding it is what overflow gives.
  static constexpr Code nonfinite = N == Nan::Ieee                         ? magnitude - mantissa
                                    : N == Nan::AllOnes || N == Nan::P3109 ? magnitude
                                                                           : magnitude + 1;
};

template <class C>
struct Complex : Base<Kind::Complex, 2 * C::bits> {
  using Component = C;
};

using Half = Float<5, 10, 15>;
using BFloat16 = Float<8, 7, 127>;
using Float32 = Float<8, 23, 127>;
using Float64 = Float<11, 52, 1023>;

}  // namespace format

template <class F>
concept IsBool = F::kind == Kind::Bool;
template <class F>
concept IsInteger = F::kind == Kind::Integer;
template <class F>
concept IsFloat = F::kind == Kind::Float;
template <class F>
concept IsNarrow = IsFloat<F> && F::bits < 32;
template <class F>
concept IsShortFloat = IsFloat<F> && F::bytes == 2;
template <class F>
concept IsPowerOfTwo = IsFloat<F> && F::mantissa_bits == 0 && F::exponent_bits == 8;
template <class F>
concept IsSmallInteger = IsInteger<F> && F::bits < 8;
template <class F>
concept IsComplex = F::kind == Kind::Complex;

// The bits of a byte that hold a code.
template <class F>
inline constexpr uint32_t kAllBits = (1u << F::bits) - 1;

// The integer of 8 bits that holds a smaller one's values.
template <IsSmallInteger F>
using ByteFor = format::Integer<8, F::is_signed>;

// Only an integer of more than 24 bits can be rounded on its way through float32.
template <class To, class From>
concept AvoidsFloat32 = To::rounds_integers_once && IsInteger<From> && From::bits >= 32;

template <class F>
using Real = std::conditional_t<IsComplex<F>, typename F::Component, F>;

template <class F>
concept IsSigned = F::has_sign_bit || (IsInteger<F> && F::is_signed);

// Whether converting leaves the bits as they are. Even a cast from bool to bool does not, since any
// byte other than 0 becomes 1.
template <class To, class From>
concept IsBitwise = (std::is_same_v<To, From> && !IsBool<To>) ||
                    (IsInteger<To> && IsInteger<From> && To::bits == From::bits);

template <class To, class From>
concept Casts = std::is_same_v<To, From> ||
                (To::Format::kind != Kind::Opaque && From::Format::kind != Kind::Opaque);

// Out of range, a float saturates to these integers and wraps to all others.
template <class F>
concept IsSaturating = IsInteger<F> && F::is_signed && F::bits >= 32;

// A float wraps to these integers only within int32's range, and gives 0 beyond it, as on x86.
template <class F>
concept WrapsThroughInt32 = IsInteger<F> && (F::bits == 16 || (F::bits == 8 && F::is_signed));

// The destination whose kernel serves To: often an integer's sign makes no difference.
template <class To, class From>
using SharedDestination =
    std::conditional_t<IsInteger<To> && (To::bits == 16 || !(IsFloat<From> || IsComplex<From>)),
                       format::Unsigned<To::bits>, To>;

template <int Id, class F>
struct Declared {
  static constexpr int id = Id;
  using Format = F;
};

template <class... S>
struct List {};

// Which values a type holds, or each part of a complex one.
struct Range {
  bool is_signed;
  // The other fields apply only to floats.
  bool has_infinity = false;
  int mantissa_bits = 0;
  int bias = 0;
  uint64_t largest_code = 0;
  bool has_nan = false;
  bool has_zero = true;
  bool rounds_integers_once = false;

  bool operator==(const Range&) const = default;
};

template <class F>
constexpr Range range_of() {
  if constexpr (IsFloat<F>) {
    using format::Nan;
    return {.is_signed = IsSigned<F>,
            .has_infinity = F::nan == Nan::Ieee || F::nan == Nan::P3109,
            .mantissa_bits = F::mantissa_bits,
            .bias = F::bias,
            .largest_code = F::nonfinite - 1,
            .has_nan = F::nan != Nan::None,
            .has_zero = !IsPowerOfTwo<F>,
            .rounds_integers_once = F::rounds_integers_once};
  } else {
    return {IsSigned<F>};
  }
}

// What a declaration says of each of a type's TorchCastRules.
struct Facts {
  using Fact = format::Fact;
  Fact saturates = Fact::No;
  Fact rounds_once = Fact::No;
  Fact lowest_to_nearest = Fact::No;
};

// A declared type as the code that is not generated sees it.
struct ScalarInfo {
  const char* name;
  const char* dtype;  // its name in torch, or `name` if torch lacks it
  bool optional;
  uint8_t id;
  uint8_t width;
  uint8_t bits;
  Kind kind;
  bool negatable;
  Facts facts;
  Range range;
  bool is_redefined;  // its traits are not those that torch gives the dtype
  // For a type that torch lacks: the dtype that holds its codes, unless the process picks another.
  const char* carrier;
};

inline int alignment_of(const ScalarInfo& scalar) {
  return scalar.kind == Kind::Complex ? scalar.width / 2 : scalar.width;
}

// A complex type counts too, if its parts are narrow floats.
inline bool is_narrow_float(const ScalarInfo& scalar) {
  return (scalar.kind == Kind::Float || scalar.kind == Kind::Complex) && alignment_of(scalar) < 4;
}

inline bool is_small_integer(const ScalarInfo& scalar) {
  return scalar.kind == Kind::Integer && scalar.bits < 8;
}

inline bool is_short_float(const ScalarInfo& scalar) {
  return scalar.kind == Kind::Float && scalar.width == 2;
}

template <class F>
concept IsNegatable = IsInteger<F> || IsComplex<F> || F::has_sign_bit;

template <class S, class F = typename S::Format>
constexpr ScalarInfo describe(const char* name, const char* dtype, bool optional, Facts facts = {},
                              bool is_redefined = false, const char* carrier = nullptr) {
  return {name,         dtype,   optional,       S::id, F::bytes,
          F::bits,      F::kind, IsNegatable<F>, facts, range_of<Real<F>>(),
          is_redefined, carrier};
}

}  // namespace typedcopy
