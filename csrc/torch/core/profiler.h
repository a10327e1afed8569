// Direct calls bypass the dispatcher, which would have shown them to torch's profiler.
#pragma once

#include <ATen/record_function.h>

namespace typedcopy {

// Records a profiler event that spans its own lifetime. Without an observer, it costs one look-up.
class Profiled {
 public:
  // `inputs` gives the arguments as IValues, if the observer wants their shapes.
  template <class Inputs>
  Profiled(const char* name, const Inputs& inputs) {
    auto observers = at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
    if (!observers) [[likely]]
      return;
    event_ = std::make_unique<at::RecordFunction>(std::move(*observers));
    if (event_->needsInputs()) {
      event_->before(name, as_span(inputs()));
    } else {
      event_->before(name);
    }
  }

 private:
  template <class Values>
  static c10::ArrayRef<const c10::IValue> as_span(const Values& values) {
    return c10::ArrayRef<const c10::IValue>(values.data(), values.size());
  }

  std::unique_ptr<at::RecordFunction> event_;
};

}  // namespace typedcopy
