"""The C++ of declared kernels, in pieces. `emit_kernels` decides which go where."""

from .template import Fragment

# A placeholder for the #line directive after a user's code, until the line number is known.
RESUME = "#line resume"

# The closing token is attributed to the user's file too, since a missing `;` is reported there.
USER_CODE = Fragment("""
#line ${first} ${path}
${text}
#line ${last} ${path}
${closer}
${resume}
""")

# Names that start with an underscore are ours, since a user's cannot. A type that follows a user's
# name is qualified, since that name could hide it.

# Element kernels.

FUNCTOR = Fragment("""
template <class scalar_t>
struct ${struct} {
  template <class _F>
  using _Outputs = typedcopy::List<${output_formats}>;
  template <class _F>
  using _Inputs = typedcopy::List<${input_formats}>;

  ${members}
  ${function}
};
""")

MEMBER = Fragment("""
alignas(typedcopy::Constant) ${type} ${name};
""")

EXPRESSION = Fragment("""
TYPEDCOPY_INLINE scalar_t operator()(${parameters}) const {
  return (
      ${code}
}
""")

# The lambda lets the user's code end early, with `return;`.
STATEMENTS = Fragment("""
TYPEDCOPY_INLINE typedcopy::Outputs<${types}> operator()(${parameters}) const {
  ${results}
  [&]() -> void {
    ${code}
  return {${outputs}};
}
""")

RESULT = Fragment("""
scalar_t ${name} = 0;
""")

# Body kernels.

BODY = Fragment("""
struct ${struct} {
  static constexpr int kLoops = ${loops};
  static constexpr bool kIsRehearsed = ${is_rehearsed};
  ${windows}

  template <class scalar_t>
  static void measure(Body& _body) {
    ${shapes}
    ${numbers}
    ${sizes}
  }

  template <class scalar_t, class _F>
  TYPEDCOPY_INLINE static void run(const Body& _body, const int64_t* _at, Windows _windows = {}) {
    ${tensors}
    ${numbers}
    ${indices}
    {
      ${code}
  }
};
""")

WINDOWS = Fragment("""
static constexpr Window kWindows[] = {${windows}};
""")

TENSOR = Fragment("""
const typedcopy::${type} ${name}(_body, ${index}, "${name}", _at, _windows);
""")

SHAPE = Fragment("""
const typedcopy::BodyShape ${name}(_body.tensors[${index}]);
""")

SCALAR = Fragment("""
const auto ${name} = _body.scalars.get<typedcopy::Constant>(${index}).get<${type}>();
""")

INTEGER = Fragment("""
const int64_t ${name} = ${value};
""")

SET_SIZE = Fragment("""
_body.${field} = int64_t{
    ${code}
""")

# Descriptions.

ARRAY = Fragment("""
constexpr ${type} ${name}[] = {
    ${items}
};
""")

KERNEL_SOURCE = Fragment("""
// Compiled once for each instruction set and each device backend.
#include "engine/declared/prelude.h"
#include "scalars.h"

${undefine}

namespace typedcopy::math::${namespace} {

${functions}

}  // namespace typedcopy::math::${namespace}

namespace typedcopy::declared_kernels::${namespace} {
namespace code = math::${namespace};
namespace scalar = declared;

${tables}

extern const Description kKernel{
    "${name}", /*has_bodies=*/${has_bodies}, kInputs, ${outputs}, ${scalars}, kDtypes,
    ${forward},
    ${backward}};

}  // namespace typedcopy::declared_kernels::${namespace}
""")

KERNEL_DECLARATION = Fragment("""
namespace ${namespace} { extern const Description kKernel; }
""")

INDEX_SOURCE = Fragment("""
// The one symbol that a library of declared kernels exports.
#include "engine/declared/description.h"

namespace typedcopy::declared_kernels {

${declarations}

extern "C" __attribute__((visibility("default"))) const Description* const* typedcopy_kernels() {
  static const Description* const kernels[] = {
      ${kernels}
  };
  return kernels;
}

}  // namespace typedcopy::declared_kernels
""")
