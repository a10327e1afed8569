#include "torch/dispatch/batching.h"

#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/ops/stack.h>

#include "torch/dispatch/hooks.h"

namespace typedcopy::ops {
namespace {

// The arguments of a call, with the batch as the first dimension of those tensors that have it.
struct Batch {
  std::vector<IValue> values;
  std::vector<size_t> batched, shared;  // the indices of the tensors
  c10::SymInt size;

  Batch(const std::vector<IValue>& wrapped, int64_t level) : values(wrapped) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!is_tensor(values[i])) continue;
      const auto* wrapper = at::functorch::maybeGetBatchedImpl(wrapped[i].toTensor());
      const bool is_batched = wrapper && wrapper->level() == level;
      if (!is_batched) {
        shared.push_back(i);
        continue;
      }
      batched.push_back(i);
      values[i] = wrapper->value().movedim(wrapper->bdim(), 0);
      size = wrapper->value().sym_size(wrapper->bdim());
    }
  }

  SymSizes before(c10::SymIntArrayRef sizes) const {
    SymSizes all{size};
    all.append(sizes.begin(), sizes.end());
    return all;
  }
};

Tensors run_broadcast(const Operator& op, Batch& batch, const std::vector<IValue>& sample) {
  int64_t rank = 0;
  for (const IValue& value : sample) {
    if (is_tensor(value)) rank = std::max(rank, value.toTensor().dim());
  }
  for (const size_t i : batch.batched) {
    while (batch.values[i].toTensor().dim() <= rank)
      batch.values[i] = batch.values[i].toTensor().unsqueeze(1);
  }
  return op.through_dispatcher(batch.values);
}

Tensors run_leading(const Operator& op, Batch& batch) {
  for (const size_t i : batch.shared) {
    const Tensor tensor = batch.values[i].toTensor();
    batch.values[i] = tensor.expand_symint(batch.before(tensor.sym_sizes()));
  }
  return op.through_dispatcher(batch.values);
}

Tensors run_one_by_one(const Operator& op, const Batch& batch, const Shapes& shapes) {
  std::vector<std::vector<Tensor>> parts(shapes.size());
  const int64_t count = batch.size.guard_int(__FILE__, __LINE__);
  for (int64_t at = 0; at < count; ++at) {
    std::vector<IValue> values = batch.values;
    for (const size_t i : batch.batched) values[i] = values[i].toTensor().select(0, at);
    const Tensors results = op.through_dispatcher(std::move(values));
    for (size_t k = 0; k < results.size(); ++k) parts[k].push_back(results[k]);
  }
  Tensors results;
  const Tensor& any = batch.values[batch.batched[0]].toTensor();
  for (size_t k = 0; k < parts.size(); ++k) {
    results.push_back(parts[k].empty()
                          ? any.new_empty_symint(batch.before(shapes[k].sizes), shapes[k].dtype)
                          : at::stack(parts[k]));
  }
  return results;
}

}  // namespace

Tensors run_batched(const Operator& op, const std::vector<IValue>& values) {
  const c10::impl::ExcludeDispatchKeyGuard unwrapped(c10::DispatchKey::FuncTorchBatched);
  const int64_t level = hooks.current_level();
  Batch batch(values, level);
  if (batch.batched.empty()) return op.through_dispatcher(values);
  for (const size_t i : batch.shared) {
    TORCH_CHECK(!op.updates().has(i), "vmap: ", op.schema().arguments()[i].name(),
                " is updated, so it must be batched as the other arguments are");
  }

  const auto call = op.bind(values);
  const Shapes shapes = call->meta();  // of one sample, so that errors speak of what the user sees
  const Batching batching = call->batching();
  Tensors results = batching == Batching::Broadcast ? run_broadcast(op, batch, values)
                    : batching == Batching::Leading ? run_leading(op, batch)
                                                    : run_one_by_one(op, batch, shapes);
  for (Tensor& result : results) result = at::functorch::makeBatched(result, 0, level);
  return results;
}

}  // namespace typedcopy::ops
