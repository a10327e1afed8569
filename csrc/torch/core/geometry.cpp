#include "torch/core/geometry.h"

#include "torch/core/checks.h"
#include "torch/table/registry.h"

namespace typedcopy {

[[gnu::flatten]] Array array_of(View view, const char* name) {
  const Tensor& tensor = view.tensor;
  const ScalarInfo& scalar = kTable.scalars[view.scalar];
  const bool negated = tensor.is_neg();
  if (tensor.numel() > 0) {
    check_storage(tensor, scalar.width, name);
    TORCH_CHECK_NOT_IMPLEMENTED(!negated || scalar.negatable, name,
                                " has the negative bit set, but ", scalar.name,
                                " has no negative values");
  }
  return {static_cast<char*>(const_cast<void*>(tensor.const_data_ptr())),
          {&scalar, negated, tensor.is_conj() && scalar.kind == Kind::Complex},
          sizes_of(tensor.sizes()),
          sizes_of(tensor.strides())};
}

[[gnu::flatten]] Transfer inspect(View dst, View src) {
  const Array to = array_of(dst, "dst"), from = array_of(src, "src");
  // torch lets even an expanded tensor be copied onto itself.
  const auto is_itself = [&] {
    return to.data == from.data && to.stored == from.stored &&
           std::ranges::equal(to.sizes, from.sizes) && std::ranges::equal(to.strides, from.strides);
  };
  if (std::ranges::count(to.strides, 0) > 0 && !is_itself()) check_not_expanded(dst.tensor, "dst");
  return transfer_between(to, from, cast_rules_of(to.scalar()));
}

Transfer prepare(View dst, View src) {
  Transfer transfer = inspect(dst, src);
  // dst comes first, since making it writable may move a copy-on-write storage that src also views.
  transfer.dst = static_cast<char*>(dst.tensor.mutable_data_ptr());
  transfer.src = static_cast<const char*>(src.tensor.const_data_ptr());
  return transfer;
}

}  // namespace typedcopy
