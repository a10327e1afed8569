// Encodes values in a block format. A chunk is read twice, for its scales and then for its codes.
// A special block, such as one with a NaN, is then encoded again by the reference loop.
#pragma once

#include "engine/blocks/reference.h"
#include "engine/cpu/simd/blocks/extremes.h"
#include "engine/cpu/simd/blocks/thresholds.h"
#include "engine/cpu/simd/casts/random_rounding.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class B>
class Encoder {
 public:
  template <class From>
  static void encode(const Run& run, const device::Queue*) {
    if (run.is_random) return Encoder().encode_chunks<From, /*IsRandom=*/true>(run);
    Encoder().encode_chunks<From, /*IsRandom=*/false>(run);
  }

 private:
  using Element = typename B::Element;
  using Choice = blocks::Choice<Words>;
  using Extremes = blocks::Extremes<Words>;
  static constexpr int kLength = B::traits.length;
  static constexpr bool kAvoidsDivision = kSet.multiplies_and_adds && blocks::kCanAvoidDivision<B>;
  // A wide scale follows an ordinary block's extremes, so no quotient is far out of range.
  static constexpr bool kHasNearIntegers = IsInteger<Element> && B::Scale::bytes > 1;

  enum class Way { Compare, Compute, AtRandom };  // how the codes are found

  // Snapping finds a quotient with one multiplication. A quotient of two 16-bit floats is a tie, or
  // at least 2^-13 away from one. A product with the reciprocal errs far less, and adding kSnap
  // rounds it to 2^-16, which gives a tie back exactly. Encoding 4-bit integers is 1.25 times as
  // fast for it, and 1.3 times with zero points (Zen 3).
  static constexpr float kSnap = 192;
  template <class From>
  static constexpr bool kSnaps =
      kAvoidsDivision && kHasNearIntegers && Element::bits == 4 && From::bytes == 2 &&
      !std::is_same_v<typename B::Scale, format::Float32>;

  template <class From, bool IsRandom>
  [[gnu::noinline]] void encode_chunks(const Run& run) {
    constexpr Way kWay = IsRandom                 ? Way::AtRandom
                         : HasThresholds<B, From> ? Way::Compare
                                                  : Way::Compute;
    for_each_chunk<B>(run, From::bytes, [&](const Run& chunk) {
      find_extremes<From>(chunk);
      const bool is_any_special = blocks::visit_scale<B>(chunk.scale_type, [&]<class S>(S) {
        if constexpr (blocks::CanSearch<B> && !IsRandom) {
          if (chunk.rule.searches) return choose_scales<S, kWay, From>(chunk);
        }
        return chunk.given_scales ? take_scales<S, kWay>(chunk) : choose_scales<S, kWay>(chunk);
      });
      for_all_iterations<B, /*Encodes=*/true>(chunk, From::bytes, [&](Iterations iterations) {
        if constexpr (kWay == Way::Compare) {
          compare<From>(chunk, iterations);
        } else if constexpr (IsRandom) {
          compute_at_random<From>(chunk, iterations);
        } else {
          compute<From>(chunk, iterations);
        }
      });
      for (int64_t i = 0; is_any_special && i < chunk.blocks; ++i) {
        if (is_special_.at[i]) blocks::encode_block<B, From>(chunk, i);
      }
    });
  }

  template <class From>
  TYPEDCOPY_INLINE void find_extremes(const Run& chunk) {
    const auto widen = [&](PerBlock<uint32_t>& found) {
      for (int64_t i = 0; IsNarrow<From> && i < chunk.blocks; i += kLanes)
        store(found.at + i, blocks::widened<From>(load<Words>(found.at + i)));
    };
    if constexpr (blocks::kHasTwoSides<B>) {
      find_largest<From::bytes, kLength, Side::Above, Side::Below>(chunk, {&above_, &below_});
      widen(below_);
    } else {
      find_largest<From::bytes, kLength, Side::Either>(chunk, {&above_});
    }
    widen(above_);
  }

  // Searches a register of blocks, from block `first` on, with one block in each lane.
  template <class From>
  TYPEDCOPY_INLINE static Words search(const Run& chunk, int64_t first, Words usual) {
    constexpr int kPerWord = 4 / From::bytes;
    const int64_t pitch = chunk.length * From::bytes, last = chunk.blocks - 1 - first;
    const char* const values = chunk.values + first * pitch;
    Floats columns[kPiece];
    return blocks::searched_scale<B>(usual, chunk.global<B>().value, chunk.length, [&](int64_t i) {
      if (i % kPiece == 0) {
        alignas(kVectorBytes) uint32_t words[kPiece / kPerWord][kLanes];
        for (int lane = 0; lane < kLanes; ++lane) {
          const char* const piece = values + min<int64_t>(lane, last) * pitch + i * From::bytes;
          TYPEDCOPY_UNROLL for (int k = 0; k < kPiece / kPerWord; ++k) words[k][lane] =
              load<uint32_t>(piece + 4 * k);
        }
        TYPEDCOPY_UNROLL for (int k = 0; k < kPiece; ++k) {
          const Words both = load<Words>(words[k / kPerWord]);
          columns[k] = blocks::widened<From>(kPerWord == 1 ? both
                                             : k % 2       ? both >> 16
                                                           : both & 0xffff);
        }
      }
      return columns[i % kPiece];
    });
  }

  // The next two write the scales and zero points, and return whether any block is special.

  // To search, it needs the scalar format of the values.
  template <class S, Way How, class Searched = void>
  [[gnu::flatten, gnu::noinline]] bool choose_scales(const Run& chunk) {
    const float global_scale = chunk.global<B>().value;
    const ScaleRule rule = chunk.rule;
    const uint32_t greatest_amax = blocks::greatest_ordinary_amax<B, S>(rule, global_scale);
    const auto choose = [&]([[maybe_unused]] int64_t first, const Extremes& extremes) {
      Choice choice = blocks::choose_scale<B, S>(extremes, rule, global_scale);
      if constexpr (!std::is_void_v<Searched>)
        choice.scale = search<Searched>(chunk, first, choice.scale);
      return choice;
    };
    const auto are_special = [&](const Choice&, Words amax) {
      return Words(lanes::above(amax, greatest_amax));
    };
    return prepare<S, How>(chunk, choose, are_special);
  }

  template <class S, Way How>
  [[gnu::flatten, gnu::noinline]] bool take_scales(const Run& chunk) {
    widen_each<S::bytes>(scales_, chunk.given_scales, chunk.blocks, [](Words v) { return v; });
    if constexpr (B::traits.has_zero_points)
      widen_zero_points(zero_points_, chunk.given_zero_points, chunk.blocks);
    const GlobalScale global = chunk.global<B>();
    const float limit = min(chunk.rule.limit, FLT_MAX);
    const auto take = [&](int64_t i, const Extremes&) {
      return Choice{load<Words>(scales_.at + i), load<Floats>(zero_points_.at + i)};
    };
    const auto are_special = [&](const Choice& given, Words amax) {
      const Floats factor = blocks::factor_of<B, S>(given.scale, global);
      const Floats far = factor * (4 * blocks::kLargest<Element>);
      const Floats widest = B::traits.has_zero_points ? far + factor * 128 : far;
      const auto is_ordinary = (lanes::view<float>(amax) < far) & (widest <= limit);
      return global.value > 0 ? Words(!is_ordinary) : ~Words{};
    };
    const bool is_any_special = prepare<S, How>(chunk, take, are_special);
    // A float32 scale may be given for a 16-bit source, and snapping needs a 16-bit one.
    divides_ |= S::bytes == 4;
    return is_any_special;
  }

  // choose(i, extremes) gives the choice for a register of blocks, from block i on.
  template <class S, Way How, class Choose, class AreSpecial>
  TYPEDCOPY_INLINE bool prepare(const Run& chunk, Choose choose, AreSpecial are_special) {
    constexpr bool kHasReciprocals = How == Way::AtRandom ? blocks::kMultipliesAtRandom<B>
                                                          : How == Way::Compute && kAvoidsDivision;
    const float global_scale = chunk.global<B>().value;
    Storage<S> scales[kChunkBlocks];
    int8_t zero_points[kChunkBlocks];
    Words any_special{}, any_divides{};
    for (int64_t i = 0, count = chunk.blocks; i < count; i += kLanes) {
      const Extremes extremes{load<Words>(above_.at + i),
                              blocks::kHasTwoSides<B> ? load<Words>(below_.at + i) : Words{}};
      const Choice choice = choose(i, extremes);
      Words is_special = are_special(choice, extremes.amax());
      store(scales + i, cut_to<S::bytes>(choice.scale));
      if constexpr (How == Way::Compare) {
        store(scales_.at + i, choice.scale);
      } else {
        const Floats by = blocks::by_of<B, S>(choice.scale, global_scale);
        store(by_.at + i, by);
        const Words divides = Words(blocks::needs_division(extremes.amax(), by));
        if constexpr (kHasReciprocals) any_divides |= divides;
        // At random a product and a quotient may differ, so only those very blocks may divide.
        if constexpr (kHasReciprocals && How == Way::AtRandom) is_special |= divides;
      }
      store(is_special_.at + i, is_special);
      any_special |= is_special;
      if constexpr (B::traits.has_zero_points) {
        store(zero_points_.at + i, choice.zero_point);
        store(zero_points + i, cut_to<1>(Words(choice.zero_point + blocks::kRounder) & 0xff));
      }
    }
    // The reciprocals have their own loop, since the chain of latencies above is long enough.
    for (int64_t i = 0, count = chunk.blocks; kHasReciprocals && i < count; i += kLanes)
      store(reciprocals_.at + i, 1 / load<Floats>(by_.at + i));
    copy_bytes(chunk.scales, scales, chunk.blocks * S::bytes);
    if (B::traits.has_zero_points) copy_bytes(chunk.zero_points, zero_points, chunk.blocks);
    divides_ = any_bit(Register(any_divides));
    return any_bit(Register(any_special));
  }

  // Packs lanes whose values fit `Width` bytes side by side.
  template <int Width>
  TYPEDCOPY_INLINE static auto cut_to(Words v) {
    if constexpr (Width == 4) {
      return v;
    } else {
      Batch<4 / Width> repeated;
      for (Register& part : repeated.part) part = Register(v);
      const Register packed = pack<Width, 4>(repeated).part[0];
      return load<Vector<uint8_t, kLanes * Width>>(&packed);
    }
  }

  // The codes of x less an even `excess`. The low half of a rounded lane counts from the least
  // integer, and its high half is negative. So packing drops the high half and clamps the low one.
  TYPEDCOPY_INLINE static Register near_integers_of(const Batch<4>& x, float excess) {
    constexpr uint8_t kHalf = 1 << (Element::bits - 1);
    const auto pack = [](Register a, Register b) { return pack_slots_saturating(a, b); };
    const auto rounded =
        each<float>(x, [=](Floats v) { return -(blocks::kRounder + kHalf - excess) - v; });
    const Bytes counts = Bytes(collect<4>(merge(merge(rounded, pack), pack)).part[0]);
    const Bytes most = Bytes(splat<uint8_t>(kAllBits<Element>));
    return Register(min(counts, most) ^ uint8_t{blocks::kCodeOfLeast<Element>});
  }

  // Gives a byte for each element. NaNs need no care here, since only a special block has one.
  TYPEDCOPY_INLINE static Register codes_of(const Batch<4>& x) {
    if constexpr (kHasNearIntegers) {
      return near_integers_of(x, 0);
    } else if constexpr (RoundsByMultiplyAdd<Element>) {
      return round_to_float8<Element, format::Float32>(x, {}).part[0];
    } else {
      return pack<1, 4>(each<float>(x, [](Floats v) { return blocks::code_of<Element>(v); }))
          .part[0];
    }
  }

  // The same for stochastic rounding.
  TYPEDCOPY_INLINE static Register codes_at_random(const Batch<4>& x, const Noise* noise) {
    if constexpr (blocks::IsListed<Element>) {
      float values[kVectorBytes];
      uint8_t codes[kVectorBytes];
      store_batch(reinterpret_cast<char*>(values), x);
      _Pragma("GCC unroll 1") for (int i = 0; i < kVectorBytes; ++i) codes[i] =
          blocks::code_at_random<Element>(values[i], noise[i]);
      return load(codes);
    } else {
      const auto steps = with_noise(x, load_noise(noise), [](Floats v, Words n) {
        return blocks::steps_at_random<Element>(v, n);
      });
      const Bytes packed = Bytes(pack_in_slots<1, 4>(steps).part[0]);
      if constexpr (IsInteger<Element>) {
        return collect<4>(Register(packed ^ uint8_t{blocks::kCodeOfLeast<Element>}));
      } else {
        return collect<4>(Register(with_sign<Element>(packed, Bytes(signs_of<4>(x).part[0]))));
      }
    }
  }

  // Applies f(v, own) to each register i, where own(all) is the entry of the block block_of(i).
  template <class BlockOf, class F>
  TYPEDCOPY_INLINE static Batch<4> by_block(Batch<4> x, BlockOf block_of, F f) {
    TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) {
      const auto own = [&](const PerBlock<float>& all) {
        return Floats(splat(all.at[block_of(i)]));
      };
      x.part[i] = Register(f(Floats(x.part[i]), own));
    }
    return x;
  }

  template <class BlockOf>
  TYPEDCOPY_INLINE Batch<4> scaled(const Batch<4>& x, bool divides, BlockOf block_of) const {
    if (!kAvoidsDivision || divides) {
      return by_block(x, block_of, [&](Floats v, auto own) {
        return blocks::scaled<B>(v, own(by_), own(zero_points_));
      });
    }
    return by_block(x, block_of, [&](Floats v, auto own) {
      return blocks::scaled_by_reciprocal<B>(
          v, own(by_), own(reciprocals_), own(zero_points_),
          [](Floats a, Floats b, Floats c) { return multiply_add(a, b, c); });
    });
  }

  template <class BlockOf>
  TYPEDCOPY_INLINE Batch<4> snapped(const Batch<4>& x, BlockOf block_of) const {
    return by_block(x, block_of, [&](Floats v, auto own) {
      const Floats zero_point = B::traits.has_zero_points ? own(zero_points_) : Floats{};
      return multiply_add(v, own(reciprocals_), zero_point + kSnap);
    });
  }

  // Writes codes_of(values, iteration, block_of) for each iteration.
  template <class From, class CodesOf>
  TYPEDCOPY_INLINE static void write(const Run& chunk, Iterations iterations, CodesOf codes_of) {
    // The next chunk is fetched meanwhile, or memory would stand idle during this pass.
    const int64_t ahead = min<int64_t>(chunk.elements(), 2 * kChunkElements) * From::bytes;
    visit_block_of_piece<B>(chunk.length, [&](auto block_of) {
      for (int64_t iteration = iterations.first; iteration < iterations.last; ++iteration) {
        prefetch_ahead(iterations.values, kPerIteration<B> * From::bytes, ahead);
        prefetch_ahead(iterations.codes, kVectorBytes);
        store(iterations.codes, codes_of(iterations.values, iteration, block_of));
        iterations.values += kPerIteration<B> * From::bytes;
        iterations.codes += kVectorBytes;
      }
    });
  }

  template <class From>
  [[gnu::flatten, gnu::noinline]] void compare(const Run& chunk,
                                               const Iterations& iterations) const {
    const auto& thresholds = Thresholds<B, From>::under(chunk.global<B>());
    write<From>(chunk, iterations,
                [&]<class Of>(const char* values, int64_t iteration, Of block_of) {
                  return thresholds.template codes_of<Of::kSpan>(
                      values, [&](int piece) { return scales_.at[block_of(iteration, piece)]; });
                });
  }

  // Writes codes_of(x, block_of, first) for each batch of floats, whose first element is `first`.
  template <class From, class CodesOf>
  TYPEDCOPY_INLINE static void write_floats(const Run& chunk, Iterations iterations,
                                            CodesOf codes_of) {
    write<From>(chunk, iterations, [&](const char* values, int64_t iteration, auto block_of) {
      Batch<kPerByte<B>> indices;
      TYPEDCOPY_UNROLL for (int half = 0; half < kPerByte<B>; ++half) {
        indices.part[half] = codes_of(
            load_and_cast<format::Float32, From, kVectorBytes>(values, {}),
            [&](int i) { return block_of(iteration, piece_of(4 * half + i)); },
            iteration * kPerIteration<B> + half * kVectorBytes);
        values += kVectorBytes * From::bytes;
      }
      return pack_codes<B>(indices);
    });
  }

  template <class From>
  [[gnu::flatten, gnu::noinline]] void compute(const Run& chunk,
                                               const Iterations& iterations) const {
    const bool divides = divides_;
    if constexpr (kSnaps<From>) {
      if (!divides) {
        return write_floats<From>(chunk, iterations,
                                  [&](const Batch<4>& x, auto block_of, int64_t) {
                                    return near_integers_of(snapped(x, block_of), kSnap);
                                  });
      }
    }
    write_floats<From>(chunk, iterations, [&](const Batch<4>& x, auto block_of, int64_t) {
      return codes_of(scaled(x, divides || kSnaps<From>, block_of));
    });
  }

  // A chunk of long blocks has more elements than the noise has room for, so it goes in parts.
  template <class From>
  [[gnu::flatten, gnu::noinline]] void compute_at_random(const Run& chunk, Iterations rest) const {
    constexpr int64_t kMost = kChunkElements / kPerIteration<B>;
    alignas(kVectorBytes) Noise noise[kChunkElements];
    while (rest.first < rest.last) {
      Iterations part = rest;
      part.last = min(rest.last, rest.first + kMost);
      const int64_t start = part.first * kPerIteration<B>;
      make_noise(chunk.seed, chunk.position + start, part.last * kPerIteration<B> - start, noise);
      write_floats<From>(chunk, part, [&](const Batch<4>& x, auto block_of, int64_t first) {
        const auto y = by_block(x, block_of, [&](Floats v, auto own) {
          return blocks::kMultipliesAtRandom<B>
                     ? blocks::scaled_by_product<B>(v, own(reciprocals_), own(zero_points_))
                     : blocks::scaled<B>(v, own(by_), own(zero_points_));
        });
        return codes_at_random(y, noise + (first - start));
      });
      if (part.last == rest.last) return;
      rest.values += kChunkElements * From::bytes;
      rest.codes += kMost * kVectorBytes;
      rest.first = part.last;
    }
  }

  PerBlock<uint32_t> above_, below_, scales_, is_special_;
  PerBlock<float> by_, reciprocals_, zero_points_;
  bool divides_ = true;
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA
