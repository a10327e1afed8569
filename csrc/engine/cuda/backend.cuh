// The CUDA backend. It links its own CUDA runtime, which shares torch's context and streams.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>

#include "device/primitives.h"
#include "engine/cuda/conversions.cuh"
#include "engine/device/copy/contiguous.h"

namespace typedcopy::cuda {

inline void require(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report this error as its own
  throw std::runtime_error(std::string(what) + " failed: " + cudaGetErrorString(status));
}

// Our CUDA runtime and torch's do not share a current device until a context exists. The device is
// set only if it differs, since setting it would replace a context of the user's, such as a green
// context, with the primary one.
inline cudaStream_t enter(device::Queue queue) {
  int current;
  require(cudaGetDevice(&current), "cudaGetDevice");
  if (current != queue.device) require(cudaSetDevice(queue.device), "cudaSetDevice");
  return static_cast<cudaStream_t>(queue.stream);
}

// Asking for four resident thread blocks allows 64 registers, and three allow 80. Left to guess,
// ptxas spills to save a few of them.
template <class Kernel>
inline constexpr int kResident = requires { requires Kernel::kTakesDouble; } ? 3 : 4;

// As a grid constant, the kernel's arrays can be indexed where they are, in constant memory.
template <class Kernel>
__global__ void __launch_bounds__(device::kThreads, kResident<Kernel>)
    run(const __grid_constant__ Kernel kernel, int64_t first_block) {
  __shared__ typename Kernel::Shared shared;
  const device::Thread thread{first_block + blockIdx.x, int(threadIdx.x)};
  kernel.load(thread, shared);
  if constexpr (!std::is_empty_v<typename Kernel::Shared>) __syncthreads();
  kernel.store(thread, shared);
}

// Combines the values of each `width` neighbouring lanes of a warp. All of them get the result.
template <class Kernel, class Value>
__device__ __forceinline__ Value combine_lanes(Value value, int width) {
  struct Words {
    uint32_t at[sizeof(Value) / 4];
  };
  for (int distance = width / 2; distance > 0; distance /= 2) {
    auto other = __builtin_bit_cast(Words, value);
    TYPEDCOPY_DEVICE_UNROLL for (uint32_t& word : other.at) word =
        __shfl_xor_sync(~0u, word, distance);
    value = Kernel::combine(value, __builtin_bit_cast(Value, other));
  }
  return value;
}

// Combines the values of each `group` neighbouring threads, which may span several warps. Every
// thread of the thread block must call this.
template <class Kernel, class Value>
__device__ __forceinline__ Value combine_group(Value value, int group) {
  using device::kWarp;
  __shared__ Value by_warp[device::kMaxBlockSize / kWarp];
  value = combine_lanes<Kernel>(value, min(group, kWarp));
  if (group <= kWarp) return value;
  const int warps = group / kWarp;
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (lane == 0) by_warp[warp] = value;
  __syncthreads();
  return combine_lanes<Kernel>(by_warp[(warp & -warps) + (lane & (warps - 1))], warps);
}

template <class Kernel>
__global__ void __launch_bounds__(device::kMaxBlockSize, 1)
    run_fold(const __grid_constant__ Kernel kernel, int64_t first_block) {
  const device::Thread thread{first_block + blockIdx.x, int(threadIdx.x)};
  const auto total = combine_group<Kernel>(kernel.partial(thread), kernel.plan.group);
  if (kernel.plan.member(thread) == 0) kernel.finish(thread, total);
}

template <class Kernel>
__global__ void __launch_bounds__(device::kMaxBlockSize, 1)
    run_fold_for_all(const __grid_constant__ Kernel kernel, int64_t first_block) {
  const device::Thread thread{first_block + blockIdx.x, int(threadIdx.x)};
  typename Kernel::Held held;
  const auto total = combine_group<Kernel>(kernel.partial(thread, held), kernel.plan.group);
  kernel.finish(thread, held, total);
}

// Only a grid's x dimension can exceed 65,535. Beyond its own limit, there are several launches.
template <class Kernel>
void launch(void (*entry)(Kernel, int64_t), const Kernel& kernel, int threads,
            device::Queue queue) {
  static_assert(sizeof(Kernel) + sizeof(int64_t) <= 4096, "the limit on a kernel's arguments");
  const cudaStream_t stream = enter(queue);
  for (int64_t first = 0; first < kernel.blocks(); first += INT32_MAX) {
    const unsigned blocks = std::min<int64_t>(kernel.blocks() - first, INT32_MAX);
    void* arguments[] = {const_cast<Kernel*>(&kernel), &first};
    require(cudaLaunchKernel(entry, blocks, threads, arguments, 0, stream), "a kernel launch");
  }
}

}  // namespace typedcopy::cuda

struct Backend {
  using Queue = typedcopy::device::Queue;

  // Fails if the driver is older than our CUDA runtime, or the kernels were not built for this GPU.
  static void check() {
    using namespace typedcopy;
    using Kernel = device::Contiguous<device::Raw<1>, device::Raw<1>>;
    cudaFuncAttributes attributes;
    cuda::require(cudaFuncGetAttributes(&attributes, cuda::run<Kernel>), "loading the kernels");
  }

  static void upload(void* dst, const void* src, int64_t bytes, Queue queue) {
    using namespace typedcopy::cuda;
    require(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyHostToDevice, enter(queue)), "an upload");
  }

  static void download(void* dst, const void* src, int64_t bytes, Queue queue) {
    using namespace typedcopy::cuda;
    require(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDeviceToHost, enter(queue)), "a download");
  }

  static bool is_capturing(Queue queue) {
    using namespace typedcopy::cuda;
    cudaStreamCaptureStatus status;
    require(cudaStreamIsCapturing(enter(queue), &status), "cudaStreamIsCapturing");
    return status != cudaStreamCaptureStatusNone;
  }

  // The transport has already made torch enable peer access, if the two GPUs support it.
  static void send(void* dst, int dst_device, const void* src, int64_t bytes, Queue queue) {
    using namespace typedcopy::cuda;
    const cudaStream_t stream = enter(queue);
    if (is_capturing(queue)) {  // a graph has no node for the peer copy
      return require(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, stream),
                     "a copy between GPUs");
    }
    require(cudaMemcpyPeerAsync(dst, dst_device, src, queue.device, bytes, stream),
            "a copy between GPUs");
  }

  static void* map(const void* pinned, Queue queue) {
    using namespace typedcopy::cuda;
    enter(queue);
    cudaPointerAttributes attributes;
    require(cudaPointerGetAttributes(&attributes, pinned), "cudaPointerGetAttributes");
    return attributes.devicePointer;
  }

  template <class Kernel>
  static void launch(const Kernel& kernel, Queue queue) {
    using namespace typedcopy;
    cuda::launch(cuda::run<Kernel>, kernel, device::kThreads, queue);
  }

  template <class Kernel>
  static void fold(const Kernel& kernel, Queue queue) {
    using namespace typedcopy;
    cuda::launch(cuda::run_fold<Kernel>, kernel, kernel.plan.block_size, queue);
  }

  template <class Kernel>
  static void fold_for_all(const Kernel& kernel, Queue queue) {
    using namespace typedcopy;
    cuda::launch(cuda::run_fold_for_all<Kernel>, kernel, kernel.plan.block_size, queue);
  }
};
