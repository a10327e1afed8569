// The generated source includes this header ahead of a user's expressions and bodies.
#pragma once

#include "engine/declared/description.h"
#include "scalar/number.h"

// A user's code need not use every name that it is given.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#ifdef __CUDACC__
#pragma nv_diag_suppress 177, 550
#endif

// A size that is not an integer is a mistake.
#pragma GCC diagnostic error "-Wnarrowing"
