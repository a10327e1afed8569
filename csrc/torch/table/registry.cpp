#include "torch/table/registry.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "torch/table/audit.h"
#include "torch/table/probe.h"

namespace typedcopy {
namespace {

constexpr int kDevices = c10::COMPILE_TIME_MAX_DEVICE_TYPES;
constexpr int kLayouts = int(c10::Layout::NumOptions);

TypeID ids[kDevices][kLayouts][kDtypes];
TorchCastRules cast_rules[256];
std::optional<c10::ScalarType> dtypes[256];
cpu::Machine this_machine;

c10::Layout torch_layout(std::string_view name) {
  if (name == "sparse_coo") return c10::kSparse;
  if (name == "sparse_csr") return c10::kSparseCsr;
  if (name == "sparse_csc") return c10::kSparseCsc;
  if (name == "sparse_bsr") return c10::kSparseBsr;
  if (name == "sparse_bsc") return c10::kSparseBsc;
  return c10::kStrided;
}

void check_against_torch(const ScalarInfo& scalar, const std::string& in_torch) {
  const auto& names = c10::getStringToDtypeMap();
  auto& dtype = dtypes[scalar.id];
  if (const auto found = names.find(in_torch); found != names.end()) dtype = found->second;
  TORCH_CHECK(dtype || scalar.optional, scalar.name, " is declared with dtype ", scalar.dtype,
              ", which this torch does not have; mend the name or add `optional: true`");
  if (!dtype) return;
  TORCH_CHECK(!c10::isQIntType(*dtype), scalar.name, " is declared with dtype ", scalar.dtype,
              ", but quantized tensors are torch's to copy");
  TORCH_CHECK(c10::elementSize(*dtype) == scalar.width, scalar.name, " is declared with ",
              8 * scalar.width, " bits, but torch.", scalar.dtype, " has ",
              8 * c10::elementSize(*dtype));
  scalars_by_dtype[int(*dtype)] = &scalar;
  cast_rules[scalar.id] = ask_for_cast_rules(scalar, *dtype);
}

[[noreturn]] void throw_wrong_type(const Tensor& tensor, Backend backend, int scalar,
                                   std::string_view layout, const char* name, int position) {
  const Type& expected = *std::ranges::find_if(kTable.types, [&](const Type& type) {
    return type.backend == backend && type.scalar == scalar && type.layout == layout;
  });
  const std::string argument = c10::str(" for argument #", position, " '", name, "'");
  TORCH_CHECK(tensor.defined(), "Expected a tensor of type ", expected.name,
              " but got an undefined tensor", argument);
  const char* const part = tensor.device().type() != torch_device(backend) ? "backend"
                           : tensor.layout() != torch_layout(layout)       ? "density"
                                                                           : "scalar type";
  TORCH_CHECK(false, "Expected a tensor of type ", expected.name, " but got ", type_name(tensor),
              argument, ": the ", part, " differs");
}

}  // namespace

void initialize_registry(const std::map<std::string, std::string>& carriers) {
  const char* const cap = std::getenv("TYPEDCOPY_ISA");
  const cpu::Machine detected = cpu::detect_machine(cap ? cap : "");
  for (const ScalarInfo& scalar : kTable.scalars) {
    const char* const usual = scalar.carrier ? scalar.carrier : scalar.dtype;
    check_against_torch(scalar, carriers.contains(scalar.name) ? carriers.at(scalar.name) : usual);
  }

  for (auto& by_layout : ids) {
    for (auto& by_dtype : by_layout) std::ranges::fill(by_dtype, kUndeclared);
  }
  for (const Type& type : kTable.types) {
    if (const auto dtype = torch_dtype(kTable.scalars[type.scalar])) {
      ids[int(torch_device(type.backend))][int(torch_layout(type.layout))][int(*dtype)] =
          TypeID(&type - kTable.types.data());
    }
  }
  this_machine = detected;
}

c10::DeviceType torch_device(Backend backend) {
  // PrivateUse1 is not looked up by name, since the extension that owns it may have renamed it.
  const std::string name = kTable.backends[int(backend)].device;
  return name == "privateuse1" ? c10::kPrivateUse1 : c10::Device(name).type();
}

const cpu::Machine& machine() { return this_machine; }

TorchCastRules cast_rules_of(const ScalarInfo& scalar) { return cast_rules[scalar.id]; }

std::optional<c10::ScalarType> torch_dtype(const ScalarInfo& scalar) { return dtypes[scalar.id]; }

std::optional<c10::ScalarType> dtype_called(const char* name) {
  const auto& names = c10::getStringToDtypeMap();
  if (const auto found = names.find(name); found != names.end()) return found->second;
  const auto own = std::ranges::find(kTable.scalars, std::string_view(name), &ScalarInfo::dtype);
  return own == kTable.scalars.end() ? std::nullopt : torch_dtype(*own);
}

std::string called(c10::ScalarType dtype) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
  return scalar ? scalar->dtype : std::string(c10::getDtypeNames(dtype).first);
}

View view_of(const Tensor& tensor) {
  const Type& type = type_of(tensor);
  return {tensor, type.backend, type.scalar};
}

TypeID type_id(c10::DeviceType device, c10::Layout layout, c10::ScalarType dtype) {
  return ids[int(device)][int(layout)][int(dtype)];
}

TypeID type_id(const Tensor& tensor) {
  if (is_dense(tensor) && tensor.is_cpu()) [[likely]] {
    return type_id(c10::kCPU, c10::kStrided, tensor.scalar_type());
  }
  if (!tensor.defined()) return kUndeclared;
  return type_id(tensor.device().type(), tensor.layout(), tensor.scalar_type());
}

const Type& type_of(const Tensor& tensor) {
  const TypeID id = type_id(tensor);
  TORCH_CHECK(id != kUndeclared, "no type is declared for ", type_name(tensor));
  return kTable.types[int(id)];
}

std::string type_name(const Tensor& tensor) {
  if (!tensor.defined()) return "an undefined tensor";
  if (const TypeID id = type_id(tensor); id != kUndeclared) return kTable.types[int(id)].name;
  return c10::str("a ", tensor.layout(), " ", tensor.scalar_type(), " tensor on ", tensor.device());
}

void check_type(const Tensor& tensor, Backend backend, int scalar, const char* name, int position) {
  if (const TypeID id = type_id(tensor); id != kUndeclared) {
    const Type& type = kTable.types[int(id)];
    if (type.backend == backend && type.scalar == scalar && is_dense(tensor)) return;
  }
  throw_wrong_type(tensor, backend, scalar, "strided", name, position);
}

void check_type(const Tensor& tensor, const Type& type, const char* name, int position) {
  if (int(type_id(tensor)) != &type - kTable.types.data()) {
    throw_wrong_type(tensor, type.backend, type.scalar, type.layout, name, position);
  }
}

bool has_arm(const Tensor& dst, const Tensor& src) {
  const TypeID to = type_id(dst), from = type_id(src);
  return to != kUndeclared && from != kUndeclared && kTable.arms[int(to)][int(from)] == 'x';
}

// The exception types are those of Tensor.copy_.
void throw_no_copy(const Tensor& dst, const Tensor& src) {
  const std::string pair = "cannot copy from " + type_name(src) + " to " + type_name(dst);
  TORCH_CHECK(dst.layout() == c10::kStrided && src.layout() == c10::kStrided, pair,
              ": the table copies dense tensors only; see to_dense() and to_sparse()");
  TORCH_CHECK_NOT_IMPLEMENTED(
      dst.is_cpu() || src.is_cpu() || dst.device().type() == src.device().type(), pair,
      ": the backends differ; copy through the CPU");
  TORCH_CHECK_NOT_IMPLEMENTED(false, pair, ": one of them is bits without a numeric value; ",
                              "reinterpret it with view(dtype)");
}

}  // namespace typedcopy
