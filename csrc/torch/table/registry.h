// Ties the declarations to the torch and the processor that this process has.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "engine/cpu/machine.h"
#include "torch/table/table.h"

namespace typedcopy {

// Once, before anything else. Throws if torch lacks a dtype that is not optional, or if the
// declared width is not torch's.
void initialize_registry();

const cpu::Machine& machine();

c10::DeviceType torch_device(Backend backend);

// For a tensor that is not quantized; much quicker than asking for its layout.
inline bool is_dense(const Tensor& tensor) { return tensor.key_set().has(c10::DispatchKey::Dense); }

View view_of(const Tensor& tensor);

TypeID type_id(c10::DeviceType device, c10::Layout layout, c10::ScalarType dtype);

// The declared name, or else torch's words for device, layout and dtype.
std::string type_name(const Tensor& tensor);

// Throws unless the tensor has exactly this type.
void check_type(const Tensor& tensor, const Type& type, const char* name, int position);

// Empty for an optional type that this torch lacks.
std::optional<c10::ScalarType> torch_dtype(const ScalarInfo& scalar);

// The reverse: null for a dtype that is not declared. Every check of an operator's starts here.
inline const ScalarInfo* scalars_by_dtype[int(c10::ScalarType::NumOptions)];

// With the installed torch's answers for what is declared as `ask_torch`.
TorchCastRules cast_rules_of(const ScalarInfo& scalar);

}  // namespace typedcopy
