// Operators that are copies between views. Each returns a new, contiguous tensor.
#include "engine/copy/rearrange.h"
#include "torch/copy/host.h"
#include "torch/ops/gradients.h"

namespace typedcopy::ops {
namespace {

struct Transpose : Call {
  using Call::Call;

  const Input x = next_input();
  const at::DimVector perm = next().toDimVector();
  const bool conjugate = next().toBool();

  // Where each dimension of x goes; -1 for one that perm leaves out.
  at::DimVector inverse() const {
    const int64_t rank = perm.size();
    at::DimVector places(rank, -1);
    for (int64_t i = 0; i < rank; ++i) {
      if (perm[i] >= -rank && perm[i] < rank) places[(perm[i] + rank) % rank] = i;
    }
    return places;
  }

  Shapes meta() const override {
    declared_scalar(x.tensor.scalar_type(), "the dtype of x");
    TORCH_CHECK_VALUE(
        int64_t(perm.size()) == x.tensor.dim() && std::ranges::count(inverse(), -1) == 0,
        "perm is ", at::IntArrayRef(perm), ", but it must name each of the ", x.tensor.dim(),
        " dimensions of x once");
    SymSizes sizes;
    for (const int64_t dim : perm) sizes.push_back(x.tensor.sym_size(dim));
    return {Shape::contiguous(sizes, x.tensor.scalar_type())};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    transpose(runtime, result_array(results[0]), x.array(), inverse(), conjugate,
              is_fresh(results[0]));
  }

  void backward(Gradients& gradients) const override {
    const Tensor grad = gradients.of_results[0].permute(inverse());
    gradients.set(x, conjugate ? grad.conj() : grad);
  }
};

// The base of Stride, which takes every n-th element, and Inflate, which puts zeros between them.
struct Stepping : Call {
  using Call::Call;

  const Input x = next_input();
  const at::DimVector steps = next().toDimVector();

  void check() const {
    declared_scalar(x.tensor.scalar_type(), "the dtype of x");
    TORCH_CHECK_VALUE(int64_t(steps.size()) == x.tensor.dim(), "steps is ", at::IntArrayRef(steps),
                      ", but x has rank ", x.tensor.dim(), "; give one step for each dimension");
    for (const int64_t step : steps) {
      TORCH_CHECK_VALUE(step >= 1, "steps is ", at::IntArrayRef(steps),
                        ", but a step must be at least 1");
    }
  }

  static bool is_empty(const c10::SymInt& size) { return is_equal(size, 0); }

  SymSizes picked(c10::SymIntArrayRef whole) const {
    SymSizes sizes(whole);
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (!is_empty(sizes[i])) sizes[i] = (sizes[i] - 1) / steps[i] + 1;
    }
    return sizes;
  }
};

struct Stride : Stepping {
  using Stepping::Stepping;

  Shapes meta() const override {
    check();
    return {Shape::contiguous(picked(x.tensor.sym_sizes()), x.tensor.scalar_type())};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    stride(runtime, result_array(results[0]), x.array(), steps, is_fresh(results[0]));
  }

  void backward(Gradients& gradients) const override {
    const c10::SymIntArrayRef sizes = gradients[x].sizes;
    gradients.set(x, Builtin::named("_inflate_to")(
                         {gradients.of_results[0], at::IntArrayRef(steps), sizes})[0]);
  }
};

struct Inflate : Stepping {
  using Stepping::Stepping;

  Shapes meta() const override {
    check();
    const ScalarInfo& scalar = numeric_scalar(x.tensor, x.name);
    TORCH_CHECK(scalar.range.has_zero, "x has the dtype ", dtype_name(x.tensor.scalar_type()),
                ", which has no zero");
    SymSizes sizes(x.tensor.sym_sizes());
    for (size_t i = 0; i < steps.size(); ++i) {
      if (is_empty(sizes[i])) continue;
      TORCH_CHECK_VALUE(sizes[i].maybe_as_int().value_or(1) - 1 <= (INT64_MAX - 1) / steps[i],
                        "steps is ", at::IntArrayRef(steps), ", which makes the result too large");
      sizes[i] = (sizes[i] - 1) * steps[i] + 1;
    }
    return {Shape::contiguous(sizes, x.tensor.scalar_type())};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    inflate(runtime, result_array(results[0]), x.array(), steps);
  }

  void backward(Gradients& gradients) const override {
    gradients.set(x,
                  Builtin::named("stride")({gradients.of_results[0], at::IntArrayRef(steps)})[0]);
  }
};

// The gradient of `stride`. Unlike `inflate`, it may also put zeros after the last element.
struct InflateTo : Inflate {
  static constexpr char kSchema[] = "_inflate_to(Tensor x, int[] steps, SymInt[] sizes) -> Tensor";
  using Inflate::Inflate;

  const std::vector<c10::SymInt> sizes = next().toSymIntVector();

  Shapes meta() const override {
    check();
    TORCH_CHECK(sizes.size() == steps.size() &&
                    std::ranges::equal(picked(sizes), x.tensor.sym_sizes(), can_be_equal),
                "sizes is ", c10::SymIntArrayRef(sizes),
                ", which these steps do not bring to the shape of x");
    return {Shape::contiguous(sizes, x.tensor.scalar_type())};
  }
};

const Builtin kTranspose(kOf<Transpose>, "transpose");
const Builtin kStride(kOf<Stride>, "stride");
const Builtin kInflate(kOf<Inflate>, "inflate");
const Builtin kInflateTo(kOf<InflateTo>);

}  // namespace
}  // namespace typedcopy::ops
