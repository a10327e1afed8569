#include "engine/cpu/map/short_map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "engine/cpu/scratch.h"

namespace typedcopy::cpu {
namespace {

constexpr int64_t kMostCols = 1024;
constexpr int64_t kMostRows = 16;  // each is one more start of the kernel's loop

struct Repeats {
  alignas(kCacheLine) Constant rows[kMaxOperands][kMostCols];
};

// Fills `row` with `count` copies of a value, and may write a few more.
template <int Width>
void repeat(const char* value, int64_t count, Constant* row) {
  Constant several;
  for (size_t i = 0; i < sizeof several; i += Width) std::memcpy(several.bytes + i, value, Width);
  std::fill_n(row, ceil_div(count * Width, sizeof several), several);
}

constexpr std::array kRepeatByLog2Width{repeat<1>, repeat<2>, repeat<4>, repeat<8>, repeat<16>};

}  // namespace

bool run_if_short(const Map& map, StripKernel kernel) {
  if (map.rank() > 2) return false;
  Strip strip;
  strip.cols = map.dims[0].size;
  strip.rows = map.rank() > 1 ? map.dims[1].size : 1;
  if (strip.cols > kMostCols || strip.rows > kMostRows) return false;
  strip.parameters = &map.parameters;
  strip.cast_rules = map.operands[0].cast_rules;

  for (int k = 0; k < map.count; ++k) {
    const Operand& operand = map.operands[k];
    if (operand.source == Source::Noise) return false;
    if (!Cast{{operand.seen}, operand.stored}.keeps_bits()) return false;
    const int width = operand.seen->width;
    const Strides stride{map.rank() > 1 ? map.dims[1].strides[k] : 0, map.dims[0].strides[k]};
    char* const data =
        operand.source == Source::Memory ? operand.data : const_cast<char*>(operand.constant.bytes);
    if (stride.col == width && is_aligned(data, *operand.seen)) {
      strip.operands[k] = {data, stride};
    } else if (map.is_input(k) && stride.row == 0 && stride.col == 0) {
      Constant* const row = scratch<Repeats>().rows[k];
      kRepeatByLog2Width[std::countr_zero(unsigned(width))](data, strip.cols, row);
      strip.operands[k] = {row->bytes, {0, width}};
    } else {
      return false;
    }
  }
  kernel(strip);
  return true;
}

void run_on_runs(StripKernel kernel, std::span<char* const> operands, int width, int64_t count,
                 const Parameters& parameters) {
  Strip strip;
  strip.rows = 1;
  strip.cols = count;
  strip.parameters = &parameters;
  for (size_t k = 0; k < operands.size(); ++k) strip.operands[k] = {operands[k], {0, width}};
  kernel(strip);
}

}  // namespace typedcopy::cpu
