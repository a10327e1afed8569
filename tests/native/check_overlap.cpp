// can_write_beside, against a search of every byte.
#include "checks.h"
#include "engine/core/overlap.h"
#include "support/tensor.h"

namespace typedcopy::checks {
namespace {

bool is_element_for_element(const Array& dst, const Array& input) {
  bool is_same = input.stored == dst.stored && numel(input.sizes) == numel(dst.sizes) &&
                 input.sizes.size() <= dst.sizes.size() &&
                 std::ranges::equal(input.sizes, dst.sizes.last(input.sizes.size()));
  for_each_index(dst.sizes, [&](const Index& index) {
    is_same = is_same && address(input, index) == address(dst, index);
  });
  return is_same;
}

bool share_a_byte(const Array& dst, const Array& input, const Bytes& memory) {
  Bytes is_written(memory.size());
  const auto bytes_of = [&](const Array& array, const Index& index) {
    return std::span(is_written)
        .subspan(address(array, index) - memory.data(), array.stored.width());
  };
  for_each_index(dst.sizes,
                 [&](const Index& index) { std::ranges::fill(bytes_of(dst, index), 1); });
  bool is_shared = false;
  for_each_index(input.sizes, [&](const Index& index) {
    is_shared |= std::ranges::count(bytes_of(input, index), 1) > 0;
  });
  return is_shared;
}

Shape small_sizes(int64_t least) {
  Shape sizes(below(4));
  for (int64_t& size : sizes) size = least + below(4);
  return sizes;
}

int64_t extent(StoredType stored, Sizes sizes, Sizes strides) {
  int64_t count = 1;
  for (size_t i = 0; i < sizes.size(); ++i)
    count += std::max<int64_t>(sizes[i] - 1, 0) * strides[i];
  return count * stored.width();
}

// The input often has dst's type, sizes or strides, since views that nearly coincide are hardest.
void check_random_views() {
  const StoredType to = random_stored_type(random_scalar());
  const StoredType from = one_in(2) ? to : random_stored_type(random_scalar());
  const Shape sizes = small_sizes(1);
  const Shape strides = random_strides(sizes, 1 + below(3), /*repeats=*/false);
  const Shape input_sizes = one_in(2)   ? sizes
                            : one_in(2) ? random_broadcast(sizes)
                                        : small_sizes(0);
  const Shape input_strides = input_sizes.size() == sizes.size() && !one_in(3)
                                  ? strides
                                  : random_strides(input_sizes, 1 + below(3), /*repeats=*/true);
  const int64_t written = extent(to, sizes, strides);
  const int64_t read = extent(from, input_sizes, input_strides);
  Bytes memory(read + written + read);
  const Array dst{&memory[read], to, sizes, strides};
  const int64_t start = one_in(4) ? read : below(read + written + 1);
  const Array input{&memory[start], from, input_sizes, input_strides};
  if (can_write_beside(dst, input) && share_a_byte(dst, input, memory) &&
      !is_element_for_element(dst, input))
    fail("can_write_beside allows %s at byte %jd of %s", from.scalar->name, start - read,
         to.scalar->name);
}

// can_write_beside must allow these views. To refuse them would be safe, but would cost a copy.
void check_harmless_views() {
  char matrix[8][6];
  const Shape sizes{4, 3}, strides{6, 1};
  const auto view = [&](char& first) {
    return Array{&first, {&scalar_for<uint8_t>()}, sizes, strides};
  };
  const Array corner = view(matrix[0][0]);
  if (!can_write_beside(corner, corner)) fail("can_write_beside refuses dst itself");
  if (!can_write_beside(corner, view(matrix[4][0]))) fail("can_write_beside refuses other rows");
  if (!can_write_beside(corner, view(matrix[0][3]))) fail("can_write_beside refuses other columns");
}

}  // namespace

void check_overlap(int cases) {
  for (int i = 0; i < 20 * cases; ++i) check_random_views();
  check_harmless_views();
}

}  // namespace typedcopy::checks
