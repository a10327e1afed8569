// One call of a body kernel, as plain data, and the view of a tensor that its code sees.
#pragma once

#include <utility>

#include "engine/declared/checked.h"
#include "engine/declared/journal.h"
#include "engine/map/map.h"
#include "scalar/number.h"

namespace typedcopy {

// These limits let a Body fit the 4 KiB of arguments that a device kernel may have.
inline constexpr int kMaxBodyRank = 8;
inline constexpr int kMaxBodyTensors = 12;

struct Body {
  struct Tensor {
    void* data;
    int64_t size[kMaxBodyRank];
    int64_t stride[kMaxBodyRank];
  };

  Tensor tensors[2 * kMaxBodyTensors];  // inputs, outputs, and then the gradients of both
  int64_t each[kMaxBodyRank];           // the extent of each loop around the code, outermost first
  TorchCastRules cast_rules[2 * kMaxBodyTensors];
  Scalars scalars;

  // Two ways to leave updated tensors as they were if a check fails, which only the CPU needs. A
  // rehearsal makes all the checks and writes nothing. It cannot serve a body that reads what it
  // has written, so such a body keeps a journal for each input.
  bool is_rehearsal;
  Journal* journals;
};

// How a body's code uses a tensor. codegen/write/accesses.py finds that out.
enum class Access : uint8_t {
  // It may take pointers or references, or read back an output. So it needs the whole tensor in the
  // type that it computes in.
  Whole,
  // It only reads or assigns single elements, which are converted on the way.
  ByElement,
  // As ByElement, and each point of the loops assigns the element at its own indices.
  EachPoint,
};

// The formula for a size or an extent sees only a tensor's sizes, since it is worked out on the
// host, ahead of the run.
struct BodyShape {
  const int64_t* size;

  explicit BodyShape(const Body::Tensor& tensor) : size(tensor.size) {}
};

// A check of each index keeps a loop from being vectorised, which makes a stencil five times as
// slow. So the generator lists the indices that follow a loop, and those are checked ahead of it.
// A window stands for the `width` indices from the loop's own on, along one dimension of a tensor.
struct Window {
  int tensor, dim, loop;
  int64_t width;

  // Whether it lies within the tensor all through the loop.
  bool fits(const Body& body) const {
    return body.each[loop] - 1 <= body.tensors[tensor].size[dim] - width;
  }
};

// Windows that are known to fit.
struct Windows {
  const Window* first = nullptr;
  int count = 0;
};

template <int Rank, class... Index>
concept AreIndices = sizeof...(Index) == Rank && (std::is_integral_v<Index> && ...);

// Strides are in elements. Indexing is checked; code that wants no checks uses `data` and `stride`.
template <class T, int Rank>
struct BodyTensor {
  T* data;
  const int64_t* size;
  const int64_t* stride;

  // `at` has the index of each loop.
  TYPEDCOPY_INLINE BodyTensor(const Body& body, int tensor, const char* name,
                              const int64_t* at = nullptr, Windows windows = {})
      : data(static_cast<T*>(body.tensors[tensor].data)),
        size(body.tensors[tensor].size),
        stride(body.tensors[tensor].stride),
        name_(name) {
    for (int i = 0; i < windows.count; ++i) {
      const Window& window = windows.first[i];
      if (window.tensor != tensor) continue;
      safe_[window.dim] = {uint64_t(at[window.loop]), uint64_t(window.width)};
    }
  }

  template <class... Index>
    requires AreIndices<Rank, Index...>
  TYPEDCOPY_INLINE T& operator()(Index... index) const {
    [[maybe_unused]] int dim = 0;
    int64_t offset = 0;
    ((offset += offset_along(dim++, index)), ...);
    return data[offset];
  }

 private:
  TYPEDCOPY_INLINE int64_t offset_along(int dim, int64_t index) const {
    // For an index such as j + 1, the compiler works this out, and drops the check below.
    const bool is_safe = uint64_t(index) - safe_[dim].first < safe_[dim].count;
    if (!is_safe && uint64_t(index) >= uint64_t(size[dim])) [[unlikely]]
      fail_index(name_, dim, index, size[dim]);
    return index * stride[dim];
  }

  struct Indices {
    uint64_t first, count;
  };

  const char* name_;
  Indices safe_[Rank + 1] = {};  // one more, since an array cannot be empty
};

// An element that is stored in the scalar format F. Unlike a char, it aliases nothing else, so a
// store does not make the compiler load every index again.
template <class F>
struct Stored {
  enum class Byte : uint8_t {};
  using Bits = std::conditional_t<F::bytes == 1, Byte, Storage<F>>;
  Bits bits;

  TYPEDCOPY_INLINE Computed<F> value() const {
    return to_computed<Computed<F>, F>(Storage<F>(bits));
  }
};

// The left side of an assignment to an element.
template <class F>
class Element {
 public:
  using T = Computed<F>;

  TYPEDCOPY_INLINE Element(Stored<F>& stored, TorchCastRules cast_rules, bool is_rehearsal,
                           Journal* journal)
      : stored_(stored), cast_rules_(cast_rules), is_rehearsal_(is_rehearsal), journal_(journal) {}

  TYPEDCOPY_INLINE T operator=(T y) const {
    store(from_computed<F>(y, cast_rules_));
    return y;
  }

  // For `y(i) = x(j);`. Within one format, that only moves bits.
  template <class Other>
  TYPEDCOPY_INLINE void operator=(const Stored<Other>& x) const {
    if constexpr (IsBitwise<F, Other>) {
      store(Storage<F>(x.bits));
    } else {
      *this = x.value();
    }
  }

#define TYPEDCOPY_COMPOUND(op)                \
  template <class X>                          \
  TYPEDCOPY_INLINE T operator op(X x) const { \
    T y = stored_.value();                    \
    return *this = (y op x);                  \
  }
  TYPEDCOPY_COMPOUND(+=)
  TYPEDCOPY_COMPOUND(-=)
  TYPEDCOPY_COMPOUND(*=)
  TYPEDCOPY_COMPOUND(/=)
  TYPEDCOPY_COMPOUND(%=)
  TYPEDCOPY_COMPOUND(&=)
  TYPEDCOPY_COMPOUND(|=)
  TYPEDCOPY_COMPOUND(^=)
#undef TYPEDCOPY_COMPOUND

 private:
  TYPEDCOPY_INLINE void store(Storage<F> y) const {
#ifndef __CUDA_ARCH__
    if (is_rehearsal_) return;
    if (journal_) journal_->keep(&stored_);
#endif
    stored_.bits = typename Stored<F>::Bits(y);
  }

  Stored<F>& stored_;
  const TorchCastRules cast_rules_;
  const bool is_rehearsal_;
  Journal* const journal_;
};

enum class Role { Input, Updated, Output };

// A tensor with Access::ByElement. The generator writes `x._element(i)` for an `x(i)` that is
// assigned to, and `x._stored(i)` for one that is assigned as it is.
template <class F, int Rank, Role R>
class ConvertingTensor {
 public:
  const int64_t* size;
  const int64_t* stride;

  TYPEDCOPY_INLINE ConvertingTensor(const Body& body, int tensor, const char* name,
                                    const int64_t* at = nullptr, Windows windows = {})
      : size(body.tensors[tensor].size),
        stride(body.tensors[tensor].stride),
        elements_(body, tensor, name, at, windows),
        cast_rules_(body.cast_rules[tensor]),
        is_rehearsal_(body.is_rehearsal),
        journal_(R == Role::Updated && body.journals ? body.journals + tensor : nullptr) {}

  template <class... Index>
    requires AreIndices<Rank, Index...>
  TYPEDCOPY_INLINE Computed<F> operator()(Index... index) const {
    return elements_(index...).value();
  }

  template <class... Index>
    requires AreIndices<Rank, Index...>
  TYPEDCOPY_INLINE Stored<F> _stored(Index... index) const {
    return elements_(index...);
  }

  template <class... Index>
    requires AreIndices<Rank, Index...>
  TYPEDCOPY_INLINE Element<F> _element(Index... index) const {
    return {elements_(index...), cast_rules_, is_rehearsal_, journal_};
  }

 private:
  const BodyTensor<Stored<F>, Rank> elements_;
  const TorchCastRules cast_rules_;
  const bool is_rehearsal_;
  Journal* const journal_;
};

}  // namespace typedcopy
