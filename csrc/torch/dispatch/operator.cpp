#include "torch/dispatch/operator.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include <map>

#include "engine/core/overlap.h"
#include "torch/copy/copy.h"
#include "torch/copy/host.h"
#include "torch/core/ownership.h"
#include "torch/core/profiler.h"
#include "torch/core/torch_runtime.h"
#include "torch/dispatch/batching.h"
#include "torch/dispatch/recording.h"
#include "torch/table/registry.h"

namespace typedcopy::ops {
namespace {

using c10::DispatchKey;
using BoxedBody = std::function<Tensors(c10::DispatchKeySet, std::vector<IValue>)>;

// A kernel that takes its arguments off the dispatcher's stack, and leaves its results there.
torch::CppFunction boxed(BoxedBody body) {
  struct Kernel : c10::OperatorKernel {
    explicit Kernel(BoxedBody body) : body(std::move(body)) {}

    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
      for (Tensor& result : body(keys, torch::jit::pop(*stack, op.schema().arguments().size()))) {
        stack->emplace_back(std::move(result));
      }
    }

    const BoxedBody body;
  };
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(std::move(body)));
}

Tensors tensors_in(std::vector<IValue>& stack) {
  Tensors tensors;
  for (IValue& value : stack) tensors.push_back(std::move(value).toTensor());
  return tensors;
}

bool any_needs_gradient(Values values) {
  return std::ranges::any_of(values, [](const IValue& value) {
    return value.isTensor() && needs_gradient(value.toTensor());
  });
}

Tensors allocate(const Shapes& shapes, c10::Device device) {
  Tensors results;
  for (const Shape& shape : shapes) results.push_back(shape.allocate(device));
  return results;
}

// Throws for a tensor that a copy would leave to torch, since these operators have no fallback.
void check_runnable(const Tensor& tensor, const std::string& name) {
  const char* reason = nullptr;
  if (tensor.is_quantized() || tensor.is_nested()) {
    reason = why_foreign(tensor);
  } else if (tensor.layout() != c10::kStrided) {
    reason = "a sparse tensor";
  } else if (!tensor.is_cpu() && !tensor.is_meta()) {
    reason = why_foreign(tensor.device(), c10::kStrided, tensor.scalar_type());
  }
  TORCH_CHECK_NOT_IMPLEMENTED(!reason, "typedcopy's kernels cannot take ", name, " (", reason, ")");
}

void check_fits(const Tensor& out, const Shape& shape) {
  TORCH_CHECK(std::ranges::equal(out.sym_sizes(), shape.sizes, can_be_equal), "out has the shape ",
              out.sym_sizes(), ", but the result has ", c10::SymIntArrayRef(shape.sizes));
}

// Whether the engine can write straight into `out` while it reads the inputs.
bool takes_result(const Tensor& out, Arguments inputs) {
  if (out.numel() == 0) return true;
  const Array dst = result_array(out);
  if (may_write_twice(transfer_between(dst, dst).layout.in_dst_order(), dst.stored.width()))
    return false;
  for (size_t i = 0; i < inputs.values.size(); ++i) {
    if (!is_tensor(inputs.values[i])) continue;
    const Input input{
        inputs.schema.arguments()[i].name().c_str(), 0, inputs.values[i].toTensor(), {}};
    if (!can_write_beside(dst, input.array())) return false;
  }
  return true;
}

struct Registered {
  Operator::Maker make;
  const char* schema;  // null if Python gives it
  const Operator* defined = nullptr;
};

std::map<std::string, Registered, std::less<>>& builtins() {
  static auto& by_name = *new std::map<std::string, Registered, std::less<>>;
  return by_name;
}

Registered& find_builtin(std::string_view name) {
  const auto found = builtins().find(name);
  TORCH_CHECK(found != builtins().end(), "no file in csrc/torch/ops has a Builtin named ", name);
  return found->second;
}

}  // namespace

const Operator& Operator::define(const std::string& space, const std::string& schema, Maker make,
                                 bool has_out, ShortPath short_path) {
  const std::string name = name_in(schema), qualified = space + "::" + name;
  static auto& defined = *new std::map<std::string, Operator*>;
  if (defined.contains(qualified)) return *defined[qualified];
  auto& op = *new Operator(std::move(make), std::move(short_path));
  defined[qualified] = &op;
  auto& library =
      *new torch::Library(torch::Library::FRAGMENT, space, std::nullopt, __FILE__, __LINE__);
  const auto add = [&](const std::string& overload, DispatchKey key, BoxedBody body) {
    library.impl(overload.c_str(), torch::dispatch(key, boxed(std::move(body))));
  };

  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  op.handle_ = c10::Dispatcher::singleton().findSchemaOrThrow(qualified.c_str(), "");
  op.schema_ = &op.handle_->schema();
  op.updates_ = Updates(op.schema());
  add(name, DispatchKey::CompositeExplicitAutograd,
      [&op](auto, auto values) { return op.compute(values, *op.bind(values)); });
  add(name, DispatchKey::Meta, [&op](auto, auto values) { return op.fake(values); });
  add(name, DispatchKey::FuncTorchBatched,
      [&op](auto, auto values) { return run_batched(op, values); });
  const auto below_autograd = [&op](c10::DispatchKeySet keys, const std::vector<IValue>& values) {
    op.updates_.check_writable({op.schema(), values});
    std::vector<IValue> stack = values;
    {
      const at::AutoDispatchBelowADInplaceOrView guard;
      op.handle_->redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, &stack);
    }
    op.updates_.bump_versions(values);
    return tensors_in(stack);
  };
  add(name, DispatchKey::Autograd,
      [&op, below_autograd](c10::DispatchKeySet keys, std::vector<IValue> values) {
        refuse_forward_gradients({op.schema(), values});
        const auto below = [&] { return below_autograd(keys, values); };
        return any_needs_gradient(values) ? record(op, values, *op.bind(values), below) : below();
      });
  // Inference mode skips autograd, but an ordinary tensor's version still counts.
  if (!op.updates_.empty()) add(name, DispatchKey::ADInplaceOrView, below_autograd);
  if (!has_out) return op;

  const std::string arguments = schema.substr(name.size(), schema.rfind(") ->") - name.size());
  library.def((name + ".out" + arguments + ", Tensor(a!) out) -> ()").c_str(),
              {at::Tag::pt2_compliant_tag});
  op.out_handle_ = c10::Dispatcher::singleton().findSchemaOrThrow(qualified.c_str(), "out");
  for (const auto key : {DispatchKey::CompositeImplicitAutograd, DispatchKey::FuncTorchBatched,
                         DispatchKey::Functionalize}) {
    add(name + ".out", key, [&op](auto, auto values) {
      op.into_out(std::move(values));
      return Tensors();
    });
  }
  return op;
}

bool Operator::are_plain(Values values) {
  return !why_foreign_thread() && std::ranges::none_of(values, [](const IValue& value) {
    return is_tensor(value) && why_foreign(value.toTensor());
  });
}

Tensors Operator::operator()(std::vector<IValue> values) const {
  return are_plain(values) ? directly(values) : through_dispatcher(std::move(values));
}

Tensors Operator::through_dispatcher(std::vector<IValue> values) const {
  handle_->callBoxed(values);
  return tensors_in(values);
}

Tensors Operator::directly(Values values) const {
  const Profiled event(schema().name().c_str(), [&] { return values; });
  std::unique_ptr<Call> call;
  const auto forward = [&] {
    Tensor result = short_path_ ? short_path_(values) : Tensor();
    if (!result.defined()) return compute(values, call ? *call : *bind(values));
    stats.count_native();
    Tensors results;
    results.push_back(std::move(result));
    return results;
  };
  if (!any_needs_gradient(values)) return forward();
  call = bind(values);
  return record(*this, values, *call, forward);
}

void Operator::directly_into(c10::SmallVectorImpl<IValue>& values) const {
  const Profiled event(schema().name().c_str(), [&] { return Values(values); });
  check_out(values);
  const Tensor& out = values.back().toTensor();
  const Tensor& anchor = check_tensors(values);
  const Values inputs(values.data(), values.size() - 1);
  const auto call = bind(inputs);
  const Shapes shapes = call->meta();
  check_fits(out, shapes[0]);
  check_version_counter(out);

  result_array(out);       // checks its storage
  out.mutable_data_ptr();  // ahead of the inputs: this may move storage that they share
  const TorchRuntime runtime(anchor);
  if (!call->may_fail_midway() && takes_result(out, {schema(), inputs})) {
    prepare_if_fresh(out);
    call->run(runtime, {out});
  } else {
    const Tensors results = allocate(shapes, out.device());
    call->run(runtime, results);
    copy_values(out, results[0], /*non_blocking=*/false);
  }
  finish_copy(out);
}

Tensors Operator::compute(Values values, const Call& call) const {
  const Tensor& anchor = check_tensors(values);
  Tensors results = allocate(call.meta(), anchor.device());
  std::optional<c10::NoGradGuard> no_grad;  // for the views that `run` may take
  if (any_needs_gradient(values)) no_grad.emplace();
  updates_.check_writable({schema(), values});
  const auto separated = updates_.separate({schema(), values});
  if (separated) {
    bind(*separated)->run(TorchRuntime(anchor), results);
  } else {
    call.run(TorchRuntime(anchor), results);
  }
  updates_.bump_versions(values);
  stats.count_native();
  return results;
}

Tensors Operator::fake(Values values) const {
  check_tensors(values);
  updates_.check_writable({schema(), values});
  return allocate(bind(values)->meta(), c10::kMeta);
}

// `out` is written by the functional operator and then a copy, since every transform knows both.
void Operator::into_out(std::vector<IValue> values) const {
  check_out(values);
  const Tensor out = torch::jit::pop(values).toTensor();
  check_fits(out, bind(values)->meta()[0]);
  const Tensor result = through_dispatcher(std::move(values))[0];
  TORCH_CHECK(out.device() == result.device(), "out is on the device ", out.device(),
              ", but the result is on ", result.device());
  for_torch(out).copy_(for_torch(result));
}

// As in torch, an optional tensor of rank 0 on the CPU goes with any device.
const Tensor& Operator::check_tensors(Values values) const {
  const auto& arguments =
      (values.size() > schema().arguments().size() ? out_handle_->schema() : schema()).arguments();
  const auto is_optional = [&](size_t i) {
    return arguments[i].type()->kind() == c10::TypeKind::OptionalType;
  };
  const Tensor *anchor = nullptr, *any = nullptr;
  const std::string* anchor_name = nullptr;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].isTensor()) continue;
    const Tensor& tensor = values[i].toTensor();
    const std::string& name = arguments[i].name();
    TORCH_CHECK(tensor.defined() || is_optional(i), name, " is an undefined tensor");
    if (!tensor.defined()) continue;
    any = &tensor;
    if (tensor.is_cpu() && is_dense(tensor) && tensor.dim() == 0 && is_optional(i)) continue;
    if (!anchor) {
      anchor = &tensor;
      anchor_name = &name;
    }
    TORCH_CHECK(tensor.device() == anchor->device(), name, " is on the device ", tensor.device(),
                ", but ", *anchor_name, " is on ", anchor->device());
    check_runnable(tensor, name);
  }
  TORCH_CHECK_TYPE(any, "at least one input must be a Tensor");
  return anchor ? *anchor : *any;
}

void Operator::check_out(std::span<IValue> values) const {
  const Tensor& out = values.back().toTensor();
  IValue& dtype = values[*schema().argumentIndexWithName("dtype")];
  TORCH_CHECK(dtype.isNone() || dtype.toScalarType() == out.scalar_type(), "out has the dtype ",
              dtype_name(out.scalar_type()), ", but dtype is ", dtype_name(dtype.toScalarType()));
  dtype = out.scalar_type();
  check_runnable(out, "out");
  numeric_scalar(out, "out");
  check_not_expanded(out, "out");
  if (needs_gradient(out)) throw_no_gradient("out", "a write to it is not recorded");
  for (size_t i = 0; i + 1 < values.size(); ++i) {
    if (any_needs_gradient(values[i]))
      throw_no_gradient(schema().arguments()[i].name(), "out= takes no gradient");
  }
}

Builtin::Builtin(std::string name, Operator::Maker make, const char* schema) {
  builtins().emplace(std::move(name), Registered{std::move(make), schema});
}

void Builtin::define_all(const std::string& space, const std::vector<Declaration>& functions) {
  for (const auto& [schema, has_out] : functions) {
    Registered& op = find_builtin(name_in(schema));
    op.defined = &Operator::define(space, schema, op.make, has_out);
  }
  for (auto& [name, op] : builtins()) {
    if (op.schema) op.defined = &Operator::define(space, op.schema, op.make);
    TORCH_CHECK(op.defined, "codegen/signature/builtin.py has no signature named ", name);
  }
}

const Operator& Builtin::named(std::string_view name) { return *find_builtin(name).defined; }

}  // namespace typedcopy::ops
