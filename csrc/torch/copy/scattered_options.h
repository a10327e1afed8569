// Operator schemas have no TensorOptions; they spell it dtype, layout, device, pin_memory.
#pragma once

#include <c10/core/TensorOptions.h>

#include <optional>
#include <type_traits>

namespace typedcopy {

// Moves F's parameters from `Rest` to `Seen`, until it meets a TensorOptions or runs out.
template <auto F, class Seen, class Rest>
struct Scattered {
  static constexpr auto call = F;
};

template <auto F, class R, class... Seen, class Next, class... Rest>
struct Scattered<F, R(Seen...), R(Next, Rest...)> : Scattered<F, R(Seen..., Next), R(Rest...)> {};

template <auto F, class R, class... Seen, class Next, class... Rest>
  requires std::is_same_v<std::remove_cvref_t<Next>, c10::TensorOptions>
struct Scattered<F, R(Seen...), R(Next, Rest...)> {
  static R gather(Seen... before, std::optional<c10::ScalarType> dtype,
                  std::optional<c10::Layout> layout, std::optional<c10::Device> device,
                  std::optional<bool> pin_memory, Rest... after) {
    const auto options =
        c10::TensorOptions().dtype(dtype).layout(layout).device(device).pinned_memory(pin_memory);
    return F(std::forward<Seen>(before)..., options, std::forward<Rest>(after)...);
  }
  static constexpr auto call = &gather;
};

template <class R, class... Parameters>
R (*without_parameters(R (*)(Parameters...)))();

// F with its TensorOptions scattered, or F itself if it takes none.
template <auto F>
inline constexpr auto with_scattered_options =
    Scattered<F, std::remove_pointer_t<decltype(without_parameters(F))>,
              std::remove_pointer_t<decltype(F)>>::call;

}  // namespace typedcopy
