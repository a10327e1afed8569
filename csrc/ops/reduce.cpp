#include "ops/reduce.h"

#include <bit>

#include "binding/copy.h"
#include "binding/ownership.h"
#include "ops/executor.h"
#include "ops/gradient.h"

namespace typedcopy::ops {
namespace {

// `kept` is `sizes` with a 1 for each dimension that is summed.
Tensor sum_values(const Tensor& x, at::IntArrayRef kept, at::IntArrayRef sizes,
                  c10::ScalarType dtype, device::FoldLaunch launch) {
  if (x.numel() == 0) return zeros(sizes, dtype, x, kContiguous);
  const c10::ScalarType held = computed_dtype(x.scalar_type());
  const Tensor total = allocate(sizes, held, x, kContiguous);
  Mapping map(x.sizes(), total.view(kept), held);
  map.add(x, held);
  Executor(x).fold(Fold::Sum, map, launch);
  return held == dtype ? total : cast(total, dtype);
}

Tensor sum(const Tensor& x, const Sizes& kept, at::IntArrayRef sizes, c10::ScalarType dtype,
           device::FoldLaunch launch = {}) {
  const auto pullback = [kept, whole = Sizes(x.sizes())](const Gradients& from) {
    return Tensors{from.of_outputs[0].reshape(kept).expand(whole)};  // the engine casts it
  };
  return record(
      {x}, [&] { return Step{{sum_values(x, kept, sizes, dtype, launch)}}; }, pullback)[0];
}

}  // namespace

Tensor sum_to(const Tensor& x, at::IntArrayRef sizes, c10::ScalarType dtype) {
  if (x.sizes() != sizes) return sum(x, Sizes(sizes), sizes, dtype);
  return x.scalar_type() == dtype ? x : to_native(x, {c10::TensorOptions(dtype)});
}

Tensor reduce(const Tensor& x, std::optional<int64_t> block_size,
              std::optional<int64_t> coarsening) {
  Arguments().add(x, "x");
  const Scalar& scalar = numeric_scalar(x.scalar_type(), "the dtype of x");
  TORCH_CHECK(scalar.kind == Kind::Float || scalar.kind == Kind::Complex, "x has the dtype ",
              dtype_name(x.scalar_type()), ", but reduce takes real and complex floats");
  TORCH_CHECK(x.dim() > 0, "x has rank 0, but reduce needs a last dimension");

  const device::FoldLaunch defaults;
  const int64_t threads = block_size.value_or(defaults.block_size);
  const int64_t loads = coarsening.value_or(defaults.coarsening);
  TORCH_CHECK_VALUE(threads >= device::kWarp && threads <= device::kMaxBlockSize &&
                        std::has_single_bit(uint64_t(threads)),
                    "block_size must be a power of two from ", device::kWarp, " to ",
                    device::kMaxBlockSize, ", not ", threads);
  TORCH_CHECK_VALUE(loads >= 1 && loads <= device::kMaxCoarsening, "coarsening must be from 1 to ",
                    device::kMaxCoarsening, ", not ", loads);

  Sizes kept(x.sizes());
  kept.back() = 1;
  stats.count_native();
  return sum(x, kept, x.sizes().slice(0, x.dim() - 1), x.scalar_type(), {int(threads), int(loads)});
}

}  // namespace typedcopy::ops
