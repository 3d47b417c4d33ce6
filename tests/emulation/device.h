// Runs a CUDA kernel on the CPU. Each thread is a fiber that yields at shuffles and barriers.
// Blocks and warps run in another order on every launch, so a race shows as other bits.
#pragma once
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx;

struct alignas(16) double2 { double x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(4) ushort2 { unsigned short x, y; };

namespace emulation {
enum State { RUNNING, AT_SHUFFLE, AT_BARRIER, DONE };
constexpr unsigned MOST_THREADS = 1024, STACK = 1 << 16;
static ucontext_t scheduler, fibers[MOST_THREADS];
static State states[MOST_THREADS];
static char offered[MOST_THREADS][8], exchanged[MOST_THREADS][8], stacks[MOST_THREADS][STACK];
static void (*body)();
static void** arguments;

static void wait(State state) {
  states[threadIdx.x] = state;
  swapcontext(&fibers[threadIdx.x], &scheduler);
}

static void start() {
  body();
  wait(DONE);
}

// Runs a warp to its next barrier or its end. Lanes that disagree would hang a real GPU.
static bool advance(unsigned warp, State* reached) {
  const unsigned first = 32 * warp;
  do {
    for (unsigned lane = 0; lane < 32; ++lane) {
      threadIdx.x = first + lane;
      swapcontext(&scheduler, &fibers[first + lane]);
      if (states[first + lane] != states[first]) return false;
    }
    __builtin_memcpy(exchanged[first], offered[first], 32 * 8);
  } while (states[first] == AT_SHUFFLE);
  *reached = states[first];
  return true;
}

static bool run_block(unsigned threads, bool backwards) {
  for (unsigned thread = 0; thread < threads; ++thread) {
    getcontext(&fibers[thread]);
    fibers[thread].uc_stack = {stacks[thread], 0, STACK};
    makecontext(&fibers[thread], start, 0);
  }
  const unsigned warps = threads / 32;
  State first = RUNNING, reached;
  while (first != DONE)
    for (unsigned turn = 0; turn < warps; ++turn) {
      if (!advance(backwards ? warps - 1 - turn : turn, &reached)) return false;
      if (turn == 0) first = reached;
      if (reached != first) return false;
    }
  return true;
}

template <typename T>
T from_lane(T mine, int lane) {
  __builtin_memcpy(offered[threadIdx.x], &mine, sizeof mine);
  wait(AT_SHUFFLE);
  if (0 <= lane && lane < 32) __builtin_memcpy(&mine, exchanged[threadIdx.x / 32 * 32 + lane], sizeof mine);
  return mine;
}

template <int... AT> struct Positions {};
template <typename... T, int... AT>
void call(void (*kernel)(T...), Positions<AT...>) { kernel(*(T*)arguments[AT]...); }
template <typename... T>
void call(void (*kernel)(T...)) { call(kernel, Positions<__integer_pack(int(sizeof...(T)))...>()); }
}  // namespace emulation

template <typename T> T __shfl_xor_sync(unsigned, T value, int mask) { return emulation::from_lane(value, threadIdx.x % 32 ^ mask); }
template <typename T> T __shfl_down_sync(unsigned, T value, int by) { return emulation::from_lane(value, threadIdx.x % 32 + by); }
template <typename T> T __shfl_up_sync(unsigned, T value, int by) { return emulation::from_lane(value, int(threadIdx.x % 32) - by); }
inline unsigned __ballot_sync(unsigned, bool vote) {
  emulation::from_lane(vote, 0);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < 32; ++lane) votes |= unsigned(emulation::exchanged[threadIdx.x / 32 * 32 + lane][0]) << lane;
  return votes;
}
template <typename T> T __ldg(const T* address) { return *address; }
template <typename T> T __ldcs(const T* address) { return *address; }
template <typename T> T __ldcg(const T* address) { return *address; }
inline void __syncthreads() { emulation::wait(emulation::AT_BARRIER); }
inline void __threadfence() {}
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline unsigned atomicInc(unsigned* counter, unsigned limit) {
  const unsigned old = *counter;
  *counter = old >= limit ? 0 : old + 1;
  return old;
}

// Put this after the kernel. It returns whether all threads met at every shuffle and barrier.
#define DEFINE_LAUNCH(kernel)                                                   \
  extern "C" bool launch(unsigned blocks, unsigned threads, void** arguments) { \
    static bool backwards = true;                                               \
    backwards = !backwards;                                                     \
    emulation::arguments = arguments;                                           \
    emulation::body = [] { emulation::call(kernel); };                          \
    for (unsigned turn = 0; turn < blocks; ++turn) {                            \
      blockIdx.x = backwards ? blocks - 1 - turn : turn;                        \
      if (!emulation::run_block(threads, backwards)) return false;              \
    }                                                                           \
    return true;                                                                \
  }
