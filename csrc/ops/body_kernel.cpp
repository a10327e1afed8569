#include "ops/body_kernel.h"

#include <c10/util/safe_numerics.h>

#include "binding/geometry.h"
#include "binding/ownership.h"
#include "binding/registry.h"
#include "ops/executor.h"
#include "ops/gradient.h"

namespace typedcopy::ops {
namespace {

void check_shapes(const kernels::Kernel& kernel, const Tensors& inputs) {
  struct Named {
    std::string_view name;
    int64_t size;
    const char* input;
  };
  c10::SmallVector<Named, 8> seen;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const auto& [input, shape, optional, fallback] = kernel.inputs[k];
    const auto sizes = inputs[k].sizes();
    TORCH_CHECK(sizes.size() == shape.size(), input, " has rank ", sizes.size(), ", but ",
                kernel.name, " declares rank ", shape.size());
    for (size_t i = 0; i < shape.size(); ++i) {
      TORCH_CHECK(shape[i].size < 0 || shape[i].size == sizes[i], input, " has the shape ", sizes,
                  ", but dimension ", i, " is declared with size ", shape[i].size);
      if (!shape[i].name) continue;
      seen.push_back({shape[i].name, sizes[i], input});
      const Named& first = *std::ranges::find(seen, seen.back().name, &Named::name);
      TORCH_CHECK(first.size == sizes[i], input, " has the shape ", sizes, ", but dimension ", i,
                  " is ", first.name, ", which is ", first.size, " in ", first.input);
    }
  }
}

// The tensors of one run of a body, each held as the code sees it.
class BodyRun {
 public:
  BodyRun(const KernelCall& call, const kernels::Code& code, const Tensor& any)
      : call_(call), code_(code), any_(any) {
    body_.scalars = call.scalars;
  }

  // The code takes raw pointers, so anything but plain, aligned numbers is copied first.
  void read(int index, const Tensor& tensor) {
    const bool is_ready = [&] {
      if (tensor.numel() == 0) return true;
      const Element element = element_of(view_of(tensor), "a tensor");
      return tensor.scalar_type() == call_.computed && element == Element{element.scalar} &&
             is_aligned(static_cast<const char*>(tensor.const_data_ptr()), *element.scalar);
    }();
    hold(index, is_ready ? tensor : cast(tensor, call_.computed));
  }

  void zero(int index, at::IntArrayRef sizes) {
    hold(index, zeros(sizes, call_.computed, any_, kContiguous));
  }

  // For a tensor that the code does not mention.
  void sizes_only(int index, at::IntArrayRef sizes) {
    std::ranges::copy(sizes, body_.arrays[index].size);
  }

  void measure() { call_.function(code_).measure(body_); }

  at::IntArrayRef sizes(int index, size_t rank) const { return {body_.arrays[index].size, rank}; }

  void run() const {
    uint64_t points = 1;
    for (int i = 0; i < code_.loops; ++i) {
      const bool overflows =
          c10::mul_overflows(points, std::max<int64_t>(body_.each[i], 0), &points);
      TORCH_CHECK(!overflows && points <= INT64_MAX, "the loops of ", call_.kernel->name,
                  " are too long");
    }
    if (points > 0) Executor(any_).body(call_.function(code_), body_, points);
  }

  Tensors results(int first, int count) const {
    Tensors results(held_ + first, held_ + first + count);
    for (Tensor& result : results) {
      if (call_.stored != call_.computed) result = cast(result, call_.stored);
    }
    return results;
  }

 private:
  void hold(int index, const Tensor& tensor) {
    held_[index] = tensor;
    body_.arrays[index].data = const_cast<void*>(tensor.const_data_ptr());
    std::ranges::copy(tensor.strides(), body_.arrays[index].stride);
    sizes_only(index, tensor.sizes());
  }

  const KernelCall& call_;
  const kernels::Code& code_;
  const Tensor& any_;  // on the device
  Body body_{};
  Tensor held_[2 * kMaxBodyTensors];
};

Tensors run_forward(const KernelCall& call, const Tensors& inputs) {
  const kernels::Kernel& kernel = *call.kernel;
  const int first = inputs.size(), count = kernel.outputs.size();
  BodyRun run(call, kernel.forward, inputs[0]);
  for (int i = 0; i < first; ++i) run.read(i, inputs[i]);
  run.measure();
  for (int i = 0; i < count; ++i) {
    const Sizes sizes(run.sizes(first + i, kernel.outputs[i].shape.size()));
    TORCH_CHECK(std::ranges::none_of(sizes, [](int64_t size) { return size < 0; }), "with ",
                kernel.inputs[0].name, " of the shape ", inputs[0].sizes(), ", the output ",
                kernel.outputs[i].name, " would have the shape ", at::IntArrayRef(sizes));
    run.zero(first + i, sizes);
  }
  run.run();
  stats.count_native();
  return run.results(first, count);
}

// `saved` has those inputs and outputs that the code mentions.
Tensors run_backward(const KernelCall& call, const std::vector<Sizes>& sizes,
                     const Gradients& from) {
  const int tensors = sizes.size(), inputs = call.kernel->inputs.size();
  BodyRun run(call, call.kernel->backward[0],
              *std::ranges::find_if(from.of_outputs, &Tensor::defined));
  for (int i = 0; i < tensors; ++i) {
    from.saved[i].defined() ? run.read(i, from.saved[i]) : run.sizes_only(i, sizes[i]);
    const bool is_given = i >= inputs && from.of_outputs[i - inputs].defined();
    is_given ? run.read(tensors + i, from.of_outputs[i - inputs]) : run.zero(tensors + i, sizes[i]);
  }
  run.measure();
  run.run();
  return run.results(tensors, inputs);
}

}  // namespace

Tensors call_body_kernel(KernelLibrary& library, std::string_view name, const Tensors& inputs,
                         c10::ArrayRef<c10::Scalar> scalars) {
  Arguments arguments;
  const KernelCall call = check_call(library, name, inputs, scalars, arguments);
  check_shapes(*call.kernel, inputs);
  if (std::ranges::none_of(inputs, needs_gradient)) return run_forward(call, inputs);

  const auto sizes = std::make_shared<std::vector<Sizes>>();
  const auto forward = [&] {
    Step step{run_forward(call, inputs), inputs};
    step.saved.insert(step.saved.end(), step.outputs.begin(), step.outputs.end());
    for (size_t i = 0; i < step.saved.size(); ++i) {
      sizes->emplace_back(step.saved[i].sizes());
      if (!(call.kernel->backward[0].reads >> i & 1)) step.saved[i].reset();
    }
    return step;
  };
  return record(inputs, forward, [call, sizes](const Gradients& from) {
    return record_last(call.kernel->name, from, [&] { return run_backward(call, *sizes, from); });
  });
}

}  // namespace typedcopy::ops
