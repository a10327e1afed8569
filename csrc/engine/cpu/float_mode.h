// The mode that torch.set_flush_denormal sets. Each thread has its own.
#pragma once

#include <cfenv>

#include "scalar/format.h"

namespace typedcopy::cpu {

// Whether this thread takes a subnormal for 0.
TYPEDCOPY_INLINE bool flushes_subnormals() {
  uint32_t least = 1;
  asm("" : "+r"(least));  // or the compiler would answer
  return __builtin_bit_cast(float, least) == 0;
}

// One thread's mode, for others to do a share of its work in.
class FloatMode {
 public:
  FloatMode() { fegetmode(&mode_); }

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
