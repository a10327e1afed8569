// A copy in two halves, with a dense buffer between them.
#pragma once

#include "core/transfer.h"

namespace typedcopy {

struct Staging {
  Transfer pack;    // buffer <- src
  Transfer unpack;  // dst <- buffer
  int64_t bytes;

  void use(char* buffer) { unpack.src = pack.dst = buffer; }
};

// The buffer holds each distinct element of src once, in the order of the side `order`, so that
// side's half is the simple one. It holds them in the narrower of the two types.
Staging stage(const Transfer& transfer, int64_t Dim::* order);

}  // namespace typedcopy
