// What the generated table is made of. It only passes tensors along, so it includes no torch
// header, and the rest of the binding includes no generated one.
#pragma once

#include <span>

#include "scalar/format.h"

namespace at {
class Tensor;
}

namespace typedcopy {

using at::Tensor;

enum class Backend : uint8_t;  // the generated types.h names the values of both
enum class TypeID : uint16_t;
inline constexpr TypeID kUndeclared{0xffff};

using Copy = void(const Tensor& dst, const Tensor& src, bool non_blocking);
using CopyFrom = void(const Tensor& src, const Tensor& dst, bool non_blocking);

struct BackendInfo {
  const char* name;
  const char* device;
  bool registers_copy;  // torch's own copies to and from it are to use the table
};

struct Type {
  const char* name;
  Backend backend;
  const char* layout;
  int scalar;
  Copy* s_copy_;
  CopyFrom* _s_copy_from;
};

template <class Functions, Backend B, class S>
constexpr Type entry(const char* name, const char* layout) {
  return {name, B, layout, S::id, Functions::s_copy_, Functions::_s_copy_from};
}

// The backends, scalar types and types are each listed in the order of their ids.
struct Table {
  std::span<const BackendInfo> backends;
  std::span<const ScalarInfo> scalars;
  std::span<const Type> types;
  // [dst][src] is 'x' if the generated switches have an arm that copies the pair. So has_arm can
  // tell without running them.
  const char* const* arms;
};
extern const Table kTable;

TypeID type_id(const Tensor& tensor);
const Type& type_of(const Tensor& tensor);  // throws for an undeclared one

bool has_arm(const Tensor& dst, const Tensor& src);
[[noreturn]] void throw_no_copy(const Tensor& dst, const Tensor& src);

// A tensor whose backend and scalar type have been checked.
struct View {
  const Tensor& tensor;
  Backend backend;
  int scalar;
};

template <Backend B, class S>
struct TypedView {
  const Tensor& tensor;
  operator View() const { return {tensor, B, S::id}; }
};

void check_type(const Tensor& tensor, Backend backend, int scalar, const char* name, int position);

template <Backend B, class S>
TypedView<B, S> checked_tensor_unwrap(const Tensor& tensor, const char* name, int position) {
  check_type(tensor, B, S::id, name, position);
  return {tensor};
}

// The arms of the generated switches call these functions.
void copy_cpu(View dst, View src);
void copy_blocking(View dst, View src);
void upload_async(View dst, View src);
void download_async(View dst, View src);

}  // namespace typedcopy
