#include "binding/geometry.h"

#include <c10/util/safe_numerics.h>

#include "binding/registry.h"

namespace typedcopy {
namespace {

size_t bytes_held(const c10::TensorImpl& tensor) {
  const c10::Storage& storage = tensor.unsafe_storage();
  return storage && storage.data() ? storage.nbytes() : 0;
}

// A tensor's sizes outlive `untyped_storage().resize_(0)`, which sharding libraries rely on.
void check_storage(const Tensor& tensor, int width, const char* name) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const auto sizes = impl.sizes(), strides = impl.strides();
  uint64_t needed = impl.storage_offset() + 1;
  bool overflow = false;
  for (size_t i = 0; i < sizes.size(); ++i) {
    uint64_t reach;
    overflow |= c10::mul_overflows(uint64_t(sizes[i] - 1), uint64_t(strides[i]), &reach);
    overflow |= c10::add_overflows(needed, reach, &needed);
    TORCH_CHECK(strides[i] >= 0 || sizes[i] == 1, name, " has a negative stride");
  }
  overflow |= c10::mul_overflows(needed, uint64_t(width), &needed);
  const size_t held = bytes_held(impl);
  TORCH_CHECK(!overflow && needed <= held, name, " with sizes ", sizes, ", strides ", strides,
              " and offset ", impl.storage_offset(), " needs ", needed,
              " bytes, but its storage has ", held, "; was it freed or resized?");
}

}  // namespace

Element element_of(View view, const char* name) {
  const Scalar& scalar = kTable.scalars[view.scalar];
  check_storage(view.tensor, scalar.width, name);
  const bool negated = view.tensor.is_neg();
  TORCH_CHECK_NOT_IMPLEMENTED(!negated || scalar.negatable, name, " has the negative bit set, but ",
                              scalar.name, " has no negative values");
  return {&scalar, negated, view.tensor.is_conj() && scalar.kind == Kind::Complex};
}

bool broadcasts(const Tensor& dst, const Tensor& src) {
  const auto to = dst.sizes(), from = src.sizes();
  bool fits = from.size() <= to.size();
  for (size_t i = 1; fits && i <= from.size(); ++i) {
    fits = from[from.size() - i] == 1 || from[from.size() - i] == to[to.size() - i];
  }
  return fits;
}

void check_shapes(const Tensor& dst, const Tensor& src) {
  TORCH_CHECK(broadcasts(dst, src), "src of shape ", src.sizes(),
              " does not broadcast to dst of shape ", dst.sizes());
}

bool is_plain_run(const c10::TensorImpl& tensor, int width) {
  uint64_t needed;
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         !c10::mul_overflows(uint64_t(tensor.storage_offset()) + tensor.numel(), uint64_t(width),
                             &needed) &&
         needed <= bytes_held(tensor);
}

Transfer inspect(View dst, View src) {
  Transfer transfer;  // braces would clear every dimension
  Conversion& conversion = transfer.conversion;
  conversion.dst = element_of(dst, "dst");
  conversion.src = element_of(src, "src");
  conversion.habits = habits_of(*conversion.dst.scalar);

  const auto sizes = dst.tensor.sizes(), dst_strides = dst.tensor.strides();
  const auto src_sizes = src.tensor.sizes(), src_strides = src.tensor.strides();
  for (int64_t i = sizes.size() - 1, j = src_sizes.size() - 1; i >= 0; --i, --j) {
    if (sizes[i] == 1) continue;
    const int64_t src_stride = j >= 0 && src_sizes[j] != 1 ? src_strides[j] : 0;
    // torch lets a tensor be copied onto itself even so.
    TORCH_CHECK(
        dst_strides[i] != 0 ||
            (dst.tensor.is_alias_of(src.tensor) &&
             dst.tensor.storage_offset() == src.tensor.storage_offset() && sizes == src_sizes &&
             dst_strides == src_strides && conversion.dst == conversion.src),
        "more than one element of dst refers to a single memory location (dimension ", i,
        " has stride 0); clone() it first");
    transfer.layout.push(
        {sizes[i], dst_strides[i] * conversion.dst.width(), src_stride * conversion.src.width()});
  }
  return transfer;
}

Transfer prepare(View dst, View src) {
  Transfer transfer = inspect(dst, src);
  // dst first: this may move the storage that src shares.
  transfer.dst = static_cast<char*>(dst.tensor.mutable_data_ptr());
  transfer.src = static_cast<const char*>(src.tensor.const_data_ptr());
  return transfer;
}

}  // namespace typedcopy
