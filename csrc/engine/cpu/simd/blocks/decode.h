// Decodes a block format. The bits are those of the reference loop, except for a NaN's payload.
//
// Rounding to 16 bits costs more than memory allows. But a block of 4-bit codes has only sixteen
// results, which are worked out once and then looked up; and if its scale is a byte, there are only
// 256 such tables. For float8 codes, product_table.h has tables of the same size.
#pragma once

#include "engine/cpu/scratch.h"
#include "engine/cpu/simd/blocks/chunks.h"
#include "engine/cpu/simd/maps/product_table.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// Byte `Plane` of the float32 of each 4-bit code.
template <class E, int Plane>
inline constexpr ByteTable kValueBytes = [] {
  ByteTable table;
  for (uint32_t code = 0; code < 16; ++code)
    table.set(code, blocks::bits_of(blocks::value_of<E>(code)) >> 8 * Plane);
  return table;
}();

// Whether every code's value is also a bfloat16, so that its two low bytes are zeros.
template <class E>
inline constexpr bool kIsShort = [] {
  uint32_t all = 0;
  for (uint32_t code = 0; code < 16; ++code) all |= blocks::bits_of(blocks::value_of<E>(code));
  return (all & 0xffff) == 0;
}();

// Decodes the code in each byte of a register to a float32.
template <class B, class E = typename B::Element>
TYPEDCOPY_INLINE Batch<4> values_of(Register indices) {
  const Batch<1> x{indices};
  if constexpr (blocks::kUnit<E> != 1) {
    return each<float>(cast<format::Float32, format::Signed<E::bits>>(x, {}),
                       [](Floats v) { return v * blocks::kUnit<E>; });
  } else if constexpr (kPerByte<B> == 1) {
    return cast<format::Float32, E>(x, {});
  } else if constexpr (kSet.looks_up) {
    const auto shorts = [&]<int Plane>() __attribute__((always_inline)) {
      return zip<1>(
          spread<4>(x), [](Register v) { return Register(kValueBytes<E, Plane>[Bytes(v)]); },
          [](Register v) { return Register(kValueBytes<E, Plane + 1>[Bytes(v)]); });
    };
    const Batch<2> low = kIsShort<E> ? Batch<2>{} : shorts.template operator()<0>();
    const Batch<2> high = shorts.template operator()<2>();
    return {zip_slots<2, 0>(low.part[0], high.part[0]), zip_slots<2, 1>(low.part[0], high.part[0]),
            zip_slots<2, 0>(low.part[1], high.part[1]), zip_slots<2, 1>(low.part[1], high.part[1])};
  } else {
    return each<uint32_t>(resize<4, 1>(x), [](Words v) { return blocks::value_of<E>(v); });
  }
}

// For each block of a chunk, the factor of its values, and the zero point that is subtracted first.
template <class B>
struct Factors {
  PerBlock<float> factors, zero_points;

  [[gnu::flatten, gnu::noinline]] void read(const Run& chunk) {
    const GlobalScale global = chunk.global<B>();
    blocks::visit_scale<B>(chunk.scale_type, [&]<class S>(S) {
      widen_each<S::bytes>(factors, chunk.scales, chunk.blocks,
                           [=](Words v) { return blocks::factor_of<B, S>(v, global); });
    });
    if constexpr (B::traits.has_zero_points)
      widen_zero_points(zero_points, chunk.zero_points, chunk.blocks);
  }

  // Decodes a register with a code in each byte. block_of(i) is the block of its piece i.
  template <class To, class BlockOf>
  TYPEDCOPY_INLINE auto apply(Register indices, BlockOf block_of) const {
    Batch<4> x = values_of<B>(indices);
    TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) {
      const int64_t block = block_of(piece_of(i));
      x.part[i] = Register(blocks::restored<B>(Floats(x.part[i]), Floats(splat(factors.at[block])),
                                               Floats(splat(zero_points.at[block]))));
    }
    return cast<To, format::Float32>(x, {});
  }
};

// For each of several blocks, a table of sixteen 16-bit entries, as its low and its high bytes.
template <int Count>
struct alignas(kVectorBytes) SlotTables {
  char low[16 * Count], high[16 * Count];

  // A table in each slot.
  struct Planes {
    Register low, high;
  };

  TYPEDCOPY_INLINE void put(int first, Planes planes) {
    store(low + 16 * first, planes.low);
    store(high + 16 * first, planes.high);
  }

  // table_of(i) is the number of the table for slot i, and the same for each `Span` slots.
  template <int Span, class TableOf>
  TYPEDCOPY_INLINE Planes get(TableOf table_of) const {
    int64_t offsets[(kSlots + Span - 1) / Span];
    TYPEDCOPY_UNROLL for (int i = 0; i < kSlots; i += Span) offsets[i / Span] = 16 * table_of(i);
    return {gather_slots(low, offsets), gather_slots(high, offsets)};
  }
};

template <class B, class To>
class Decoder {
 public:
  static void decode(const Run& run, const device::Queue*) {
    Decoder decoder(run);
    for_each_chunk<B>(run, To::bytes, [&](const Run& chunk) {
      decoder.prepare(chunk);
      for_all_iterations<B, /*Encodes=*/false>(chunk, To::bytes, [&](Iterations iterations) {
        decoder.take_iterations(chunk, iterations);
      });
    });
    if (run.streams) drain_streaming_stores();
  }

 private:
  using Element = typename B::Element;
  static constexpr bool kHasResultTables = kSet.looks_up && kPerByte<B> == 2 && To::bytes == 2;
  static constexpr bool kHasProductTables = requires { requires ScalesByTable<To, Element>; };
  static constexpr bool kHasTables = kHasResultTables || kHasProductTables;
  static constexpr bool kHasAllTables = kHasTables && B::Scale::bytes == 1;

  // There is a table for each possible scale, or else for each block of a chunk. A thread keeps the
  // first kind from call to call, as long as they would come out the same.
  struct Tables : SlotTables<kHasAllTables ? 256 : kChunkBlocks + 16> {
    MadeFor made_for;
    bool serves[256];  // a product table does not serve every scale
  };

  explicit Decoder(const Run& run) {
    if constexpr (kHasTables) tables_ = &scratch<Tables>();
    if constexpr (kHasAllTables) {
      if (tables_->made_for.update(run.global<B>())) make_all_tables(run);
    }
  }

  // Makes the tables of the first `count` factors, and numbers them from `first` on.
  [[gnu::flatten, gnu::noinline]] void make_tables(int first, int count) {
    for (int at = 0; at < count; at += kSlots) {
      if constexpr (kHasProductTables) {
        const float* const factors = factors_.factors.at + at;
        const ProductTable<Element> table(
            by_slot([=](int i) { return Floats(splat(factors[i])); }));
        tables_->put(first + at, {table.low(), table.high()});
        for (int i = 0; i < kSlots; ++i) tables_->serves[first + at + i] = table.serves(factors[i]);
      } else {
        const Register every_code = portable::lanes_of<uint8_t>([](int i) { return i % 16; });
        const auto y = factors_.template apply<To>(every_code, [=](int i) { return at + i; });
        Register low, high;
        unzip_both<1>(y.part[0], y.part[1], low, high);
        tables_->put(first + at, {collect<2>(low), collect<2>(high)});
      }
    }
  }

  void make_all_tables(Run all) {
    all.scales = reinterpret_cast<char*>(scales_.at);
    all.blocks = kChunkBlocks;
    for (int first = 0; first < 256; first += kChunkBlocks) {
      for (int i = 0; i < kChunkBlocks; ++i) scales_.at[i] = first + i;
      factors_.read(all);
      make_tables(first, kChunkBlocks);
    }
  }

  TYPEDCOPY_INLINE void prepare(const Run& chunk) {
    if constexpr (kHasAllTables) {
      copy_bytes(scales_.at, chunk.scales, chunk.blocks);
    } else {
      factors_.read(chunk);
      if constexpr (kHasTables) make_tables(0, chunk.blocks);
    }
  }

  // Writes what results_of(y, indices, block_of_slot) puts in y, until that returns false.
  template <class BlockOf, class ResultsOf>
  TYPEDCOPY_INLINE static void write(Iterations& iterations, BlockOf block_of,
                                     ResultsOf results_of) {
    for (; iterations.first < iterations.last;
         ++iterations.first, iterations.codes += kVectorBytes) {
      prefetch_ahead(iterations.codes, kVectorBytes);
      const auto indices = unpack_codes<B>(load(iterations.codes));
      TYPEDCOPY_UNROLL for (int half = 0; half < kPerByte<B>; ++half) {
        Batch<To::bytes> y;
        const auto block_of_slot = [&](int i) {
          return block_of(iterations.first, half * kSlots + i);
        };
        if (!results_of(y, indices.part[half], block_of_slot)) return;
        if (iterations.streams) {
          stream_batch(iterations.values, y);
        } else {
          prefetch_ahead(iterations.values, sizeof y);
          store_batch(iterations.values, y);
        }
        iterations.values += sizeof y;
      }
    }
  }

  template <class BlockOf>
  TYPEDCOPY_INLINE void look_up_results(Iterations& iterations, BlockOf block_of) const {
    const Tables& tables = *tables_;
    write(iterations, block_of, [&](Batch<2>& y, Register indices, auto block_of_slot) {
      bool is_served = true;
      const auto planes = tables.template get<BlockOf::kSpan>([&](int slot) {
        const int64_t table = kHasAllTables ? scales_.at[block_of_slot(slot)] : block_of_slot(slot);
        if constexpr (kHasProductTables) is_served &= tables.serves[table];
        return table;
      });
      if constexpr (kHasProductTables) {
        ProductTable<Element> table(planes.low, planes.high);
        y = table(Bytes(indices));
        return is_served && table.was_right();
      } else {
        const Register low = Register(look_up(Bytes(planes.low), Bytes(indices)));
        const Register high = Register(look_up(Bytes(planes.high), Bytes(indices)));
        y = slots_in_turn(zip_slots<1, 0>(low, high), zip_slots<1, 1>(low, high));
        return true;
      }
    });
  }

  // Where a product table fails, as it does for a NaN, arithmetic decodes the rest of the chunk.
  [[gnu::flatten, gnu::noinline]] void take_iterations(const Run& chunk, const Iterations& all) {
    Iterations iterations = all;
    visit_block_of_piece<B>(chunk.length, [&](auto block_of) {
      if constexpr (kHasTables) look_up_results(iterations, block_of);
      if constexpr (!kHasResultTables) {
        if (kHasAllTables && iterations.first < iterations.last) factors_.read(chunk);
        write(iterations, block_of, [&](Batch<To::bytes>& y, Register indices, auto block_of_slot) {
          y = factors_.template apply<To>(indices, block_of_slot);
          return true;
        });
      }
    });
  }

  Factors<B> factors_;
  PerBlock<uint8_t> scales_;
  Tables* tables_ = nullptr;
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA
