"""The C++ of the copy table, in pieces. `emit` decides which go where."""

from .template import Fragment

# Functions.

FUNCTION = Fragment("""
void ${type}Type::s_copy_(const Tensor& dst, const Tensor& src, bool non_blocking) {
  ${unwrap}
  switch (type_id(src)) {
    ${cases}
    default:
      ${fallthrough}
  }
}
""")

FUNCTION_FROM = Fragment("""
void ${type}Type::_s_copy_from(const Tensor& src, const Tensor& dst, bool non_blocking) {
  ${unwrap}
  switch (type_id(dst)) {
    ${cases}
    default:
      ${fallthrough}
  }
}
""")

FUNCTION_FROM_SWAP = Fragment("""
void ${type}Type::_s_copy_from(const Tensor& src, const Tensor& dst, bool) {
  throw_no_copy(dst, src);
}
""")

FUNCTION_FALLTHROUGH_REDISPATCH = Fragment("""
return type_of(src)._s_copy_from(src, dst, non_blocking);
""")

FUNCTION_FALLTHROUGH_ERROR = Fragment("""
throw_no_copy(dst, src);
""")

# Arms. The owner's tensor is unwrapped ahead of the switch, the other one in the arm.

UNWRAP = Fragment("""
checked_tensor_unwrap<Backend::${backend}, ${scalar}>(${argument}, "${argument}", ${position})
""")

DECLARE_VIEW = Fragment("""
const auto ${view} = ${unwrapped};
""")

CASE = Fragment("""
case TypeID::${type}:
  ${body}
""")

COPY_CPU = Fragment("""
return copy_cpu(${dst}, ${src});
""")

COPY = Fragment("""
return copy_blocking(${dst}, ${src});
""")

COPY_ASYNC_CPU = Fragment("""
if (non_blocking)
  return upload_async(${dst}, ${src});
""")

COPY_ASYNC_CUDA = Fragment("""
if (non_blocking)
  return download_async(${dst}, ${src});
""")

# Files.

COPY_SOURCE = Fragment("""
#include "types.h"

namespace typedcopy::declared {

${functions}

}  // namespace typedcopy::declared
""")

SCALAR = Fragment("""
struct ${name} : Declared<${id}, ${format}> {};
""")

SCALARS_HEADER = Fragment("""
#pragma once

#include "formats/format.h"
${undefine}

namespace typedcopy::declared {

${scalars}

using Scalars = List<
    ${names}>;

}  // namespace typedcopy::declared
""")

CAST_ROW = Fragment("""
// to ${dst}
${casts}
""")

CPU_CASTS_SOURCE = Fragment("""
// Compiled once for each instruction set.
#include "engine/cpu/simd/cast_kernels.h"
#include "scalars.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {
namespace scalar = declared;

constexpr Kernel kCasts[] = {
    ${rows}
};

constexpr SignKernels kSigns[] = {
    ${signs}
};

constinit const CastTable kCastTable{${count}, kCasts, kSigns};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA
""")

DEVICE_ROW = Fragment("""
extern const Launcher kCastsTo${dst}[] = {
    ${casts}
};
""")

DEVICE_ROW_DECLARATION = Fragment("""
extern const Launcher kCastsTo${dst}[];
""")

DEVICE_INDEX = Fragment("""
${declarations}

const Launcher* const kCastsByDst[] = {
    ${rows}
};
""")

DEVICE_CASTS_SOURCE = Fragment("""
// Compiled once for each device backend.
#include "engine/device/casts.h"
#include "scalars.h"

namespace typedcopy::device {
namespace scalar = declared;

${tables}

}  // namespace typedcopy::device
""")

TYPE_STRUCT = Fragment("""
struct ${type}Type { static Copy s_copy_; static CopyFrom _s_copy_from; };
""")

TYPES_HEADER = Fragment("""
#pragma once

#include "torch/runtime/table.h"
#include "scalars.h"
${undefine}

namespace typedcopy {

enum class Backend : uint8_t { ${backends} };

enum class TypeID : uint16_t {
  ${ids}
};

namespace declared {

${structs}

}  // namespace declared
}  // namespace typedcopy
""")

BACKEND_ROW = Fragment("""
{"${name}", "${device}", /*registers_copy=*/${registers_copy}},
""")

SCALAR_ROW = Fragment("""
describe<${name}>("${name}", "${dtype}", /*optional=*/${optional}, {${facts}}${redefined}),
""")

TYPE_ROW = Fragment("""
entry<${type}Type, Backend::${backend}, ${scalar}>("${type}", "${layout}"),
""")

ARMS_ROW = Fragment("""
"${sources}",  // ${type}
""")

TYPES_SOURCE = Fragment("""
#include "types.h"

namespace typedcopy {
namespace declared {

constexpr BackendInfo kBackends[] = {
    ${backends}
};

constexpr typedcopy::ScalarInfo kScalars[] = {
    ${scalars}
};

constexpr Type kTypes[] = {
    ${types}
};

constexpr const char* kArms[] = {
    ${arms}
};

}  // namespace declared

constinit const Table kTable{declared::kBackends, declared::kScalars, declared::kTypes,
                             declared::kArms};

}  // namespace typedcopy
""")
