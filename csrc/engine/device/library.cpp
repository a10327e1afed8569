// The one symbol that a device library exports.
#include "engine/device/arithmetic.h"
#include "engine/device/casts.h"

namespace typedcopy::device {
namespace {

Launcher move_kernel(int word) {
  using format::Opaque;
  using Widest = format::Complex<format::Float64>;
  switch (word) {
    case 1: return launch<Opaque<8>, Opaque<8>>;
    case 2: return launch<Opaque<16>, Opaque<16>>;
    case 4: return launch<Opaque<32>, Opaque<32>>;
    case 8: return launch<Opaque<64>, Opaque<64>>;
    default: return launch<Widest, Widest>;
  }
}

void copy(const Transfer& transfer, Queue queue) {
  const Plan plan = make_plan(transfer);
  const int dst = transfer.cast.dst.scalar->id, src = transfer.cast.src.scalar->id;
  (plan.word ? move_kernel(plan.word) : kCastsByDst[dst][src])(plan, queue);
}

template <class B>
bool is_capturing(Queue queue) {
  if constexpr (requires { B::is_capturing(queue); }) {
    return B::is_capturing(queue);
  } else {
    return false;
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const Primitives* typedcopy_primitives() {
  static const Primitives primitives{::Backend::check,
                                     ::Backend::upload,
                                     ::Backend::download,
                                     ::Backend::send,
                                     ::Backend::map,
                                     is_capturing<::Backend>,
                                     copy,
                                     launch_fused,
                                     launch_fold};
  return &primitives;
}

}  // namespace typedcopy::device
