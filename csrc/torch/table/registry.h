// Ties the declarations to the torch and the processor that this process has.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <string>

#include "engine/cpu/machine.h"
#include "torch/table/table.h"

namespace typedcopy {

// Must be called once, before anything else. Throws if torch lacks a dtype that is not optional, or
// if the declared width is not torch's. `carriers` replaces ScalarInfo::carrier, by the type's
// name.
void initialize_registry(const std::map<std::string, std::string>& carriers = {});

const cpu::Machine& machine();

c10::DeviceType torch_device(Backend backend);

// The tensor must not be quantized. This is much quicker than calling Tensor::layout().
inline bool is_dense(const Tensor& tensor) { return tensor.key_set().has(c10::DispatchKey::Dense); }

View view_of(const Tensor& tensor);

TypeID type_id(c10::DeviceType device, c10::Layout layout, c10::ScalarType dtype);

// The declared name of the tensor's type, or else torch's names for its layout, dtype and device.
std::string type_name(const Tensor& tensor);

// Throws unless the tensor has exactly this type.
void check_type(const Tensor& tensor, const Type& type, const char* name, int position);

// Returns nothing for an optional type that this torch lacks.
std::optional<c10::ScalarType> torch_dtype(const ScalarInfo& scalar);

// The next two translate between a dtype and what ScalarInfo::dtype calls it.
std::optional<c10::ScalarType> dtype_called(const char* name);
std::string called(c10::ScalarType dtype);

// The declared type of each dtype, or null. The dtype checks of the operators read it inline.
inline const ScalarInfo* scalars_by_dtype[int(c10::ScalarType::NumOptions)];

// The rules for casts to this type. Those declared as `ask_torch` follow the installed torch.
TorchCastRules cast_rules_of(const ScalarInfo& scalar);

}  // namespace typedcopy
