#include "ops/rearrange.h"

#include "binding/copy.h"
#include "binding/ownership.h"
#include "ops/executor.h"
#include "ops/gradient.h"

namespace typedcopy::ops {
namespace {

void check_steps(const Tensor& x, at::IntArrayRef steps) {
  Arguments().add(x, "x");
  TORCH_CHECK_VALUE(int64_t(steps.size()) == x.dim(), "steps is ", steps, ", but x has rank ",
                    x.dim(), "; give one step for each dimension");
  for (const int64_t step : steps) {
    TORCH_CHECK_VALUE(step >= 1, "steps is ", steps, ", but a step must be at least 1");
  }
}

Tensor stepped(const Tensor& x, at::IntArrayRef steps) {
  Sizes sizes(x.sizes()), strides(x.strides());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (sizes[i] > 0) sizes[i] = (sizes[i] - 1) / steps[i] + 1;
    if (sizes[i] > 1) strides[i] *= steps[i];
  }
  return x.as_strided(sizes, strides);
}

Tensor spread_out(const Tensor& x, const Sizes& steps, const Sizes& sizes);

Tensor pick(const Tensor& x, const Sizes& steps) {
  return record(
      {x}, [&] { return Step{{cast(stepped(x, steps), x.scalar_type(), kContiguous)}}; },
      [steps, sizes = Sizes(x.sizes())](const Gradients& from) {
        return Tensors{spread_out(from.of_outputs[0], steps, sizes)};
      })[0];
}

Tensor spread_out(const Tensor& x, const Sizes& steps, const Sizes& sizes) {
  const auto forward = [&] {
    const Tensor result = zeros(sizes, x.scalar_type(), x, kContiguous);
    copy_values(stepped(result, steps), x, /*non_blocking=*/false);
    return Step{{result}};
  };
  return record({x}, forward, [steps](const Gradients& from) {
    return Tensors{pick(from.of_outputs[0], steps)};
  })[0];
}

}  // namespace

Tensor transpose(const Tensor& x, at::IntArrayRef perm, bool conjugate) {
  Arguments().add(x, "x");
  const int64_t rank = x.dim();
  Sizes sorted;
  for (const int64_t dim : perm) sorted.push_back(dim < 0 ? dim + rank : dim);
  std::ranges::sort(sorted);
  bool is_permutation = int64_t(perm.size()) == rank;
  for (int64_t i = 0; is_permutation && i < rank; ++i) is_permutation = sorted[i] == i;
  TORCH_CHECK_VALUE(is_permutation, "perm is ", perm, ", but it must name each of the ", rank,
                    " dimensions of x once");
  const Tensor view = x.permute(perm);
  return to_native(conjugate ? view.conj() : view, {{}, false, /*copy=*/true, kContiguous});
}

Tensor stride(const Tensor& x, at::IntArrayRef steps) {
  check_steps(x, steps);
  stats.count_native();
  return pick(x, Sizes(steps));
}

Tensor inflate(const Tensor& x, at::IntArrayRef steps) {
  check_steps(x, steps);
  const Scalar& scalar = numeric_scalar(x.scalar_type(), "the dtype of x");
  TORCH_CHECK(scalar.kind != Kind::Float || scalar.range.mantissa_bits > 0, "x has the dtype ",
              dtype_name(x.scalar_type()), ", which has no zero");
  Sizes sizes(x.sizes());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (sizes[i] == 0) continue;
    TORCH_CHECK_VALUE(sizes[i] - 1 <= (INT64_MAX - 1) / steps[i], "steps is ", steps,
                      ", which makes the result too large");
    sizes[i] = (sizes[i] - 1) * steps[i] + 1;
  }
  stats.count_native();
  return spread_out(x, Sizes(steps), sizes);
}

}  // namespace typedcopy::ops
