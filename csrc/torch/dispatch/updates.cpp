#include "torch/dispatch/updates.h"

#include "engine/core/overlap.h"
#include "torch/copy/copy.h"

namespace typedcopy::ops {
namespace {

Input input_at(Arguments arguments, size_t i) {
  return {arguments.schema.arguments()[i].name().c_str(), 0, arguments.values[i].toTensor(), {}};
}

}  // namespace

Updates::Updates(const c10::FunctionSchema& schema) {
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const c10::AliasInfo* const alias = schema.arguments()[i].alias_info();
    if (alias && alias->isWrite()) indices_.push_back(i);
  }
}

void Updates::check_writable(Arguments arguments) const {
  for (const size_t i : indices_) {
    const Input updated = input_at(arguments, i);
    check_not_expanded(updated.tensor, updated.name);
    check_version_counter(updated.tensor);
  }
}

void Updates::check_no_gradient(Arguments arguments) const {
  for (const size_t i : indices_) {
    const Input updated = input_at(arguments, i);
    if (updated.needs_gradient()) throw_no_gradient(updated.name, "an update is not recorded");
  }
}

bool Updates::may_change(const Tensor& tensor, Values values) const {
  return std::ranges::any_of(indices_, [&](size_t i) {
    const Tensor& updated = values[i].toTensor();
    return tensor.is_same(updated) ||
           (tensor.has_storage() && updated.has_storage() && tensor.is_alias_of(updated));
  });
}

std::optional<std::vector<IValue>> Updates::separate(Arguments arguments) const {
  // This comes first, since it may move a copy-on-write storage that other arguments share.
  for (const size_t i : indices_) {
    const Input updated = input_at(arguments, i);
    updated.array();  // checks its storage
    updated.tensor.mutable_data_ptr();
  }
  std::optional<std::vector<IValue>> separated;
  for (const size_t i : indices_) {
    const Input updated = input_at(arguments, i);
    const Array written = updated.array();
    if (written.is_empty()) continue;
    TORCH_CHECK(!may_write_twice(transfer_between(written, written).layout.in_dst_order(),
                                 written.stored.width()),
                updated.name, " is updated, but its elements may overlap; clone() it");
    for (size_t k = 0; k < arguments.values.size(); ++k) {
      if (k == i || !is_tensor(arguments.values[k])) continue;
      const Input other = input_at(arguments, k);
      if (!may_share_bytes(written, other.array())) continue;
      TORCH_CHECK(!has(k), updated.name, " and ", other.name,
                  " are both updated, but may overlap; clone() one of them");
      if (!separated) separated = arguments.values.vec();
      const c10::NoGradGuard no_grad;
      (*separated)[k] = copy_to(other.tensor, {});
    }
  }
  return separated;
}

void Updates::bump_versions(Values values) const {
  if (!layer_is_due(c10::DispatchKey::ADInplaceOrView)) return;
  for (const size_t i : indices_) values[i].toTensor().unsafeGetTensorImpl()->bump_version();
}

}  // namespace typedcopy::ops
