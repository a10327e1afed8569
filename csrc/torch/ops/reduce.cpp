// Two sums: typedcopy.kernels.reduce, and _sum_to for the gradient of an input that was broadcast.
#include <bit>

#include "engine/map/sum.h"
#include "torch/ops/gradients.h"

namespace typedcopy::ops {
namespace {

void check_summable(const Input& x) {
  const Kind kind = numeric_scalar(x.tensor, x.name).kind;
  TORCH_CHECK(kind == Kind::Float || kind == Kind::Complex, "x has the dtype ",
              dtype_name(x.tensor.scalar_type()), ", but reduce takes real and complex floats");
}

struct Reduce : Call {
  using Call::Call;

  const Input x = next_input();
  const int64_t threads = next_optional<int64_t>().value_or(device::FoldLaunch().block_size);
  const int64_t loads = next_optional<int64_t>().value_or(device::FoldLaunch().coarsening);

  Shapes meta() const override {
    check_summable(x);
    TORCH_CHECK(x.tensor.dim() > 0, "x has rank 0, but reduce needs a last dimension");
    TORCH_CHECK_VALUE(threads >= device::kWarp && threads <= device::kMaxBlockSize &&
                          std::has_single_bit(uint64_t(threads)),
                      "block_size must be a power of two from ", device::kWarp, " to ",
                      device::kMaxBlockSize, ", not ", threads);
    TORCH_CHECK_VALUE(loads >= 1 && loads <= device::kMaxCoarsening,
                      "coarsening must be from 1 to ", device::kMaxCoarsening, ", not ", loads);
    return {Shape::contiguous(x.tensor.sym_sizes().slice(0, x.tensor.dim() - 1),
                              x.tensor.scalar_type())};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    Array dst = result_array(results[0]);
    at::DimVector sizes(results[0].sizes()), strides(results[0].strides());
    sizes.push_back(1);
    strides.push_back(1);
    dst.sizes = sizes;
    dst.strides = strides;
    sum(runtime, dst, x.array(), {int(threads), int(loads)});
  }

  void backward(Gradients& gradients) const override {
    gradients.set(x, gradients.of_results[0].unsqueeze(-1).expand_symint(gradients[x].sizes));
  }

  Batching batching() const override { return Batching::Leading; }
};

struct SumTo : Call {
  static constexpr char kSchema[] = "_sum_to(Tensor x, SymInt[] sizes, ScalarType dtype) -> Tensor";
  using Call::Call;

  const Input x = next_input();
  const std::vector<c10::SymInt> sizes = next().toSymIntVector();
  const c10::ScalarType dtype = next().toScalarType();

  Shapes meta() const override {
    check_summable(x);
    numeric_scalar(dtype, "dtype");
    const auto whole = x.tensor.sym_sizes();
    const auto fits = [](auto& size, auto& full) {
      return is_one(size) || can_be_equal(size, full);
    };
    TORCH_CHECK(sizes.size() <= whole.size() &&
                    std::equal(sizes.rbegin(), sizes.rend(), whole.rbegin(), fits),
                "sizes is ", c10::SymIntArrayRef(sizes),
                ", which does not broadcast to x of the shape ", whole);
    return {Shape::contiguous(sizes, dtype)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    sum(runtime, result_array(results[0]), x.array());
  }

  void backward(Gradients& gradients) const override {
    gradients.set(x, gradients.of_results[0].expand_symint(gradients[x].sizes));  // torch casts it
  }
};

const Builtin kReduce(kOf<Reduce>, "reduce");
const Builtin kSumTo(kOf<SumTo>);

}  // namespace
}  // namespace typedcopy::ops
