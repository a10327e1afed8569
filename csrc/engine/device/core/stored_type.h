// Elements whose type is known only at run time. All threads have the same type, so choosing its
// code costs a few instructions for a whole packet, and one kernel serves every type.
#pragma once

#include "engine/core/transfer.h"
#include "engine/device/core/packet.h"
#include "scalars.h"

namespace typedcopy::device {

struct AnyStoredType {
  int id;
  int plain_id;  // `id`, or -1 if the stored bits cannot be taken as they are
  bool negated, conjugated;

  AnyStoredType() = default;
  explicit AnyStoredType(const StoredType& stored)
      : id(stored.scalar->id),
        plain_id(stored.has_signs() ? -1 : id),
        negated(stored.negated),
        conjugated(stored.conjugated) {}

  // Applies the lazy sign bits. That turns stored bits into their value, and a value back again.
  template <class F>
  TYPEDCOPY_INLINE Storage<F> with_signs(Storage<F> x) const {
    return typedcopy::with_signs<F>(x, negated, conjugated);
  }
};

template <class Visit, class... S>
TYPEDCOPY_INLINE bool visit_one_of(List<S...>, int id, Visit visit) {
  return ((id == S::id && visit(typename S::Format{})) || ...);
}

// Returns visit(format) for the declared type with that id, or false if there is none.
template <class Visit>
TYPEDCOPY_INLINE bool visit_format(int id, Visit visit) {
  return visit_one_of(declared::Scalars{}, id, visit);
}

}  // namespace typedcopy::device
