// An operator: a schema and a Call, and the ways into it.
//
// Plain eager tensors take a direct call, since the dispatcher costs more than a small tensor does.
// All others go through the dispatcher, which ends in the same `run`.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/dispatch/updates.h"

namespace typedcopy::ops {

// The name that a schema starts with.
inline std::string name_in(const std::string& schema) { return schema.substr(0, schema.find('(')); }

class Operator {
 public:
  using Maker = std::function<std::unique_ptr<Call>(Arguments)>;
  // A shortcut for a direct call that needs no gradient. It returns the result if the arguments are
  // simple enough to need no Call. For all others, wrong ones too, it returns an undefined tensor.
  using ShortPath = std::function<Tensor(Values)>;

  // Registers an operator with torch, unless an interrupted load already has. That is never undone.
  // An operator with one result and an argument `dtype` can have the overload `out`, which takes
  // the tensor to write as its last argument.
  static const Operator& define(const std::string& space, const std::string& schema, Maker make,
                                bool has_out = false, ShortPath short_path = {});

  const c10::FunctionSchema& schema() const { return *schema_; }
  const Updates& updates() const { return updates_; }
  std::unique_ptr<Call> bind(Values values) const { return make_({schema(), values}); }

  // Makes a direct call if the arguments allow it, and otherwise goes through the dispatcher.
  Tensors operator()(std::vector<IValue> values) const;
  Tensors through_dispatcher(std::vector<IValue> values) const;

  // Whether a call with these arguments may skip the dispatcher.
  static bool are_plain(Values values);
  Tensors directly(Values values) const;
  // The last value is `out`.
  void directly_into(c10::SmallVectorImpl<IValue>& values) const;

 private:
  Operator(Maker make, ShortPath short_path)
      : make_(std::move(make)), short_path_(std::move(short_path)) {}

  // The dispatcher calls these for real tensors, for meta tensors, and for the overload `out`.
  Tensors compute(Values values, const Call& call) const;
  Tensors fake(Values values) const;
  void into_out(std::vector<IValue> values) const;

  // Checks what all operators ask of their tensors. Returns one on the device that does the work.
  const Tensor& check_tensors(Values values) const;
  // Checks `out`, which is the last value, and sets `dtype` to its dtype if that was not given.
  void check_out(std::span<IValue> values) const;

  const Maker make_;
  const ShortPath short_path_;
  const c10::FunctionSchema* schema_ = nullptr;
  Updates updates_;
  std::optional<c10::OperatorHandle> handle_;
  std::optional<c10::OperatorHandle> out_handle_;
};

// An operator that every binding has. A constant of this type in the operator's file registers it.
class Builtin {
 public:
  struct Declaration {
    std::string schema;
    bool has_out;
  };

  // Registers the operator of a Python function. Its signature is in codegen/signature/builtin.py.
  template <class C>
  Builtin(std::type_identity<C>, const char* name) : Builtin(name, maker<C>(), nullptr) {}
  // Registers an operator that only other operators call. Its schema is C::kSchema.
  template <class C>
  explicit Builtin(std::type_identity<C>) : Builtin(name_in(C::kSchema), maker<C>(), C::kSchema) {}

  // Defines every Builtin in a namespace of torch.ops. `functions` has the schemas that C++ lacks.
  static void define_all(const std::string& space, const std::vector<Declaration>& functions);
  static const Operator& named(std::string_view name);

 private:
  Builtin(std::string name, Operator::Maker make, const char* schema);

  template <class C>
  static Operator::Maker maker() {
    return [](Arguments arguments) { return std::make_unique<C>(arguments); };
  }
};

template <class C>
inline constexpr std::type_identity<C> kOf;

}  // namespace typedcopy::ops
