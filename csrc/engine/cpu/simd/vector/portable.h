// The contract of each vector operation that instruction sets do in ways of their own, and a
// definition in plain C++ that keeps it.
//
// x86.h and neon.h replace these or adopt them, name by name. A kernel may rely on a comment here
// and on nothing else that a definition happens to do. tests/native/simd/check_operations.cpp
// holds every set to them.
#pragma once

#include "engine/cpu/simd/vector/register.h"
#include "scalar/cast.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// What truncation to int32 gives for NaN, and for a value that does not fit.
inline constexpr int32_t kUnrepresentable = INT32_MIN;

// The scalar formats that load_widened takes. The last, float8_e5m2, is the high byte of a half.
template <class F>
concept LoadsWidened =
    kSet.loads_widened &&
    ((IsInteger<F> && F::bytes < 4) || std::is_same_v<F, format::BFloat16> ||
     std::is_same_v<F, format::Half> || std::is_same_v<F, format::Float<5, 2, 15>>);

// The groups that load_groups and store_groups take.
template <int Width, int Size>
concept LoadsGroups = kSet.loads_groups && Width <= 8 && Size >= 2 && Size <= 4;

namespace portable {

// The register whose lane i is of(i).
template <class T, class Of>
TYPEDCOPY_INLINE Register lanes_of(Of of) {
  Vector<T> v{};
  for (int i = 0; i < int(kVectorBytes / sizeof(T)); ++i) v[i] = of(i);
  return Register(v);
}

// Memory

// A store that may bypass the cache. `to` must be aligned to a register.
TYPEDCOPY_INLINE void store_streaming(char* to, Register v) { store(to, v); }

// Orders this thread's streamed stores before all its later ones.
inline void drain_streaming_stores() {}

// A register whose slots lie `stride` bytes apart in memory.
template <class V = Register>
TYPEDCOPY_INLINE V load_slots(const char* from, int64_t stride) {
  V v;
  for (int i = 0; i < int(sizeof v) / 16; ++i) store((Slot*)&v + i, load<Slot>(from + i * stride));
  return v;
}

// A register whose slots lie anywhere, each `offsets[i]` bytes after `from`. If there are fewer
// offsets than slots, each fills several slots in a row.
template <int Count>
TYPEDCOPY_INLINE Register gather_slots(const char* from, const int64_t (&offsets)[Count]) {
  Register v;
  for (int i = 0; i < kSlots; ++i)
    store((Slot*)&v + i, load<Slot>(from + offsets[i * Count / kSlots]));
  return v;
}

TYPEDCOPY_INLINE void store_slots(char* to, int64_t stride, Register v) {
  for (int i = 0; i < kSlots; ++i) store(to + i * stride, load<Slot>((Slot*)&v + i));
}

// Lane i of plane k is member k of group i, where a group is `Size` adjacent elements.
template <int Width, int Size>
TYPEDCOPY_INLINE void load_groups(Register (&planes)[Size], const char* from) {
  using W = Word<Width>;
  for (int k = 0; k < Size; ++k)
    planes[k] = lanes_of<W>([=](int i) { return load<W>(from + (i * Size + k) * Width); });
}

template <int Width, int Size>
TYPEDCOPY_INLINE void store_groups(char* to, const Register (&planes)[Size]) {
  for (int i = 0; i < kVectorBytes / Width * Size; ++i)
    store(to + i * Width, as<Word<Width>>(planes[i % Size])[i / Size]);
}

// Loads one element for each 32-bit lane, widened to int32 or float32. It reads no further.
template <class F>
TYPEDCOPY_INLINE Register load_widened(const char* from) {
  using Wide = std::conditional_t<IsFloat<F>, format::Float32, format::Signed<32>>;
  return lanes_of<uint32_t>(
      [=](int i) { return cast_one<Wide, F>(load<Storage<F>>(from + i * F::bytes), {}); });
}

// Changes of width. Each works within slots: a slot of the result has the lanes of that slot of a,
// and then those of b.

// The even (0) or the odd (1) lanes.
template <int Width, int Parity>
TYPEDCOPY_INLINE Register unzip_slots(Register a, Register b) {
  return shuffle<Word<Width>, PickUnzip<16 / Width, Parity>>(a, b);
}

// The even and the odd lanes at once, for lanes of 1 or 2 bytes.
template <int Width>
TYPEDCOPY_INLINE void unzip_both(Register a, Register b, Register& even, Register& odd) {
  even = unzip_slots<Width, 0>(a, b);
  odd = unzip_slots<Width, 1>(a, b);
}

// Narrows lanes of `Width` bytes to half that width. Each value must fit there, unsigned.
template <int Width>
TYPEDCOPY_INLINE Register pack_slots(Register a, Register b) {
  return unzip_slots<Width / 2, 0>(a, b);
}

// Signed 16-bit lanes as bytes, kept within 0 and 255.
TYPEDCOPY_INLINE Register pack_slots_saturating(Register a, Register b) {
  const Vector<int16_t> least{}, most = least + 255;
  return pack_slots<2>(Register(min(max(as<int16_t>(a), least), most)),
                       Register(min(max(as<int16_t>(b), least), most)));
}

// For each 16 bits, a byte that is zero exactly if they are.
TYPEDCOPY_INLINE Register squeeze_slots(Register a, Register b) {
  return unzip_slots<1, 0>(a, b) | unzip_slots<1, 1>(a, b);
}

// For each 16 bits, a byte with the same high bit. Its other bits may be anything.
TYPEDCOPY_INLINE Register sign_slots(Register a, Register b) { return unzip_slots<1, 1>(a, b); }

// Makes 16 bits of each 32: the signed low half, plus the high half shifted right. The high half
// must be below 2^15, and the result must be at least 0 and below 2^(16 - Shift).
template <int Shift>
TYPEDCOPY_INLINE Register sum_halves_in_slots(Register a, Register b) {
  return Register(Shorts(unzip_slots<2, 0>(a, b)) + (Shorts(unzip_slots<2, 1>(a, b)) >> Shift));
}

// The low (0) or high (1) half of the lanes in each slot, at twice their `Width`.
template <int Width, bool Signed, int Half>
TYPEDCOPY_INLINE Register extend_slots(Register v) {
  const auto is_negative = as<std::make_signed_t<Word<Width>>>(v) < 0;
  return zip_slots<Width, Half>(v, Signed ? Register(is_negative) : Register{});
}

// Tests

TYPEDCOPY_INLINE bool any_bit(Register v) {
  long long all = 0;
  for (int i = 0; i < 2 * kSlots; ++i) all |= v[i];
  return all;
}

// Whether any byte has its high bit set.
TYPEDCOPY_INLINE bool any_high_bit(Register v) { return any_bit(v & splat<uint8_t>(0x80)); }

TYPEDCOPY_INLINE bool any_equal(Vector<int32_t> v, int32_t value) {
  return any_bit(Register(v == value));
}

// Whether any float in the registers is NaN. Count must be even.
template <int Count>
TYPEDCOPY_INLINE bool any_nan(const Register (&v)[Count]) {
  Register found{};
  TYPEDCOPY_UNROLL for (const Register x : v) found |= Register(Floats(x) != Floats(x));
  return any_bit(found);
}

// Integers

// Shifts of unsigned lanes of 32 or 64 bits, that give 0 for any count beyond the lane.
template <class V>
TYPEDCOPY_INLINE V shift_left(V v, V count) {
  constexpr int kBits = 8 * sizeof v[0];
  return count < kBits ? v << (count % kBits) : V{};
}

template <class V>
TYPEDCOPY_INLINE V shift_right(V v, V count) {
  constexpr int kBits = 8 * sizeof v[0];
  return count < kBits ? v >> (count % kBits) : V{};
}

// a + b, clamped to 255.
TYPEDCOPY_INLINE Bytes add_saturating(Bytes a, Bytes b) { return a + min(b, ~a); }

// a - b, clamped to the least value that a lane holds. It takes Bytes and Shorts, and also signed
// bytes if b is not negative.
template <class V>
TYPEDCOPY_INLINE V subtract_saturating(V a, V b) {
  if constexpr (kIsSigned<V>) return max(a, b + INT8_MIN) - b;
  return max(a, b) - b;
}

// Adds `By`, which is 1 or -1, to each byte of v in the lanes where a > b. The lanes are signed,
// and have 1 or 2 bytes. In lanes of 2 bytes, no byte's sum may carry.
template <int By, class V>
TYPEDCOPY_INLINE Bytes add_if_greater(Bytes v, V a, V b) {
  return By > 0 ? v - Bytes(a > b) : v + Bytes(a > b);
}

// Negates the bytes of v where those of `sign` are negative. Where `sign` is 0, v must be 0 too.
TYPEDCOPY_INLINE Bytes apply_sign(Bytes v, Bytes sign) { return as<int8_t>(sign) < 0 ? -v : v; }

// Tables

// In each slot, the table's byte at each index below 16, and 0 for an index of 128 or more. Any
// other index gives 0 too, unless Capabilities::look_up_wraps.
TYPEDCOPY_INLINE Bytes look_up(Bytes table, Bytes index) {
  return Bytes(lanes_of<uint8_t>(
      [=](int i) { return index[i] < 16 ? table[i / 16 * 16 + index[i]] : uint8_t{0}; }));
}

// Looks up each index in a table of 256 bytes.
TYPEDCOPY_INLINE Bytes look_up_any(const uint8_t* table, Bytes index) {
  return Bytes(lanes_of<uint8_t>([=](int i) { return table[index[i]]; }));
}

// Floats. A conversion rounds to nearest even. A NaN comes out quiet, with its sign and the start
// of its payload, as in scalar/cast.h.

// The low (0) or high (1) half of a whole register of floats or int32s, as doubles.
template <class T, int Half>
TYPEDCOPY_INLINE Register to_doubles(Register v) {
  const auto half = load<Vector<T, kVectorBytes / 2>>((HalfRegister*)&v + Half);
  return Register(__builtin_convertvector(half, Vector<double>));
}

// The low (0) or high (1) half of a whole register of float16s, as floats.
template <int Half>
TYPEDCOPY_INLINE Register halves_to_floats(Register v) {
  const auto half = load<Vector<uint16_t, kVectorBytes / 2>>((HalfRegister*)&v + Half);
  return Register(decode<format::Half>(__builtin_convertvector(half, Words)));
}

// All the lanes of a and then all those of b, each as a T.
template <class T, class V>
TYPEDCOPY_INLINE Register narrow_and_join(V a, V b) {
  using Narrow = Vector<T, kVectorBytes / 2>;
  const Narrow low = __builtin_convertvector(a, Narrow), high = __builtin_convertvector(b, Narrow);
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return Register(__builtin_shufflevector(low, high, I...));
  }(std::make_integer_sequence<int, kVectorBytes / sizeof(T)>{});
}

// The next two conversions also give all the lanes of a, and then all those of b.
TYPEDCOPY_INLINE Register doubles_to_floats(Register a, Register b) {
  return narrow_and_join<float>(as<double>(a), as<double>(b));
}

TYPEDCOPY_INLINE Register floats_to_halves(Register a, Register b) {
  using format::Half;
  return narrow_and_join<uint16_t>(encode<Half>(Words(a), {}), encode<Half>(Words(b), {}));
}

// Truncates to int32. NaN, and a value that does not fit, give kUnrepresentable.
TYPEDCOPY_INLINE Register truncate_floats(Register v) {
  const Floats x = Floats(v);
  return Register(
      __builtin_convertvector(((x > -0x1p31f) & (x < 0x1p31f)) ? x : -0x1p31f, Vector<int32_t>));
}

TYPEDCOPY_INLINE Register truncate_doubles(Register a, Register b) {
  const auto fitted = [](Vector<double> x) { return ((x > -0x1p31) & (x < 0x1p31)) ? x : -0x1p31; };
  return narrow_and_join<int32_t>(fitted(as<double>(a)), fitted(as<double>(b)));
}

// Truncates float32 or float64 to the signed integer of the same width, and clamps a value that
// does not fit. NaN gives 0.
template <IsFloat F>
TYPEDCOPY_INLINE Register truncate_saturating(Register v) {
  using W = Word<F::bytes>;
  return lanes_of<W>([=](int i) { return truncate<format::Signed<F::bits>, F>(as<W>(v)[i]); });
}

// a * b + c, rounded once. Which NaN it makes is the processor's choice.
TYPEDCOPY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return Floats(lanes_of<float>([=](int i) { return __builtin_fmaf(a[i], b[i], c[i]); }));
}

}  // namespace portable
}  // namespace typedcopy::cpu::TYPEDCOPY_ISA
