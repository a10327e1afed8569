// Checks each vector operation against its definition in engine/cpu/simd/vector/portable.h, on all
// inputs that the contract there allows. This file is compiled once for each instruction set.
#include "../checks.h"
#include "../support/samples.h"
#include "engine/cpu/simd/vector/vector.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {
namespace {

using checks::random_word;
using format::Float32, format::Float64;

// The lanes have every magnitude from 0 to all ones, and many are next to a power of two.
template <class W>
Register random_lanes() {
  return portable::lanes_of<W>([](int) {
    const uint64_t bits = random_word(), choice = random_word();
    const W lane = W(choice & 1 ? bits : ~uint64_t{0}) >> (choice >> 8) % (8 * sizeof(W));
    return W(choice & 2 ? lane + (choice >> 2 & 1) : ~lane);
  });
}

// Half of the floats have exponents in or near the range of the integers of their width.
template <IsFloat F>
Register random_floats() {
  using W = Word<F::bytes>;
  const auto bits = as<W>(random_lanes<W>());
  return portable::lanes_of<W>([&](int i) {
    const W exponent = W(F::bias - 2 + random_word() % (F::bits + 4)) << F::mantissa_bits;
    return random_word() % 2 ? bits[i] : (bits[i] & (F::sign | F::mantissa)) | exponent;
  });
}

// Keeps one random lane of `v`, so that a test such as any_bit now and then finds nothing.
Register in_one_lane(Register v, Register elsewhere) {
  const int lane = random_word() % (kVectorBytes / 4);
  return portable::lanes_of<uint32_t>([&](int i) { return Words(i == lane ? v : elsewhere)[i]; });
}

template <class T>
void expect(const char* call, T own, T defined) {
  if (__builtin_memcmp(&own, &defined, sizeof(T)) != 0)
    checks::fail("%s breaks its contract", call);
}

#define EXPECT(...) expect(#__VA_ARGS__, __VA_ARGS__, portable::__VA_ARGS__)

template <int Width, int Size = 4>
void check_groups(const Register (&memory)[4]) {
  Register own[Size], defined[Size], stored[Size];
  load_groups<Width>(own, reinterpret_cast<const char*>(memory));
  portable::load_groups<Width>(defined, reinterpret_cast<const char*>(memory));
  store_groups<Width>(reinterpret_cast<char*>(stored), defined);
  for (int k = 0; k < Size; ++k) {
    expect("load_groups", own[k], defined[k]);
    expect("store_groups", stored[k], memory[k]);
  }
  if constexpr (Size > 2) check_groups<Width, Size - 1>(memory);
}

template <int Width>
void check_width() {
  using W = Word<Width>;
  const Register a = random_lanes<W>(), b = random_lanes<W>();
  EXPECT(unzip_slots<Width, 0>(a, b));
  EXPECT(unzip_slots<Width, 1>(a, b));
  check_groups<Width>({a, b, random_lanes<W>(), random_lanes<W>()});
  if constexpr (Width <= 2) {
    Register even, odd;
    unzip_both<Width>(a, b, even, odd);
    expect("unzip_both", even, portable::unzip_slots<Width, 0>(a, b));
    expect("unzip_both", odd, portable::unzip_slots<Width, 1>(a, b));
    EXPECT(subtract_saturating(as<W>(a), as<W>(b)));
  }
  if constexpr (Width <= 4) {
    EXPECT(extend_slots<Width, true, 0>(a));
    EXPECT(extend_slots<Width, true, 1>(a));
    EXPECT(extend_slots<Width, false, 1>(a));
  }
  if constexpr (Width >= 2) {
    const Register low = splat<W>(Word<Width / 2>(-1));
    EXPECT(pack_slots<Width>(a & low, b & low));
  }
  if constexpr (Width >= 4) {
    EXPECT(shift_left(as<W>(a), as<W>(b)));
    EXPECT(shift_right(as<W>(a), as<W>(b)));
  }
}

template <class... F>
void check_widened(const char* from) {
  (
      [&] {
        if constexpr (LoadsWidened<F>) EXPECT(load_widened<F>(from));
      }(),
      ...);
}

void check_memory() {
  Register memory[2] = {random_lanes<uint16_t>(), random_lanes<uint8_t>()};
  char* const bytes = reinterpret_cast<char*>(memory);
  check_widened<format::Signed<8>, format::Unsigned<8>, format::Signed<16>, format::Unsigned<16>,
                format::BFloat16, format::Half, format::Float<5, 2, 15>>(bytes + 1);
  EXPECT(load_slots(bytes + 1, 19));
  const auto gather = [&]<int Count>() {
    int64_t offsets[Count];
    for (int i = 0; i < Count; ++i) offsets[i] = (Count - i) * 13;
    EXPECT(gather_slots(bytes, offsets));
  };
  gather.operator()<1>();
  gather.operator()<(kSlots + 1) / 2>();
  gather.operator()<kSlots>();
  const Register v = random_lanes<uint8_t>();
  store_slots(bytes + 1, 19, v);
  expect("store_slots", portable::load_slots(bytes + 1, 19), v);
  store_streaming(bytes, ~v);
  drain_streaming_stores();
  expect("store_streaming", memory[0], ~v);
}

void check_shorts() {
  const Register a = random_lanes<uint16_t>(), b = random_lanes<uint16_t>();
  EXPECT(pack_slots_saturating(a, b));
  expect("squeeze_slots", Bytes(squeeze_slots(a, b)) == 0,
         Bytes(portable::squeeze_slots(a, b)) == 0);
  expect("sign_slots", Bytes(sign_slots(a, b)) & 0x80, Bytes(portable::sign_slots(a, b)) & 0x80);
  // The high halves range from 0x4000 to 0x7fff, and the low ones from -0x400 to 0x3ff.
  const auto halves = [](Register v) {
    return Register(Shorts((Words(v) & 0x3fff07ff) | 0x40000000) - Shorts(splat<uint32_t>(0x400)));
  };
  EXPECT(sum_halves_in_slots<4>(halves(a), halves(b)));
  EXPECT(halves_to_floats<0>(a));
  EXPECT(halves_to_floats<1>(a));
}

void check_bytes() {
  const Bytes a = Bytes(random_lanes<uint8_t>()), b = Bytes(random_lanes<uint8_t>());
  EXPECT(add_saturating(a, b));
  EXPECT(subtract_saturating(as<int8_t>(a), as<int8_t>(b & 0x7f)));
  EXPECT(add_if_greater<1>(a ^ b, as<int8_t>(a), as<int8_t>(b)));
  EXPECT(add_if_greater<-1>(a ^ b, as<int8_t>(a), as<int8_t>(b)));
  EXPECT(add_if_greater<1>((a ^ b) & 0x7f, as<int16_t>(a), as<int16_t>(b)));
  EXPECT(apply_sign(a & Bytes(b != 0), b));
  expect("look_up", look_up(a, b), portable::look_up(a, kSet.look_up_wraps ? b & 0x8f : b));
  uint8_t table[256];
  for (int i = 0; i < 256; ++i) table[i] = i * 167 + a[0];
  EXPECT(look_up_any(table, a * 37 + b));

  const Register one = in_one_lane(Register(a & b), Register{});
  EXPECT(any_bit(one));
  EXPECT(any_high_bit(one));
  const int32_t wanted = as<int32_t>(a & b)[random_word() % 4];
  EXPECT(any_equal(as<int32_t>(one), wanted));
}

void check_floats() {
  const Register a = random_floats<Float32>(), b = random_floats<Float32>();
  EXPECT(to_doubles<float, 0>(a));
  EXPECT(to_doubles<float, 1>(a));
  EXPECT(to_doubles<int32_t, 0>(a));
  EXPECT(to_doubles<int32_t, 1>(a));
  EXPECT(floats_to_halves(a, b));
  EXPECT(truncate_floats(a));
  EXPECT(truncate_saturating<Float32>(a));
  Register some[4] = {splat(kInfinity32), splat(-1.f), {}, splat(kSign32 | kInfinity32)};
  Register& suspect = some[random_word() % 4];
  suspect = in_one_lane(a, suspect);
  EXPECT(any_nan(some));
  const Register finite = splat<uint32_t>(~0x00800000);
  EXPECT(multiply_add(Floats(a & finite), Floats(b & finite), -Floats((a ^ 1) & finite)));

  const Register c = random_floats<Float64>(), d = random_floats<Float64>();
  EXPECT(doubles_to_floats(c, d));
  EXPECT(truncate_doubles(c, d));
  EXPECT(truncate_saturating<Float64>(c));
}

}  // namespace

void check_operations(int cases) {
  for (int i = 0; i < cases; ++i) {
    check_width<1>();
    check_width<2>();
    check_width<4>();
    check_width<8>();
    check_memory();
    check_shorts();
    check_bytes();
    check_floats();
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA
