// The floating-point mode, which torch.set_flush_denormal sets. Each thread has its own.
#pragma once

#include <cfenv>

#include "scalar/format.h"

namespace typedcopy::cpu {

// Whether this thread treats subnormal floats as 0.
TYPEDCOPY_INLINE bool flushes_subnormals() {
  uint32_t least = 1;
  asm("" : "+r"(least));  // hides the value, or the compiler would fold the comparison
  return __builtin_bit_cast(float, least) == 0;
}

// Captures one thread's mode, so that other threads can do their share of its work in that mode.
class FloatMode {
 public:
  FloatMode() { fegetmode(&mode_); }

  // The mode that a program starts in.
  static FloatMode standard() {
    const FloatMode own;
    fesetmode(FE_DFL_MODE);
    const FloatMode result;
    fesetmode(&own.mode_);
    return result;
  }

  template <class Work>
  void apply_to(const Work& work) const {
    const struct Restore : FloatMode {
      ~Restore() { fesetmode(&mode_); }
    } own;
    fesetmode(&mode_);
    work();
  }

 private:
  femode_t mode_;
};

}  // namespace typedcopy::cpu
